"""A finished run's starting point, so that a loop written by hand can be checked against it."""

from data_prep.benchmark import Benchmark
from evil_lib.randomness import stream
from evil_lib.runs.config import option_names
from evil_lib.runs.run import Run
from evil_lib.runs.spec import resolve
from evil_lib.training.batches import Batch


class Replay:
    """The untrained `network` and the batches that `run` had on `data`, on the CPU.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> replay = Replay(evil_lib.train(data, "evil", steps=3, width=2, batch_size=4), data)
    >>> replay.batch(step=0).domains.tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    def __init__(self, run: Run, data: Benchmark) -> None:
        method, self._config = run.config["method"], run.config
        options = {name: run.config[name] for name in option_names(method) if name in run.config}
        trainer = resolve(data, method, options | {"device": "cpu"}).new_trainer(data)
        self.network, self._samples = trainer.network, trainer.data

    def batch(self, step: int) -> Batch:
        """What that step trained on."""
        return self._samples.batch(step, self._config["batch_size"])

    def swap_batches(self, step: int) -> list[Batch]:
        """EVIL's two batches for a swap: one fits the domain head, and the other scores the weights."""
        generator = stream(self._config["seed"], "swap", step)
        return self._samples.draw(self._config["score_samples"], generator, batches=2)
