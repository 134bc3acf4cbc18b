"""The types in which a study is written down. They hold no results, and train nothing.

A study is a list of stages. It usually tunes in its first stages, compares the tuned methods in the next,
and in the last confirms any win on fresh seeds. An option that tuning is to choose is written as the
`Search` that chooses it, and `Records` fills in the winner.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from evil_lib.studies.settings import Setting

Options = Mapping[str, Any]
SEEDS, FEWER_SEEDS = range(5), range(3)
TUNING_SEEDS = (100,)  # no comparison uses it
BEST_METHOD = "the method that won the arm's first search"


class RateTimes(NamedTuple):
    """A choice that multiplies the learning rate that was chosen before it."""

    factor: float


@dataclass(frozen=True)
class Arm:
    """One method with one choice of options, which is run once with each seed on each fold of the setting.

    `choices` are applied in order. A search gives those of its winner's options that this method has, and
    a value of None takes an option back to its default. `on_fold` has further options, by a fold's name.
    """

    setting: Setting
    method: str
    choices: Sequence[Choice] = ()
    seeds: Sequence[int] = SEEDS
    on_fold: Mapping[str, Options] = field(default_factory=dict)

    def changed(self, *choices: Choice, **options: Any) -> Arm:
        """Returns this arm with further choices and options."""
        return replace(self, choices=[*self.choices, *choices, options])

    def over(self, seeds: Sequence[int]) -> Arm:
        """Returns this arm with other seeds."""
        return replace(self, seeds=seeds)

    def search(
        self, candidates: Iterable[Choice], measure: str, seeds: Sequence[int] = TUNING_SEEDS
    ) -> Search:
        """Returns a search that tries each of these changes to the arm."""
        return Search([self.changed(candidate).over(seeds) for candidate in candidates], measure)


@dataclass(frozen=True, eq=False)
class Search:
    """Candidates, of which the one with the best mean `measure` wins. The first wins a tie."""

    arms: Sequence[Arm]
    measure: str


class Win(NamedTuple):
    """The finding that `arm` beats `rival`: the 95% interval of its gain lies above zero.

    With `least`, it must instead gain so many points with every seed. That serves for too few seeds.
    """

    arm: Arm
    rival: Arm
    least: float | None = None


class Comparison(NamedTuple):
    """Arms that take turns, seed by seed, so that a study that is stopped leaves whole pairs of runs.

    They are run only once the records show all the wins in `only_if`.
    """

    arms: Sequence[Arm]
    only_if: Sequence[Win] = ()


Choice = Options | Search | RateTimes
Stage = Sequence[Search | Comparison]
Study = Sequence[Stage]


def each_value(name: str, values: Iterable[Any]) -> list[Options]:
    """Returns a search's candidates, which give one option each of these values."""
    return [{name: value} for value in values]


def confirmation(arm: Arm, rival: Arm, fresh_seeds: Sequence[int]) -> Comparison:
    """Returns the same comparison on fresh seeds, to be run if `arm` has won."""
    return Comparison([rival.over(fresh_seeds), arm.over(fresh_seeds)], only_if=[Win(arm, rival)])
