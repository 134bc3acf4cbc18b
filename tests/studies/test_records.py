"""Reading records: tuning, comparing and confirming, each with one version of the code."""

import pytest
from helpers import ROOT
from study_helpers import made_up, measured

from evil_lib.studies import larger, papers, rebalancing, variations
from evil_lib.studies.design import Arm, RateTimes, confirmation, each_value
from evil_lib.studies.figures import TABLES
from evil_lib.studies.records import Records
from evil_lib.studies.settings import COLORED, PACS_18, ROTATED, SCENES, STRONG
from evil_lib.version import source_hash


def contest(regime, method):
    return next(each for each in variations.CONTESTS if (each.regime.name, each.method) == (regime, method))


def test_tuning_takes_the_best_mean_among_finished_candidates(tmp_path):
    search = Arm(STRONG, "erm").search(each_value("lr", (1, 2, 3)), "test_accuracy", seeds=(0, 1))
    for arm, values in zip(search.arms, [(0.9, 0.1), (0.6, 0.6), (0.99,)], strict=True):
        records = measured(tmp_path, arm, *values)
    assert records.scores(search) == [0.5, 0.6, None]
    assert records.options(Arm(STRONG, "evil", [search, RateTimes(3)])) == {"lr": 6}
    assert records.options(Arm(STRONG, "evil", [search]).changed(lr=None)) == {}


def test_a_method_is_tuned_at_erms_best_rate_and_a_combination_takes_its_parts_best(tmp_path):
    for part, best in (("erm", 2), ("evil", 1), ("rex", 3)):
        records = measured(tmp_path, papers.search(COLORED, part).arms[best], 0.9, column=papers.BALANCED)
    options = records.options(papers.tuned(COLORED, "evil-random-recall+rex"))
    assert options == {"lr": 0.006, "alpha": 0.05, "rex_weight": 100}
    assert {len(values) for _, values in papers.GRID.values()} == {4}


@pytest.mark.parametrize(
    ("accuracies", "fresh_runs"), [((0.6, 0.61, 0.6), 4), ((0.6, 0.61), 0), ((0.6, 0.4, 0.6), 0)]
)
def test_only_a_clear_win_with_all_its_runs_gets_fresh_seeds(tmp_path, accuracies, fresh_runs):
    erm, evil = (Arm(STRONG, method, seeds=range(3)) for method in ("erm", "evil"))
    measured(tmp_path, erm, 0.5, 0.5, 0.5)
    planned = measured(tmp_path, evil, *accuracies).plan([confirmation(evil, erm, (7, 8))])
    in_turns = [("erm", 7), ("evil", 7), ("erm", 8), ("evil", 8)]
    assert [(run.method, run.options["seed"]) for run in planned] == in_turns[:fresh_runs]


def test_a_win_on_the_map_needs_both_seeds_and_then_fresh_ones(tmp_path):
    evil, sfp, released = (contest("rotated, global mean", name) for name in ("evil", "sfp", "sfp-released"))
    measured(tmp_path, evil.screening.rival, 0.5, 0.6)
    measured(tmp_path, evil.screening.arm, 0.51, 0.63)
    measured(tmp_path, sfp.screening.arm, 0.52, 0.62)
    measured(tmp_path, released.screening.arm, 0.9, 0.6)
    assert not {*evil.test.arm.seeds} & {*evil.screening.arm.seeds}
    measured(tmp_path, evil.test.rival, *[0.5] * 5)
    measured(tmp_path, evil.test.arm, 0.52, 0.53, 0.52, 0.53, 0.52)
    measured(tmp_path, sfp.test.arm, 0.6, 0.4, 0.6, 0.4, 0.6)
    records = measured(tmp_path, evil.controls[0], *[0.51] * 5)
    first = [next(each.gains(records)) for each in (evil, sfp, released)]
    assert [(row["win"], row["confirmed"]) for row in first] == [(True, True), (True, False), (False, False)]
    assert [row["gain"] for row in evil.gains(records)] == pytest.approx([1, 3])
    assert TABLES["confirmations"](records).count("**+2.4 [") == 1
    controls = TABLES["win-controls"](records)
    assert "| `magnitude-mask` | 51.0 ± 0.0 | +1.0 [+1.0, +1.0] | +1.4 [" in controls
    assert "`gated`" not in controls


def test_a_wins_controls_have_its_options_less_those_of_what_they_lack(tmp_path):
    controls = contest("full-colored digits, SGD", "sfp").controls
    assert {arm.method: Records(tmp_path).options(arm) for arm in controls} == {
        "gated": {"lr": 0.03},
        "sfp-no-penalty": {"lr": 0.03},
        "sfp-all-samples": {"lr": 0.03, "eta": 0.005},
    }


def test_pacs_compares_only_the_methods_and_seeds_that_have_every_fold(tmp_path):
    assert larger.compared(Records(tmp_path)) == {}
    for name, runs in {"erm": 8, "evil": 7, "magnitude-mask": 3}.items():
        records = measured(tmp_path, larger.on_pacs(name), *[0.0] * runs, column="validation_accuracy")
    assert {name: arm.seeds for name, arm in larger.compared(records).items()} == {"erm": [0], "evil": [0]}


@pytest.mark.parametrize("method", ["erm", "evil"])
def test_a_lengthened_run_of_pacs_is_the_best_trial_with_only_its_steps_changed(shipped, method):
    usual, longer = (shipped.of(larger.lengthened(method, times))[0] for times in (1, 4))
    assert longer["config"] == usual["config"] | {"steps": 4 * usual["config"]["steps"]}
    assert usual["validation_accuracy"] == max(shipped.scores(larger.SEARCHES[method]))


def by(source):
    return {"provenance": {"source": source}, "validation_accuracy": 0.0}


def test_seeds_of_earlier_code_are_not_averaged_with_todays(tmp_path):
    erm, evil = (Arm(ROTATED, method, seeds=range(3)) for method in ("erm", "evil"))
    *earlier, last = Records(tmp_path).planned(erm)
    made_up(tmp_path, [(run, by("earlier")) for run in (*earlier, *Records(tmp_path).planned(evil))])
    records = made_up(tmp_path, [(last, by(source_hash()))])
    assert (len(records.of(erm)), records.lacks(erm, evil)) == (1, earlier)


@pytest.mark.parametrize("arm", [Arm(PACS_18, "erm"), larger.on_pacs("erm"), Arm(SCENES, "erm")])
def test_nor_are_the_folds_or_the_splits_of_two_versions(tmp_path, arm):
    first, *rest = Records(tmp_path).planned(arm)
    records = made_up(tmp_path, [(first, by("one")), *((run, by("two")) for run in rest)])
    assert [run.key for run in records.lacks(arm)] == [first.key]


def test_the_shipped_records_are_small_name_their_origin_and_have_counts_that_fit(shipped):
    paths = list((ROOT / "results").glob("*.jsonl"))
    assert sum(path.stat().st_size for path in paths) < 10**7
    records = [record for by_version in shipped._stored.values() for record in by_version.values()]
    assert len(records) == sum(len(path.read_bytes().splitlines()) for path in paths)
    for record in records:
        assert record["provenance"].keys() >= {"version", "source", "torch"}
        assert "commit" in record or record["setting"].startswith(("digit", "background"))
        for split in (name for name in ("validation", "test") if f"{name}_accuracy" in record):
            right = record[f"{split}_accuracy"] * record[f"{split}_images"]
            assert right == pytest.approx(round(right), abs=1e-3)


def test_a_table_says_when_a_count_is_missing_and_names_untested_classes(tmp_path):
    erm, sfp = (rebalancing.tuned(STRONG, method) for method in ("erm", "sfp"))
    counts = {"test": {"images": {"cat": 9, "dog": 0}, "right": {"cat": 9, "dog": 0}}}
    values = {"test_accuracy": 1.0, "test_images": 9, "by_class": counts}
    records = made_up(tmp_path, [(run, values) for run in Records(tmp_path).planned(erm)])
    assert "9 in the test (±29.9, none of 'dog')" in TABLES["headline"](records)
    assert "unrecorded" in TABLES["headline"](measured(tmp_path, sfp, 0.5))
