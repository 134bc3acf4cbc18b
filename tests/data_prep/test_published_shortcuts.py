"""The style task, and BAR."""

from collections import Counter

import pytest
from test_published import MINIATURE, PACS_DOMAINS, draw, draw_domains, load, samples

import data_prep
from data_prep import InputError
from data_prep.published.shortcuts import COMMIT, StyleBiasOptions, wanted

pytestmark = MINIATURE
SMALL = {"train_per_class": 20, "validation_per_class": 4, "test_per_class": 8, "bias": (0.8, 0.4, 0)}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    files, classes = [f"{number}.png" for number in range(7)], ("dog", "elephant", "giraffe", "horse")
    return draw_domains(tmp_path_factory.mktemp("pacs"), PACS_DOMAINS, classes, files)


def test_by_default_style_goes_with_the_class_95_times_in_100():
    for usual, sizes in {True: (665, 95, 200), False: (35, 5, 200)}.items():
        counts = wanted(StyleBiasOptions(), usual)
        totals = [
            sum(counts[key] for key in counts if key[0] == split) for split in ("train", "validation", "test")
        ]
        assert tuple(totals) == sizes


def test_labels_and_groups_are_those_of_the_files(pacs):
    data = load("style-bias", root=pacs, **SMALL)
    assert data.classes == ("dog or horse", "elephant or giraffe")
    paths = [path for split in data.splits.values() for path in samples(data, split)]
    assert len(set(paths)) == len(paths) == 64
    for split in data.splits.values():
        for (path, label), style in zip(samples(data, split).items(), split.attributes.tolist(), strict=True):
            assert path.split("/")[1] in label
            assert style == path.startswith(("cartoon", "sketch"))
    aligned = data.summary().query("split != 'validation'").set_index("domain").bias_aligned
    assert aligned.to_dict() == pytest.approx({"train-1": 0.9, "train-2": 0.7, "test": 0.5})
    assert set(
        Counter(zip(data.test.labels.tolist(), data.test.attributes.tolist(), strict=True)).values()
    ) == {4}


def test_the_test_follows_the_seed_and_not_the_training_bias(pacs):
    first, unbiased, other = (
        load("style-bias", root=pacs, **SMALL | change) for change in ({}, {"bias": "0,0"}, {"data_seed": 1})
    )
    assert samples(first, first.test) == samples(unbiased, unbiased.test) != samples(other, other.test)
    assert data_prep.load("style-bias", root=pacs, **first.options).fingerprint() == first.fingerprint()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lifelike": "dgo"}, "Did you mean 'dog'"),
        ({"drawn": "Dog"}, "classes of their own"),
        ({"drawn": ""}, "classes of their own"),
        ({"train_per_class": 100}, "needs 87 images of dog or horse as art or photo, and PACS has 28"),
        ({"test_domain": "photo"}, "Drop test_domain"),
    ],
)
def test_a_style_task_that_cannot_be_made_says_why(pacs, options, message):
    with pytest.raises(InputError, match=message):
        load("style-bias", root=pacs, **SMALL | options)


@pytest.mark.parametrize("inside", ["", f"BAR-{COMMIT}"])
def test_bar_has_its_actions_in_the_names_of_its_files(tmp_path, inside):
    train = [f"train/{action}_{number}.jpg" for action in ("diving", "pole vaulting") for number in range(5)]
    draw(tmp_path / inside, [*train, "test/pole vaulting_9.jpg", "test/tiled.png"])
    data = load("bar", root=tmp_path)
    assert samples(data, data.test) == {"test/pole vaulting_9.jpg": "pole vaulting"}
    assert sorted(samples(data, data.train) | samples(data, data.validation)) == train
    assert [entry.item for entry in data.findings.skipped] == ["test/tiled.png"]


def test_a_folder_that_is_not_bar_says_so(tmp_path):
    with pytest.raises(InputError, match="none of BAR's images"):
        load("bar", root=draw(tmp_path, ["train/cat_0.jpg", "test/cat_1.jpg"]))
