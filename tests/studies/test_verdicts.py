"""The rule that turns records into verdicts."""

import json

import pytest
from study_helpers import made_up

from evil_lib.cli import main
from evil_lib.studies import full_scale, pacs, settings
from evil_lib.studies.claims import CLAIMS, listing
from evil_lib.studies.claims.cases import Contrast, plateau_runs
from evil_lib.studies.claims.wording import judge, overall, worded
from evil_lib.studies.records import Records, over_seeds
from evil_lib.tables.comparison import Effect

STRONG = "digit 1.0, 0.9"
SMALLER, NOT_SEEN = "same direction, smaller", "not seen at this scale"


@pytest.mark.parametrize(
    ("low", "high", "papers_scale", "verdict"),
    [
        (0.5, 3, False, "holds"),
        (3, 4, True, "holds"),
        (-1, 3, True, "inconclusive"),
        (-1, 1, False, NOT_SEEN),
        (-1, 1, True, "does not hold"),
        (0.5, 1, False, SMALLER),
        (0.5, 1, True, SMALLER),
    ],
)
def test_a_case_is_judged_against_zero_and_the_published_effect(low, high, papers_scale, verdict):
    found = judge(Effect((low + high) / 2, low, high, 5), 2, papers_scale)
    assert worded(found) == {"finding": verdict, "verdict": verdict}


def test_a_claims_verdict_from_its_cases():
    h, f, i, n = "holds", "does not hold", "inconclusive", "not run"
    cases = [[h, h, i], [f, i], [h, f, i, i, i], [h, i, i], [f, n, n], [i, n, n], [n], []]
    assert list(map(overall, cases)) == [h, f, "mixed", i, f, i, n, n]
    finer = [[h, h, SMALLER], [h, SMALLER], [SMALLER, NOT_SEEN], [NOT_SEEN, i], [NOT_SEEN, f]]
    assert list(map(overall, finer)) == [h, SMALLER, "mixed", NOT_SEEN, f]


@pytest.mark.parametrize(("longer", "verdict"), [(0.904, "holds"), (0.91, "inconclusive")])
def test_a_contrast_is_paired_with_the_best_rival_and_needs_a_plateau(tmp_path, longer, verdict):
    ours, weak, strong = (over_seeds(STRONG, method, range(3)) for method in ("evil", "irm", "erm"))
    accuracies = [0.53, 0.74, 0.95, 0.1, 0.1, 0.99, 0.5, 0.7, 0.9]
    measures = [
        (run, {"test_accuracy": value}) for run, value in zip(ours + weak + strong, accuracies, strict=True)
    ]
    case = Contrast("Better", ours, [weak, strong], published=2)
    assert case.weigh(made_up(tmp_path, measures))["verdict"] == "not run"
    measures += zip(
        plateau_runs(ours[0]), ({"validation_accuracy": each} for each in (0.9, longer)), strict=True
    )
    found = case.weigh(made_up(tmp_path, measures))
    assert (found["mean"], found["low"], found["seeds"]) == pytest.approx(
        (4, 4 - 4.3027 / 3**0.5, 3), abs=1e-3
    )
    assert found["verdict"] == verdict


def test_a_case_is_judged_at_the_largest_scale_that_has_a_seed_of_every_fold(tmp_path):
    def pacs_cases(runs):
        gains = {"art_painting": 0.02, "cartoon": 0.03, "photo": 0.03, "sketch": 0.04}
        config = {"network": "resnet50.tv_in1k", "steps": 5000}
        measures = [
            (
                run,
                {
                    "config": config,
                    "test_accuracy": 0.8 + gains[run.dataset.split()[-1]] * (run.method == "evil"),
                },
            )
            for run in runs
        ]
        claim = CLAIMS["E5"].weigh(made_up(tmp_path, measures))
        cases = [case for case in claim["cases"] if case["case"].startswith("EVIL with erm, on PACS")]
        return claim, {case["setting"]: case for case in cases}

    runs = full_scale.in_pairs(settings.PACS_50, ["erm", "evil"])
    assert list(pacs_cases(runs[:7])[1]) == ["PACS"]
    claim, cases = pacs_cases(runs[:11])
    assert cases["PACS"]["aside"] == "a larger scale has been run"
    largest = cases[settings.PACS_50]
    assert (largest["mean"], largest["seeds"], largest["aside"]) == (pytest.approx(3), 4, "")
    assert (claim["finding"], claim["scale"]) == ("holds", "resnet50, 5,000 steps: PACS")


def test_controls_that_the_paper_does_not_claim_to_beat_are_shown_apart():
    claim = CLAIMS["E9"].weigh(Records())
    counted = [case for case in claim["cases"] if not case["aside"]]
    assert all("rigl" in case["case"] or "class-labels" in case["case"] for case in counted)
    assert claim["finding"] == overall(case["finding"] for case in counted)
    counts, apart = listing.cases(claim).split(
        "Not counted: a control that the paper does not claim to beat."
    )
    assert "magnitude-mask" in apart and "magnitude-mask" not in counts


def test_programs_read_the_verdict_that_people_do(capsys):
    assert main(["claims", "E10", "S6", "--json"]) == 0
    claims = json.loads(capsys.readouterr().out)
    assert claims[0]["verdict"] == NOT_SEEN
    assert all(each["verdict"] == each["finding"] for claim in claims for each in (claim, *claim["cases"]))


def test_pacs_compares_only_the_methods_and_seeds_that_have_every_fold(tmp_path):
    empty = Records(tmp_path)
    runs = [
        *pacs.runs("erm", empty)[:8],
        *pacs.runs("evil", empty)[:7],
        *pacs.runs("magnitude-mask", empty)[:3],
    ]
    compared = pacs.compared(made_up(tmp_path, [(run, {"validation_accuracy": 0.0}) for run in runs]))
    assert compared == {"erm": runs[:4], "evil": runs[8:12]}
    assert pacs.compared(empty) == {}


def test_a_lengthened_run_of_pacs_is_the_best_trial_with_only_its_steps_changed():
    records = Records()
    for name in pacs.LENGTHS:
        usual, longer = (records.of(pacs.lengthened(name, times, records))[0] for times in (1, 4))
        assert longer["config"] == usual["config"] | {"steps": 4 * usual["config"]["steps"]}
        assert usual["validation_accuracy"] == max(pacs.searches(name, records)[0].scores(records))


def test_a_notebook_names_a_reversed_effect_and_folds_the_cases_that_do_not_count():
    shown, *folded = listing.cases(CLAIMS["E9"].weigh(Records())).split("<details>")
    assert "magnitude-mask" not in shown
    digits, photos = (line for line in "".join(folded).splitlines() if "the opposite of the claim" in line)
    assert "At α = 0.2, against magnitude-mask" in digits
    assert "Against magnitude-mask, on PACS" in photos
