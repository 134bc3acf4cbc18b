"""The loss surface against an explicit Hessian, and the figures of curvature."""

import pandas as pd
import pytest
import torch
from helpers import same, state, tiny_run
from torch import nn
from torch.nn.functional import cross_entropy

from evil_lib import plots, tables
from evil_lib.analysis.curvature import loss_surface
from evil_lib.lessons import Lesson
from evil_lib.plots.probes import loss_histograms
from evil_lib.plots.surface import surfaces
from evil_lib.sparsity import Masked


def test_the_surface_curves_by_the_two_largest_eigenvalues_over_the_kept_weights():
    torch.manual_seed(0)
    model, kept = Masked(nn.Sequential(nn.Linear(6, 4, bias=False))).double(), torch.rand(4, 6) < 0.6
    model.set_masks({"0.weight": kept})
    inputs, labels = torch.randn(300, 6, dtype=torch.float64) * torch.arange(1, 7), torch.randint(4, (300,))
    weight, before = model.module[0].weight.detach() * kept, state(model)
    whole = torch.autograd.functional.hessian(lambda at: cross_entropy(inputs @ at.T, labels), weight)
    exact = torch.linalg.eigvalsh(whole[kept][:, kept]).flip(0).tolist()

    table = loss_surface(model, inputs, labels, radius=1e-3, points=3)
    plane = table[table.direction == "sharpest"].pivot(index="y", columns="x", values="rise").to_numpy()
    curvatures = [plane[1].sum() / 1e-6, plane[:, 1].sum() / 1e-6]  # second differences
    assert plane[1, 1] == 0
    assert curvatures == pytest.approx(exact[:2], rel=1e-3)
    assert 0 < table.rise[table.direction == "random"].sum() / 1e-6 < exact[0]
    assert same(model, before)


def test_a_lesson_maps_each_methods_first_seed_on_one_scale(coloured):
    runs = [
        tiny_run(coloured, method, steps=3, width=2, seed=seed) for method, seed in [("erm", 1), ("erm", 2)]
    ]
    table = Lesson().surfaces(runs, coloured)
    assert set(table.seed) == {1}
    figure = surfaces(pd.concat([table, table.assign(method="steeper", rise=3 * table.rise)]))
    first, second = (axes.collections[0].levels for axes in figure.axes[:2])
    assert first.tolist() == second.tolist()
    assert figure.axes[3].lines[0].get_ydata() == pytest.approx(3 * figure.axes[2].lines[0].get_ydata())


def test_no_density_shares_its_panel(coloured):
    runs = [
        tiny_run(coloured, name, steps=3, width=2, seed=seed) for name in ("erm", "evil") for seed in (0, 1)
    ]
    spectra = tables.spectra(runs, coloured.train.sample(2), 6)
    panels = plots.hessian(spectra).axes[:-2]
    assert [axes.texts[0].get_text() for axes in panels] == ["erm", "erm", "evil", "evil"]
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in panels}) == 1
    _, marks = panels[3].lines
    expected = spectra.query("method == 'evil' and seed == 0 and over == 'all' and rank > 0").eigenvalue
    assert list(marks.get_xdata()) == expected.tolist()


def test_a_histogram_counts_every_loss_however_small_or_large():
    samples = pd.DataFrame(
        {"loss": torch.tensor([0.0, 1e-9, 0.5, 40.0]), "aligned": [True, True, True, False]}
    )
    (axes,) = loss_histograms(samples.assign(moment="late", threshold=0.1)).axes
    assert [sum(bars.datavalues) for bars in axes.containers] == [3, 1]
