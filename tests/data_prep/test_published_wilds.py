from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score
from test_published import MINIATURE, domains_of, draw, load, samples, trained

from data_prep import InputError
from data_prep.published.wilds import MacroF1
from evil_lib.training.evaluation import logits_of

pytestmark = MINIATURE
CAMERAS = {  # of each image
    "train": [7] * 6 + [2] * 4 + [11] * 3 + [5] * 2 + [3] * 1,
    "id_val": [7, 2, 3],
    "id_test": [11, 5],
    "val": [0, 0, 1],
    "test": [4, 4, 6, 6, 6],
}
SCENES = [  # FMoW's own split, the time, the country, and where WILDS puts it
    ("seq", "2016-05-01T10:00:00Z", "USA", None),
    ("train", "2002-01-01T10:00:00Z", "USA", "train"),
    ("train", "2010-03-01T10:00:00.25Z", "KEN", "train"),
    ("train", "2013-01-01T00:00:00Z", "KEN", None),
    ("train", "2011-03-01T10:00:00Z", "FRA", "train"),
    ("train", "2012-12-31T23:59:59Z", "USA", "train"),
    ("train", "2016-03-01T10:00:00Z", "USA", None),
    ("val", "2012-03-01T10:00:00Z", "USA", "validation"),
    ("val", "2013-01-01T00:00:00Z", "FRA", "ood_validation"),
    ("val", "2015-12-31T23:59:59Z", "FRA", "ood_validation"),
    ("val", "2016-01-01T00:00:00Z", "FRA", None),
    ("seq", "2010-05-01T10:00:00Z", "USA", None),
    ("test", "2010-03-01T10:00:00Z", "KEN", "id_test"),
    ("test", "2014-03-01T10:00:00Z", "KEN", None),
    ("test", "2016-01-01T00:00:00Z", "KEN", "test"),
    ("test", "2017-03-01T10:00:00Z", "KEN", "test"),
    ("test", "2017-03-01T10:00:00Z", "USA", "test"),
    ("test", "2017-03-01T10:00:00Z", "KO-", "test"),
]
LAND_USES = ("zoo", "airport", "barn")


def iwildcam(root):
    table = pd.DataFrame(
        {"split": split, "location_remapped": camera, "y": (0, 2, 10)[n % 3], "filename": f"{split}-{n}.jpg"}
        for split, cameras in CAMERAS.items()
        for n, camera in enumerate(cameras)
    )
    draw(root / "train", table.filename)
    table.to_csv(root / "metadata.csv")
    return root


def fmow(root, scenes=SCENES):
    draw(root / "images", [f"rgb_img_{row}.png" for row in range(len(scenes))])
    table = pd.DataFrame([scene[:3] for scene in scenes], columns=["split", "timestamp", "country_code"])
    table["category"] = [LAND_USES[row % 3] for row in table.index]
    table.loc[4, "category"] = "zoo"
    table.to_csv(root / "rgb_metadata.csv", index=False)
    (root / "country_code_mapping.csv").write_text(
        "name,alpha-3,region\nKenya,KEN,Africa\nUnited States,USA,Americas\nFrance,FRA,Europe\n",
        encoding="utf-8",
    )
    return root


def test_iwildcam_has_the_splits_of_wilds(tmp_path):
    data = load("iwildcam", root=iwildcam(tmp_path))
    ours = {
        "id_val": data.validation,
        "val": data.further["ood_validation"],
        "id_test": data.further["id_test"],
    }
    for theirs, split in {"train": data.train, "test": data.test, **ours}.items():
        expected = {f"train/{theirs}-{n}.jpg": ("0", "2", "10")[n % 3] for n in range(len(CAMERAS[theirs]))}
        assert samples(data, split) == expected
    assert data.classes == ("0", "2", "10")


def test_species_have_their_names_if_the_copy_has_them(tmp_path):
    (iwildcam(tmp_path) / "categories.csv").write_text(
        "y,category_id,name\n0,0,empty\n2,3,aves\n10,14,aves\n99999,20,start\n99999,21,end\n",
        encoding="utf-8",
    )
    assert load("iwildcam", root=tmp_path).classes == ("empty", "aves (2)", "aves (10)")


def test_cameras_are_pooled_whole_and_evenly(tmp_path):
    data = load("iwildcam", root=iwildcam(tmp_path), train_domains=2)
    pool = {7: "cameras-1", 2: "cameras-2", 11: "cameras-2", 5: "cameras-1", 3: "cameras-2"}
    for theirs, split in (("train", data.train), ("id_val", data.validation)):
        assert list(domains_of(data, split).values()) == [pool[camera] for camera in CAMERAS[theirs]]
    assert Counter(data.train.domains.tolist()) == {0: 8, 1: 8}
    assert set(domains_of(data, data.test).values()) == {"test"}
    assert "cameras, in 2 pools" in data.recipe
    with pytest.raises(InputError, match="only 5 cameras have training images"):
        load("iwildcam", root=tmp_path, train_domains=6)


@pytest.mark.parametrize("seed", range(3))
def test_macro_f1_is_scikit_learns_over_the_true_classes(seed, coloured):
    generator = torch.Generator().manual_seed(seed)
    labels = 2 * torch.randint(8, (40,), generator=generator)
    guesses = torch.randint(20, (40,), generator=generator)
    predictions = torch.where(torch.rand(40, generator=generator) < 0.5, labels, guesses)
    expected = f1_score(labels, predictions, average="macro", labels=labels.unique())
    assert expected != pytest.approx(f1_score(labels, predictions, average="macro"))
    split = replace(coloured.test[:40], labels=labels)
    assert MacroF1().metrics(predictions, split) == {"macro_f1": pytest.approx(expected)}


def test_a_run_on_iwildcam_reports_macro_f1(tmp_path):
    data = load("iwildcam", root=iwildcam(tmp_path), train_domains=2)
    run = trained(data, "evil")
    assert set(run.result["metrics"]) == {"validation_macro_f1", "id_test_macro_f1", "test_macro_f1"}
    expected = f1_score(data.test.labels, logits_of(run.model, data.test).argmax(1), average="macro")
    assert run.result["metrics"]["test_macro_f1"] == pytest.approx(expected)


def test_fmow_is_split_by_time_and_its_files_are_numbered_by_row(tmp_path):
    data = load("fmow", root=fmow(tmp_path))
    assert data.classes == ("airport", "barn", "zoo")
    for name, split in {**data.splits, **data.further}.items():
        rows = [row for row, scene in enumerate(SCENES) if scene[3] == name]
        expected = {f"images/rgb_img_{row}.png": "zoo" if row == 4 else LAND_USES[row % 3] for row in rows}
        assert samples(data, split) == expected
    assert len(data.origins) == 12
    assert list(domains_of(data, data.train).values()) == ["years-1", "years-2", "years-3", "years-4"]


def test_the_worst_region_is_never_other_or_an_empty_one(tmp_path):
    data = load("fmow", root=fmow(tmp_path))
    wrong = torch.tensor([0, 1, 0, 1])  # Kenya, Kenya, the USA, and no known country
    assert data.scoring.metrics((data.test.labels + wrong) % 3, data.test) == {
        "africa_accuracy": 0.5,
        "americas_accuracy": 1.0,
        "worst_region_accuracy": 0.5,
    }


def test_a_run_on_fmow_reports_its_worst_region(tmp_path):
    metrics = trained(load("fmow", root=fmow(tmp_path))).result["metrics"]
    regions = metrics["test_africa_accuracy"], metrics["test_americas_accuracy"]
    assert metrics["test_worst_region_accuracy"] == min(regions)
    assert metrics["id_test_worst_region_accuracy"] == metrics["id_test_africa_accuracy"]


@pytest.mark.parametrize(
    ("build", "file", "old", "new", "message"),
    [
        (iwildcam, "metadata.csv", "location_remapped", "place", "it lacks 'location_remapped'"),
        (iwildcam, "metadata.csv", ",id_val,", ",train,", "its splits are"),
        (iwildcam, "metadata.csv", ",10,", ",ten,", "'ten'"),
        (fmow, "rgb_metadata.csv", "2002-01-01T10:00:00Z", "noon", "noon"),
        (fmow, "rgb_metadata.csv", "2002-01-01T10:00:00Z", "", ""),
        (fmow, "country_code_mapping.csv", "alpha-3", "code", "it lacks 'alpha-3'"),
    ],
)
def test_damaged_metadata_is_named(build, file, old, new, message, tmp_path):
    path = build(tmp_path) / file
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=f"{file} is not as expected: .*{message}"):
        load(build.__name__, root=tmp_path)


def test_missing_images_are_said_once(tmp_path):
    (iwildcam(tmp_path) / "train").rename(tmp_path / "images")
    with pytest.raises(InputError, match=r"There is no folder .*train\."):
        load("iwildcam", root=tmp_path)
