"""A method is parts: one objective, and optionally one of each other kind in `methods.KINDS`.

The trainer calls their hooks and knows no part by name. A part keeps its state in buffers, which puts it in
checkpoints, and never changes it in `forward` or `loss`: those may run twice a step.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import Field, dataclass, make_dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.benchmark import Split
from data_prep.support.options import Options
from evil_lib.networks.network import Network
from evil_lib.training.batches import Batch
from evil_lib.training.options import RunOptions
from evil_lib.training.view import TrainerView


@dataclass(frozen=True)
class ForwardOutput:
    """One forward pass over a batch that holds equally many samples of each domain, domain by domain."""

    network: Network
    batch: Batch
    domain_count: int
    features: Tensor
    logits: Tensor
    losses: Tensor  # each sample's cross-entropy

    def by_domain(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.domain_count, -1))

    @property
    def risks(self) -> Tensor:
        """Each domain's mean cross-entropy."""
        return self.by_domain(self.losses).mean(1)


class Phase(NamedTuple):
    """A further update within a step. A plain pair does as well."""

    loss: Tensor
    moves: Iterable[nn.Parameter] | None = None  # by default, what the task moves


class Part(nn.Module):
    kind: ClassVar[str]
    options_class: ClassVar[type[Options]] = Options
    least_domains: ClassVar[int] = 1
    least_batch_size: ClassVar[int] = 1
    compilable: ClassVar[bool] = True  # not if it runs the network again before the first pass is done with
    makes_domains: ClassVar[int | None] = None  # how many, if it replaces the data's
    clashes: ClassVar[Mapping[str, str]] = {}  # the parts that it cannot join, each with the reason
    # An option's declared default is its authors'. These replace it where it would be unfair to the method:
    # by kind of data, by dataset, or for a "pretrained" network.
    defaults_on: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # A promise that the step's hooks can be recorded: they read no Python value that changes, and write
    # their state in place. `loss` then gets `step` as a tensor.
    static: ClassVar[bool] = False

    warmup_steps = 0  # how many first steps the whole method is to take as plain ERM
    stage_starts: tuple[int, ...] = ()  # the steps at which the optimisers and every schedule begin again
    draw_masks: Callable[[], Mapping[str, Tensor]] | None = None  # if each training pass has its own

    def __init_subclass__(cls) -> None:
        """Our parts' options have the types that they are annotated with. `register` reads a user's."""
        declared = {name: entry for name, entry in vars(cls).items() if isinstance(entry, Field)}
        if declared and _is_ours(cls):
            typed = [(name, cls.__annotations__[name], entry) for name, entry in declared.items()]
            cls.options_class = make_dataclass("Options", typed, bases=(cls.options_class,), frozen=True)

    def __init__(self, options: Any, run: RunOptions, domain_count: int) -> None:
        super().__init__()
        self.options, self.run, self.steps, self.domain_count = options, run, run.steps, domain_count
        for name in self.options_class.names():
            if isinstance(getattr(type(self), name, None), Field):  # or `self.name` would be its declaration
                vars(self).setdefault(name, getattr(options, name))

    @classmethod
    def least_samples(cls, options: Any, steps: int) -> int:
        """That each training domain must have."""
        return 0

    @classmethod
    def uses_groups(cls, options: Any) -> bool:
        """Only a part that says so is handed group labels, and its runs are marked."""
        return False

    def own_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    # The events' hooks. They are ordinary Python, and run between steps.

    def prepare(self, network: Network) -> None:
        """Change the network's structure, and make modules and buffers of this part's own."""

    def take_groups(self, groups: Tensor, validation: Split) -> None:
        """If it `uses_groups`: a number for each training sample's pair of class and group, from 0."""

    def before_training(self, trainer: TrainerView) -> None:
        """Weigh or regroup `trainer.data`: before the first step, and again when a run is resumed."""

    def before_step(self, trainer: TrainerView) -> None:
        """Change masks or ask for a fresh optimiser."""

    def after_step(self, trainer: TrainerView) -> None:
        """The weights are updated, and `trainer.step` counts the step."""

    def after_training(self, trainer: TrainerView) -> None:
        """The network is the selected one, and is about to be measured."""

    def settled_at(self) -> int:
        """The step after which the network is of the method's final kind, and may be selected or averaged."""
        return 0

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        """What the task's loss moves, given what it would without this part."""
        return [*weights, *self.own_parameters()]

    def own_learning_rate(self, lr: float) -> float:
        """For this part's own parameters, when the network's is `lr`."""
        return lr

    # The step's hooks, in the order in which they run. A replayed step does not call them again.

    def around(self, network: Network) -> AbstractContextManager[Any]:
        """Holds while the task's pass and its losses are computed: the place for forward hooks."""
        return nullcontext()

    def reweigh(self, forward: ForwardOutput) -> ForwardOutput:
        """Change the logits or the samples' losses that every part's `loss` then sees."""
        return forward

    def loss(self, forward: ForwardOutput, step: Any) -> Tensor | float:
        """This part's term of the task's loss. `step` runs from 0 to `steps` in every stage."""
        return 0.0

    def revise_gradients(self, network: Network, backward_again: Callable[[], object]) -> None:
        """Replace the gradients that the optimiser is about to use."""

    def phases(self, forward: ForwardOutput) -> Iterator[Phase]:
        """Updates that follow the task's. Each is applied before the next is asked for."""
        return iter(())

    def commit(self, forward: ForwardOutput) -> None:
        """Update state from the step's first pass, once a step."""


def is_static(part: type[Part]) -> bool:
    """A user's subclass may add anything, so it does not inherit the promise."""
    return part.static is True and ("static" in vars(part) or _is_ours(part))


def _is_ours(part: type) -> bool:
    return part.__module__.startswith("evil_lib.")


class Objective(Part):
    """What is minimised. Subclass it, override `loss`, and `register` it; see docs/extending.md.

    >>> class WorstDomain(Objective):
    ...     def loss(self, forward, step):
    ...         return forward.risks.max()
    """

    kind = "objective"
    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)

    def forward(self, network: Network, batch: Batch) -> ForwardOutput:
        features = network.featurizer(batch.images)
        return self.scored(network, batch, features, network.head(features))

    def scored(self, network: Network, batch: Batch, features: Tensor, logits: Tensor) -> ForwardOutput:
        losses = cross_entropy(logits, batch.labels, reduction="none")
        return ForwardOutput(network, batch, self.domain_count, features, logits, losses)

    def loss(self, forward: ForwardOutput, step: Any) -> Tensor:
        return forward.losses.mean()


class Sparsifier(Part):
    """Which weights take part.

    >>> from evil_lib.sparsity import first_masks
    >>> class PruneHalfway(Sparsifier):
    ...     def before_step(self, trainer):
    ...         if trainer.step == self.steps // 2:
    ...             featurizer = trainer.network.featurizer
    ...             featurizer.set_masks(first_masks(featurizer.prunable(), 0.5))
    """

    kind = "sparsifier"
    usual_objective: ClassVar[str] = "erm"

    def before_training(self, trainer: TrainerView) -> None:
        trainer.network.featurizer.prunable()  # a network that cannot be pruned shows before the warm-up
