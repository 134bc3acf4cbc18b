"""A finished run's starting point, so that a loop written by hand can be checked against it."""

from data_prep.benchmark import Benchmark
from evil_lib.randomness import stream
from evil_lib.runs.config import option_names
from evil_lib.runs.run import Run
from evil_lib.runs.spec import resolve
from evil_lib.training.batches import Batch
from evil_lib.training.loop import Trainer


class Replay:
    """Holds the untrained `network` and the batches that `run` had on `data`, on the CPU.

    >>> import data_prep, evil_lib
    >>> from evil_lib.lessons import Replay
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> replay = Replay(evil_lib.train(data, "evil", steps=3, width=2, batch_size=4), data)
    >>> replay.batch(step=0).domains.tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    def __init__(self, run: Run, data: Benchmark) -> None:
        trainer = untrained(run, data, device="cpu")
        self.network, self._samples, self._config = trainer.network, trainer.data, run.config

    def batch(self, step: int) -> Batch:
        """Returns the batch that this step trained on."""
        return self._samples.batch(step, self._config["batch_size"])

    def swap_batches(self, step: int) -> list[Batch]:
        """Returns EVIL's two batches for a swap: one fits the domain head, and one scores the weights."""
        generator = stream(self._config["seed"], "swap", step)
        return self._samples.draw(self._config["score_samples"], generator, batches=2)


def untrained(run: Run, data: Benchmark, device: str = "auto") -> Trainer:
    """Returns a trainer that stands before the run's first step."""
    options = {name: run.config[name] for name in option_names(run.config["method"]) if name in run.config}
    return resolve(data, run.config["method"], options | {"device": device}).new_trainer(data)
