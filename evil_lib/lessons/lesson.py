"""A notebook's settings, and the few things that it does with them."""

import ast
import copy
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import data_prep
from data_prep.benchmark import Benchmark, Split
from data_prep.catalogue import Source, find
from data_prep.photos.listing import PhotoOptions
from data_prep.support.errors import InputError
from data_prep.support.files import user_path
from data_prep.support.options import Count, convert, refuse_unknown
from evil_lib import tables
from evil_lib.analysis.curvature import loss_surface
from evil_lib.devices import find_device, prefer
from evil_lib.lessons.profiles import find_profile
from evil_lib.lessons.showing import show_figure
from evil_lib.networks.catalogue import check_name
from evil_lib.plots.style import protect_longer_runs, save_figure
from evil_lib.runs.config import declared_defaults, option_classes, option_names
from evil_lib.runs.run import Run
from evil_lib.sweeps.compare import run_all
from evil_lib.sweeps.grid import EVERY_DOMAIN, with_each_test_domain
from evil_lib.tables.identity import (
    OF_EVERY_METHOD,
    config_of,
    data_in_words,
    data_options,
    part_options,
    read_config,
    run_options,
    usual_options,
    varying,
)
from evil_lib.tables.tidy import identified
from evil_lib.training.options import RunOptions

ALWAYS_STATED = ("network", "steps", "sparsity")


def output_folder(out: str | None, profile: str) -> Path:
    return Path("outputs", profile) if out is None else user_path(convert("out", out, str))


class Lesson:
    """Checks a notebook's parameters, then loads, trains and draws at the profile's scale.

    `seeds` (a count) and `steps` replace the profile's. Figures go to `out/figures`, and `out` is
    `outputs/<profile>` unless given. With `curvature=True`, the default is the profile's smaller seed count.
    `network` replaces the profile's too, and brings the library's learning rate for that network.
    `device` is where the notebook trains and measures from now on, unless a call names another.

    >>> lesson = Lesson("quick", seeds=2, steps=5)
    >>> runs = lesson.train(lesson.load("rotated-mnist"), ["erm"])
    >>> [run.config["seed"] for run in runs]
    [0, 1]
    """

    def __init__(
        self,
        profile: str = "quick",
        out: str | None = None,
        seeds: int | None = None,
        steps: int | None = None,
        *,
        curvature: bool = False,
        network: str | None = None,
        device: str = "auto",
    ) -> None:
        refuse_unknown_parameters(executed_cells())
        prefer(convert("device", device, str))
        self._profile = find_profile(profile)
        usual_seeds = self._profile.curvature_seeds if curvature else self._profile.seeds
        self.seeds: int = convert("seeds", usual_seeds if seeds is None else seeds, Count)
        self.steps: int = convert("steps", self._profile.steps if steps is None else steps, Count)
        self._network = None if network is None else convert("network", network, str).lower()
        if self._network is not None:
            check_name(self._network)
        self._spectra: dict[tuple[Run, Benchmark], pd.DataFrame] = {}
        self._figures = output_folder(out, profile) / "figures"
        protect_longer_runs(self._figures, profile)

    def load(self, dataset: Source, **options: Any) -> Benchmark:
        """`data_prep.load`, with the profile's options. A `test_domain` or `image_size` of None is unset."""
        if options.get("test_domain") == EVERY_DOMAIN:
            raise InputError("This lesson leaves out one domain. Name it, or see lesson 10 for 'each'.")
        return data_prep.load(dataset, **self._data_options(dataset, options))

    def load_each(self, dataset: Source, **options: Any) -> list[Benchmark]:
        """As `load`, with a benchmark for every `test_domain`, which may be one, a list or "each"."""
        chosen = with_each_test_domain(dataset, self._data_options(dataset, options))
        return [data_prep.load(dataset, **each) for each in chosen]

    def _data_options(self, dataset: Source, options: dict[str, Any]) -> dict[str, Any]:
        kind = find(dataset).options
        usual = {name: value for name, value in self._profile.data.items() if name in kind.names()}
        if issubclass(kind, PhotoOptions):
            usual["image_size"] = self._profile.photo_size
        unset = [name for name in ("test_domain", "image_size") if options.get(name) is None]
        return usual | {name: value for name, value in options.items() if name not in unset}

    def options_for(self, data: Benchmark) -> dict[str, Any]:
        """The options of a run that `train` sets for this data, to hand to `evil_lib.train` or `compare`."""
        return {name: value for name, value in self._defaults(data).items() if name in RunOptions.names()}

    def _defaults(self, data: Benchmark) -> dict[str, Any]:
        defaults = self._profile.options_for(data, self._network)
        return defaults if self.steps == self._profile.steps else defaults | {"steps": self.steps}

    def train(
        self, data: Benchmark, methods: Sequence[str], seeds: int | None = None, **options: Any
    ) -> list[Run]:
        """Every method with every seed, reusing finished runs. Each method takes the options that it has."""
        known = {name for method in methods for name in option_names(method)}
        defaults = {name: value for name, value in self._defaults(data).items() if name in known}
        if "probes" in options:
            defaults["log_every"] = max(1, self.steps // 20)
        return list(run_all(data, methods, self.seeds if seeds is None else seeds, **defaults | options))

    def spectra(self, runs: Sequence[Run], data: Benchmark) -> pd.DataFrame:
        """`tables.spectra`, on one fixed sample of the training set of the profile's size.

        A run's spectrum is computed once, so asking for it again costs nothing.
        """
        sample, iterations = self._sample(runs, data), self._profile.lanczos_iterations
        for run in runs:
            if (run, data) not in self._spectra:
                self._spectra[run, data] = tables.spectra([run], sample, iterations)
        pieces = (self._spectra[run, data].assign(**identity) for run, identity in identified(runs))
        return pd.concat(pieces, ignore_index=True)

    def surfaces(self, runs: Sequence[Run], data: Benchmark) -> pd.DataFrame:
        """The loss around each method's first run, on the sample that `spectra` uses."""
        sample, pieces = self._sample(runs, data), {}
        for run, identity in identified(runs):
            if (method := run.config["method"]) not in pieces:
                model = copy.deepcopy(run.model).to(find_device())
                surface = loss_surface(model, sample.inputs, sample.labels)
                pieces[method] = surface.assign(**identity)
        return pd.concat(pieces.values(), ignore_index=True)

    def _sample(self, runs: Sequence[Run], data: Benchmark) -> Split:
        if any(read_config(config_of(run.result))["data"] != _in_words(data) for run in runs):
            raise InputError("These runs were trained on other data. Run the cell that trains them again.")
        return data.train.sample(max(1, self._profile.hessian_samples // len(data.train.domains.unique())))

    def draw(
        self, name: str, plot: Callable[[pd.DataFrame], Figure], table: pd.DataFrame, data: Benchmark | str
    ) -> None:
        """Show `plot(table)` with a note of its data and runs, and save it as PNG, PDF and CSV.

        What the note and the CSV say of the runs comes from the table's own column `config`. `data` is for a
        table that has no runs, or else it is your own words for theirs.
        """
        table = table.reset_index(drop="method" not in table.index.names)  # `compare`'s has them in its index
        stated = _stated_options(table)
        trained_on = list(stated.data.dropna().unique()) if "data" in stated else []
        if isinstance(data, str) or not trained_on:
            lines = [f"Data: {data if isinstance(data, str) else _in_words(data)}"]
        else:
            lines = [f"Data: {text}" for text in trained_on]
            if "saliency" in table and _in_words(data) not in trained_on:
                lines.append(f"Images shown: {_in_words(data)}")
        scale = [f"Profile: {self._profile.name}"]
        for option in stated.columns.drop("data", errors="ignore"):
            values = " or ".join(dict.fromkeys(map(_spelt, stated[option].dropna())))
            scale.append({"network": values, "steps": f"{values} steps"}.get(option, f"{option} {values}"))
        if "selection" in table:
            scale.append(f"selection: {' or '.join(table.selection.dropna().unique())}")
        if "seed" in table:
            count = table.seed.nunique()
            scale.append(
                f"seeds: {count}" + (" (a loose dot is one seed; a band spans all)" if count > 1 else "")
            )
        figure, note = plot(table), "\n".join([*lines, f"{'; '.join(scale)}."])
        stated = stated.rename(columns={taken: f"{taken}_option" for taken in table})
        table = table.drop(columns="config", errors="ignore").join(stated)
        save_figure(self._figures, name, figure, table, self._profile.name, note)
        show_figure(figure, name)


def _in_words(data: Benchmark) -> str:
    return data_in_words(data.name, data.source, data.recipe)


def _stated_options(table: pd.DataFrame) -> pd.DataFrame:
    """For each row of a run: its `data`, `ALWAYS_STATED`, and whatever any run has off its default."""
    cells = table["config"] if "config" in table else pd.Series(None, table.index, dtype=object)
    configs = {cell: read_config(cell) for cell in cells.dropna().unique()}
    names = ["data", *ALWAYS_STATED]
    for config in (config for config in configs.values() if "method" in config):
        usual = usual_options(config["dataset"], config["method"])
        of_data = declared_defaults(config["dataset"], []).keys() - OF_EVERY_METHOD  # `data` tells of those
        names += [
            name for name in usual if name not in of_data and config.get(name, usual[name]) != usual[name]
        ]
    if "code" in varying(configs.values()):
        names.append("code")
    if "selection" in table:
        names = [name for name in names if name != "selection"]
    rows = [configs.get(cell, {}) for cell in cells]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(names)), dtype=object).dropna(axis=1, how="all")


def _spelt(value: object) -> str:
    return f"{value:,}" if type(value) is int else str(value)


INJECTED_HEADER = "# Parameters\n"


def assigned_names(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def refuse_unknown_parameters(cells: Sequence[str]) -> None:
    """`cells` have run so far. papermill puts its own cell straight after the notebook's parameters."""
    pairs = [(before, cell) for before, cell in pairwise(cells) if cell.startswith(INJECTED_HEADER)]
    if pairs and (declared := pairs[0][0]).strip():
        latest = pairs[-1][1]  # in Jupyter, that cell may have been edited and run again
        refuse_unknown(assigned_names(latest), assigned_names(declared), "notebook parameter")


def executed_cells() -> list[str]:
    from IPython import get_ipython

    shell = get_ipython()
    return list(shell.user_ns.get("In", [])) if shell else []


def alike(runs: Iterable[Run]) -> list[Run]:
    """The same runs, if they differ only in their methods and seeds. Otherwise an error says what changed.

    Two methods may each have their own default for an option, as `evil` and `sfp` do for `sparsity`.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> len(alike(evil_lib.train(data, method, steps=3, width=2) for method in ("erm", "evil")))
    2
    """
    runs = list(runs)
    for first, second in combinations(runs, 2):
        ours, theirs = _settings(first), _settings(second)
        for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
            if not (_is_default(first, name) and _is_default(second, name)):
                raise InputError(
                    f"These runs cannot be compared: {name} is {ours[name]!r} for {first.config['method']}, "
                    f"but {theirs[name]!r} for {second.config['method']}. If you changed something, run "
                    "the cells above again, from the top. Finished runs are reused."
                )
    return runs


def _settings(run: Run) -> dict[str, Any]:
    record = run.result
    return (
        {"dataset": run.config["dataset"]} | data_options(record) | run_options(record) | part_options(record)
    )


def _is_default(run: Run, name: str) -> bool:
    defaults = declared_defaults(run.config["dataset"], option_classes(run.config["method"]))
    return name in defaults and defaults[name] == run.config[name]
