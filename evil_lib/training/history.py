"""The rows of a run's history: its loss, its validation accuracy, and the analyses that it asked for."""

from collections.abc import Sequence

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError
from evil_lib.analysis import gradient_variance, loss_split, sharpness
from evil_lib.analysis.loss_tracking import ThresholdOptions
from evil_lib.training.evaluation import accuracy
from evil_lib.training.trainer import Trainer


def check_probes(probes: Sequence[str], data: Benchmark) -> None:
    if "losses" in probes and not data.has_shortcut:
        raise InputError(f"The probe 'losses' needs bias-aligned samples, and {data.name} has none.")
    if "gradient-variance" in probes and len(data.train.domains.unique()) < 2:
        raise InputError("The probe 'gradient-variance' needs at least 2 training domains.")


class History:
    """Knows each sample's colour, which the trainer does not, and only ever reads the trainer."""

    def __init__(self, data: Benchmark, trainer: Trainer) -> None:
        options, domain_count = trainer.options, len(data.train.domains.unique())
        self.data, self.probes = data, options.probes
        self.period = options.log_every or -(-options.steps // 10)
        declared = (part.options for part in trainer.parts if isinstance(part.options, ThresholdOptions))
        self.declared = next(declared, ThresholdOptions())
        self.sample = data.train.sample(per_domain=max(2, options.probe_samples // domain_count))
        self.rows: list[dict[str, float]] = []

    def due(self, trainer: Trainer) -> bool:
        return trainer.step % self.period == 0 or trainer.step == trainer.options.steps

    def row(self, trainer: Trainer) -> dict[str, float]:
        network, sample, validation = trainer.network, self.sample, self.data.validation
        last_row = (trainer.step - 1) // self.period * self.period
        row = {
            "step": trainer.step,
            "loss": trainer.losses[last_row : trainer.step].mean().item(),
            "validation_accuracy": accuracy(network, validation, self.data.scoring),
            "density": network.featurizer.density(),
        }
        if not self.probes:
            return row
        arguments = network, sample.inputs, sample.labels
        if "losses" in self.probes:
            aligned = sample.attributes == sample.labels
            row |= loss_split(*arguments, aligned, self.declared.prior, self.declared.sigma)
        if "sharpness" in self.probes:
            row["sharpness_kept"] = sharpness(*arguments)
            masked = bool(network.featurizer.masks)
            row["sharpness_all"] = sharpness(*arguments, over="all") if masked else row["sharpness_kept"]
        if "gradient-variance" in self.probes:
            row |= gradient_variance(*arguments, sample.domains)
        return row
