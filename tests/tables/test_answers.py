"""A run's findings as tables and figures."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import image_folder, tiny_run
from matplotlib.text import Text

import data_prep
from evil_lib import InputError, plots, tables
from evil_lib.plots.style import render


@pytest.fixture(scope="module")
def run(coloured):
    return tiny_run(coloured, "evil")


def texts(figure):
    render(figure, "png", dpi=20)  # a name that was taken for a formula would raise
    return [text.get_text() for text in figure.findobj(Text)]


def test_the_tables_agree_with_the_runs_own_measures(run, coloured):
    found, result = tables.predictions(run, coloured), run.result
    groups = tables.accuracies(found, "group")
    worst = groups.sort_values(["accuracy", "images"]).iloc[0]
    assert found.correct.mean() == result["test_accuracy"]
    assert (worst.accuracy, worst.images) == (result["worst_group_accuracy"], result["worst_group_size"])
    domains = tables.accuracies(tables.predictions(run, coloured, "validation"), "domain")
    assert domains.accuracy.tolist() == [result["domain_accuracy"][name] for name in domains.domain]

    labels, guesses = coloured.test.labels, run.model(coloured.test.inputs).argmax(1)
    for row in tables.accuracies(found).itertuples():
        members = guesses[labels == int(row.label)]
        assert (row.images, row.accuracy) == (
            len(members),
            (members == int(row.label)).sum().item() / len(members),
        )


def test_mistakes_are_the_most_confident_wrong_answers_with_their_own_pictures(run, coloured):
    confidence, guesses = run.model(coloured.test.inputs).softmax(1).max(1)
    expected = confidence[guesses != coloured.test.labels].topk(5).values.tolist()
    table = tables.mistakes(run, coloured, count=5)
    assert table.confidence.tolist() == pytest.approx(expected, abs=1e-5) and not table.correct.any()
    assert np.array_equal(np.stack(table.image), coloured.test.images[table.row.tolist()])
    assert f"says {table.prediction[0]}\n{table.confidence[0]:.0%}, wrong" in texts(plots.mistakes(table))


def test_a_run_without_mistakes_has_a_figure_that_says_so(run, coloured):
    right = coloured.test[run.model(coloured.test.inputs).argmax(1) == coloured.test.labels]
    assert "No mistakes" in texts(plots.mistakes(tables.mistakes(run, replace(coloured, test=right))))


@pytest.mark.parametrize("classes", [4, 30])
def test_a_confusion_matrix_counts_each_image_once(classes):
    pairs = np.random.default_rng(0).integers(classes, size=(300, 2))
    axes = plots.confusion(pd.DataFrame(pairs.astype(str), columns=["label", "prediction"])).axes[0]
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    assert len(names) == min(classes, 21) and names[:-1] == sorted(names[:-1], key=int)
    place = [names.index(str(each)) if str(each) in names else 20 for each in range(classes)]
    drawn = {text.get_position(): int(text.get_text()) for text in axes.texts if text.get_text()}
    among_others = [place[label] == place[said] and label != said for label, said in pairs]
    cells = (
        (place[said] + apart, place[label]) for (label, said), apart in zip(pairs, among_others, strict=True)
    )
    assert drawn == Counter(cells)


@pytest.mark.parametrize(("classes", "right"), [(20, 0), (21, 0), (22, 0), (200, 0), (200, 700)])
def test_a_confusion_matrix_has_only_right_answers_on_its_diagonal(classes, right):
    names = np.array(["(all others)", *map(str, range(1, classes))])
    labels = np.random.default_rng(0).integers(classes, size=3000)
    said = np.where(np.arange(3000) < right, labels, (labels + 1) % classes)
    axes = plots.confusion(pd.DataFrame({"label": names[labels], "prediction": names[said]})).axes[0]
    drawn = {text.get_position(): int(text.get_text() or 0) for text in axes.texts}
    assert (sum(drawn.values()), sum(count for (x, y), count in drawn.items() if x == y)) == (3000, right)


def test_files_and_odd_names_reach_the_tables_and_figures_as_they_are(tmp_path):
    names = ("$\\cat{$", "a dog that costs $5 and more, or $6 and less", "_fox")
    data = data_prep.load(image_folder(tmp_path, names), image_size=16, memory_gb=0)
    runs = [tiny_run(data, "erm", steps=1, network="small-cnn", seed=seed) for seed in (0, 1)]
    found = tables.predictions(runs[0], data)
    assert [file.split("/")[1] for file in found.file] == found.label.tolist()
    assert tables.accuracies(found, "group").group.tolist() == ["studio"] * 3
    maps = tables.saliency(runs, data, count=3)
    assert maps.row[:3].tolist() == maps.row[3:].tolist()
    assert {"erm\nseed=0", "erm\nseed=1", "is \\$\\cat{\\$"} <= set(texts(plots.saliency(maps)))
    assert "\\$\\cat{\\$" in texts(plots.confusion(found))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, data, _: tables.predictions(data, run), "a run and then its data"),
        (lambda run, data, _: tables.predictions(run, data, "tset"), "Did you mean 'test'"),
        (lambda run, _, other: tables.predictions(run, other), "takes images of shape"),
        (
            lambda run, data, _: tables.mistakes(run, replace(data, classes=data.classes[::-1])),
            "other classes",
        ),
        (lambda run, data, _: tables.saliency([run, run], data), "Nothing tells these runs apart"),
        (lambda run, data, _: tables.saliency([], data), "Give the runs"),
        (lambda run, data, _: tables.saliency(run, data, count=10**6), "at most 100"),
        (lambda run, *_: tables.accuracies(run), "tables.predictions"),
        (lambda run, *_: plots.saliency(run), "tables.saliency"),
    ],
)
def test_a_wrong_call_is_explained(run, coloured, rotated, call, message):
    with pytest.raises(InputError, match=message):
        call(run, coloured, rotated)
