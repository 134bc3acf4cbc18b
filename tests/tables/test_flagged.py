"""Showing users what a bias model flagged."""

import io
from dataclasses import replace

import pandas as pd
import pytest
from helpers import TINY, image_folder, picture, tiny_run
from PIL import Image

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.cli import main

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
