"""What the studies' tables say of their records: the images, the options, and one version of the code."""

import pytest
from study_helpers import made_up

from evil_lib.studies import pacs
from evil_lib.studies.pages import TABLES
from evil_lib.studies.records import Records, over_folds, over_seeds
from evil_lib.studies.tables import spread, with_counts
from evil_lib.version import source_hash


@pytest.fixture(scope="module")
def shipped():
    return Records()


def by(source, accuracy):
    return {"provenance": {"source": source}, "test_accuracy": accuracy}


def test_every_shipped_run_counts_and_has_a_count_that_fits_its_accuracy(shipped):
    assert len(shipped._by_key) == len(shipped._all)
    for record in shipped._all:
        for split in (name for name in ("validation", "test") if f"{name}_accuracy" in record):
            right = record[f"{split}_accuracy"] * record[f"{split}_images"]
            assert right == pytest.approx(round(right), abs=1e-3)


def test_every_table_of_accuracies_counts_their_images(shipped):
    without = {name for name, table in TABLES.items() if "Counts of images" not in table(shipped)}
    assert without <= {"claims", "pacs-resnet50", "papers-scale"}  # the last two await runs
    assert "83 in the test (±10.1, uneven classes)" in TABLES["rebalance-photographs"](shipped)


def test_a_record_without_a_count_says_so(tmp_path):
    runs = over_seeds("rotated", "erm", range(2))
    records = made_up(tmp_path, [(run, {"test_accuracy": 0.5}) for run in runs])
    assert "unrecorded" in with_counts(["Test"], ([spread(records, each)] for each in [runs]), records)


def test_the_headline_is_for_the_defaults_and_a_tuned_row_says_so(shipped):
    rows = [line.split(" | ") for line in TABLES["own-ground"](shipped).splitlines()[2:5]]
    assert [(row[1], row[2], row[-1][:4]) for row in rows] == [
        ("EVIL", "defaults", "-0.9"),
        ("EVIL", "tuned: `alpha=0.02`", "-0.3"),
        ("SFP", "defaults", "-0.1"),
    ]


def test_seeds_of_earlier_code_are_trained_again_and_not_averaged(tmp_path):
    runs, others = (over_seeds("rotated", method, range(3)) for method in ("erm", "evil"))
    (tuning,) = over_seeds("rotated", "erm", [100])
    earlier = [(run, by("earlier", 0.1)) for run in (*runs[:2], *others, tuning)]
    records = made_up(tmp_path, [*earlier, (runs[2], by(source_hash(), 0.9))])
    assert (records.percent(runs), records.lacks([*runs, *others, tuning])) == (90, runs[:2])
    for run in runs[:2]:
        records.add("again", records.get(runs[2]) | {"options": run.options})
    assert not records.lacks(runs) and Records(tmp_path).percent(runs) == pytest.approx(90)
    assert len((tmp_path / "made-up.jsonl").read_bytes().splitlines()) == 7


def test_nor_are_the_folds_of_two_versions_averaged(tmp_path):
    first, *rest = over_folds(pacs.PACS_18, "erm", [0])
    records = made_up(tmp_path, [(first, by("one", 0.1)), *((run, by("two", 0.5)) for run in rest)])
    assert (records.percent([first, *rest]), records.lacks([first, *rest])) == (50, [first])
