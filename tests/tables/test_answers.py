"""A run's answers, and what its bias model flagged, as tables and figures."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, image_folder, picture, tiny_run
from matplotlib.text import Text
from PIL import Image

import data_prep
import evil_lib
from evil_lib import InputError, plots, tables
from evil_lib.cli import main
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


SMALL = "--set network=small-cnn --set width=2 --set image_size=16 --set batch_size=4 --steps 100"


def test_a_folders_odd_file_is_named_and_names_stay_text(tmp_path, capsys):
    root = image_folder(tmp_path / "photos", classes=("<b>cat", "=dog", "fox"))
    for number in range(2):  # a fifth is for validation
        picture(2, 1000 + number).save(root / "field" / "=dog" / f"odd{number}.png")
    command = [
        "train",
        "--dataset",
        str(root),
        "--method",
        "rebalance",
        "--out",
        str(tmp_path / "run"),
        *SMALL.split(),
    ]
    assert main(command) == 0
    assert "flagged.csv" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "run" / "flagged.csv")
    assert table.file.str.fullmatch(r"field/=dog/odd\d.png").all()
    assert set(zip(table.domain, table.label, table.guess, strict=True)) == {("field", "'=dog", "fox")}
    tile = Image.open(tmp_path / "run" / "flagged.png").getpixel((40, 40))
    assert tile[2] > 140 > max(tile[:2])

    (tmp_path / "run" / "flagged.csv").write_text("my notes", encoding="utf-8")
    assert main(command) == 0
    assert (tmp_path / "run" / "flagged.csv").read_text(encoding="utf-8") == "my notes"
    stored = evil_lib.flagged(evil_lib.load_run(tmp_path / "run"), data_prep.load(root, image_size=16))
    assert stored.table.file.tolist() == table.file.tolist()
    assert "<b>" not in stored._repr_html_()


def test_the_table_has_every_mistake_with_the_classes_in_turn(coloured, tmp_path):
    run = evil_lib.train(coloured, "rebalance", out=tmp_path, **TINY)
    pd.testing.assert_frame_equal(evil_lib.load_run(tmp_path).flags, run.flags)
    shown = evil_lib.flagged(run, coloured)
    table = shown.table
    assert len(table) == round(run.result["flagged_share"] * len(coloured.train))
    assert table.label.astype(int).tolist() == coloured.train.labels[table.row.tolist()].tolist()
    assert (table.label != table.guess).all()
    assert table.label[: table.label.nunique()].is_unique
    assert all(chances.is_monotonic_increasing for _, chances in table.groupby("label").chance)
    assert (shown.images == coloured.train.images[table.row[:30].tolist()]).all()


def test_a_name_is_drawn_if_the_font_has_it_and_else_numbered(coloured):
    run = tiny_run(coloured, "jtt")

    def drawn(name):
        return evil_lib.flagged(run, replace(coloured, classes=(name, *coloured.classes[1:]))).picture()

    with pytest.warns(UserWarning, match="No installed font"):
        assert drawn("\U0002b740\u0e01\U00013000") == drawn("class 0") != drawn("кот")


def test_a_long_name_is_drawn_to_its_end(coloured):
    run = tiny_run(coloured, "jtt")
    endings = [tuple(f"{name} elephant or {end}" for name in coloured.classes) for end in ("dog", "fox")]
    first, second = (evil_lib.flagged(run, replace(coloured, classes=each)).picture() for each in endings)
    assert first != second


def test_a_bias_model_that_makes_no_mistake(tmp_path):
    data = data_prep.load(image_folder(tmp_path / "photos"), image_size=16)
    run = tiny_run(data, "rebalance", network="small-cnn", steps=60)
    shown = evil_lib.flagged(run, data)
    shown.save(tmp_path)
    assert pd.read_csv(tmp_path / "flagged.csv").empty
    assert Image.open(io.BytesIO(shown.picture())).getextrema() == ((255, 255),) * 3


def test_other_data_and_a_method_without_a_bias_model_are_refused(coloured, rotated):
    with pytest.raises(InputError, match="lff has no bias model"):
        evil_lib.flagged(tiny_run(coloured, "lff"), coloured)
    with pytest.raises(InputError, match="other data"):
        evil_lib.flagged(tiny_run(coloured, "jtt"), rotated)


@pytest.mark.parametrize("name", ["flagged.csv", "flagged.png"])
def test_saving_replaces_only_its_own_unedited_files(coloured, tmp_path, name):
    found = evil_lib.flagged(tiny_run(coloured, "jtt"), coloured)
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match="overwritten"):
        found.save(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]
    found.save(tmp_path, overwrite=True)
    found.save(tmp_path)
