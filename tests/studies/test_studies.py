"""The shipped studies: their records, their tuning, and the figures."""

import json
import random

import pytest
from helpers import ROOT
from study_helpers import made_up

from evil_lib.cli import main
from evil_lib.runs.config import Config, check_option_names
from evil_lib.runs.spec import RunSpec
from evil_lib.studies import catalogue, papers, regimes, settings
from evil_lib.studies.claims import CLAIMS
from evil_lib.studies.counterparts import further_studies
from evil_lib.studies.figures import shipped
from evil_lib.studies.published import published, published_gain
from evil_lib.studies.records import Records, distinct
from evil_lib.studies.tuning import Search

STRONG = "digit 1.0, 0.9"
TINY = settings.Setting(
    "full-colored-mnist",
    {"digits": "sample", "samples": 30, "test_on": "validation"},
    {"steps": 20, "width": 2, "batch_size": 4},
)


def test_tuning_takes_the_best_mean_among_finished_candidates(tmp_path):
    search = Search(STRONG, "erm", [{"lr": 1}, {"lr": 2}, {"lr": 3}], seeds=(0, 1))
    values = ({"test_accuracy": value} for value in (0.9, 0.1, 0.6, 0.6, 0.99))
    records = made_up(tmp_path, zip(search.runs(), values, strict=False))
    assert (search.scores(records), search.best(records)) == ([0.5, 0.6, None], {"lr": 2})


def test_the_published_figures_give_the_gains_that_the_papers_state():
    gains = [
        published_gain("EVIL Table 1", "Average", *pair)
        for pair in (("evil", "erm"), ("evil+dro", "dro"), ("evil+sam", "sam"))
    ]
    assert gains == [2.4, 1.9, 1.9]
    assert published_gain("SFP Table 1", "Full-colored-mnist", "unbiased", "sfp+rex") == 0.62
    assert published("EVIL Table 2, 60%").loc["evil"][:-1].equals(published("EVIL Table 1").loc["evil"][:-1])


def test_every_planned_run_has_valid_options():
    records, whole = Records(), [study for name, study in catalogue.STUDIES.items() if name not in CLAIMS]
    planned = distinct(run for study in whole for stage in study(records) for run in stage)
    for run in (run for run in planned if run.options["seed"] in (0, 100)):
        options = {**settings.find_setting(run.dataset).options, **run.options}
        options.pop("spectrum", None)
        check_option_names(run.method, options)
        assert Config.resolve(run.method, options).method == run.method


@pytest.mark.parametrize("study", sorted(catalogue.STUDIES.keys() - {"paper"}))
def test_every_run_of_a_study_is_shipped(study):
    """But for the one that needs a GPU, as the docs say."""
    records = Records()
    assert not [run for stage in catalogue.STUDIES[study](records) for run in stage if not records.get(run)]


def test_the_docs_give_the_number_and_the_hours_of_the_claims_runs():
    records = Records()
    runs = distinct(run for stage in catalogue.STUDIES["claims"](records) for run in stage)
    runs = [run for run in runs if settings.find_setting(run.dataset).scale == settings.SMALL]
    hours = sum(records.get(run)["seconds"] for run in runs) / 3600
    assert f"all {len(runs):,} runs, in about {hours:.0f} hours" in (ROOT / "docs/claims.md").read_text(
        encoding="utf-8"
    )


def test_claims_lists_all_24_and_says_what_the_unrun_need(capsys):
    assert main(["claims", "--json"]) == 0
    claims = {claim["id"]: claim for claim in json.loads(capsys.readouterr().out)}
    assert list(claims) == [f"E{n}" for n in range(1, 18)] + [f"S{n}" for n in range(1, 8)]
    assert [claims[name]["verdict"] for name in ("E1", "E2", "E3", "E7")] == [
        "holds",
        "holds",
        "does not hold",
        "mixed",
    ]
    for claim in claims.values():
        lacking = not claim["cases"] or any(case["verdict"] == "not run" for case in claim["cases"])
        assert ("evil " in claim["needs"]) == lacking
        assert bool(claim["scale"]) == (claim["verdict"] != "not run")


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        ("claims E99", None, "Unknown claim 'E99'"),
        ("study rebalnce --out .", None, "Did you mean 'rebalance'"),
        ("study E9 --only rotate --out .", None, "Did you mean 'rotated'"),
        ("figures --records .", None, "holds no records"),
        ("claims --records .", '{"format": 1}', "Line 1 of"),
        (
            "claims --records .",
            '{"format": 2, "setting": "", "options": {}, "config": {"method": ""}}',
            "Upgrade",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, capsys, command, line, message):
    monkeypatch.chdir(tmp_path)
    if line:
        (tmp_path / "mine.jsonl").write_text(line, encoding="utf-8")
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


def test_a_study_records_its_runs_once_and_such_records_settle_every_claim(tmp_path, monkeypatch, capsys):
    probing = {"probes": ["losses", "sharpness", "gradient-variance"], "log_every": 1, "probe_samples": 60}
    runs = [
        RunSpec("tiny", "evil+rebalance", {"seed": 0, "spectrum": True, "warmup": 0, **probing}),
        RunSpec("absent", "erm", {"seed": 0}),
    ]
    monkeypatch.setitem(settings.SETTINGS, "tiny", TINY)
    monkeypatch.setitem(settings.SETTINGS, "absent", settings.Setting(str(tmp_path / "nothing"), {}))
    monkeypatch.setitem(catalogue.STUDIES, "tiny", lambda _: iter([runs]))
    for left in (2, 1):
        assert main(["study", "tiny", "--out", str(tmp_path)]) == 1
        printed = capsys.readouterr().out
        assert f"{left} of 2 runs to go" in printed
        assert "absent is left out" in printed
    (real,) = map(json.loads, (tmp_path / "tiny.jsonl").read_text(encoding="utf-8").splitlines())
    assert 0 <= real["precision"] <= 1
    assert real["spectrum"]["kept"]["top"][0] <= real["spectrum"]["all"]["top"][0]

    # With that record's analyses, and accuracies in which EVIL gains ten points and nothing else matters.
    noise, real = random.Random(0), real | {"balanced_validation_accuracy": 0.5}
    records = made_up(
        tmp_path / "all",
        [
            (run, real | {"test_accuracy": 0.5 + 0.1 * run.method.startswith("evil") + noise.gauss(0, 1e-4)})
            for stage in catalogue.STUDIES["claims"](Records(tmp_path))
            for run in stage
        ],
    )
    trained = [name for name in CLAIMS if name != "E17" and CLAIMS[name].needs(records)]
    verdicts = {name: CLAIMS[name].weigh(records)["verdict"] for name in trained}
    assert "not run" not in verdicts.values()
    assert [verdicts[name] for name in ("E5", "E14", "E15", "E9", "E10")] == ["holds"] * 3 + [
        "mixed",
        "does not hold",
    ]
    for drawing in (each for each in shipped(records).values() if each.study in CLAIMS):
        table, _ = drawing.table()
        assert list(table.method.unique()) == list(drawing.table.args[0])
        assert drawing.plot(table).axes[0].has_data()


def test_planning_a_study_does_not_compute_the_claims_that_need_no_runs():
    computed = [claim for claim in CLAIMS.values() if claim.scale]
    assert [claim.id for claim in computed] == ["E1", "E2", "E3", "E7", "S1", "S2", "S3"]
    for claim in computed:
        assert claim._replace(cases=lambda _: pytest.fail("computed")).needs(Records()) == []


def test_a_claim_that_was_not_run_lists_only_what_it_needs(capsys):
    assert main(["claims", "E17"]) == 0
    _, needs = capsys.readouterr().out.splitlines()
    assert "plans/evil_table6.yaml" in needs


def test_a_study_can_be_taken_one_benchmark_at_a_time(tmp_path, capsys):
    assert main(["study", "E9", "--only", "colored", "--dry-run", "--out", str(tmp_path)]) == 0
    counts = [line.split()[3] for line in capsys.readouterr().out.splitlines()]
    assert counts == ["4", "12", "32"]  # ERM's rates; those, EVIL's and RigL's; six methods and the plateau


def test_a_win_on_the_map_needs_both_seeds_and_then_fresh_ones(tmp_path):
    def measured(runs, *accuracies):
        return [(run, {"test_accuracy": value}) for run, value in zip(runs, accuracies, strict=True)]

    nothing, regime = Records(tmp_path), "rotated, global mean"
    screened = {"erm": (0.5, 0.6), "evil": (0.51, 0.63), "sfp": (0.52, 0.62), "sfp-released": (0.9, 0.6)}
    measures = [
        pair
        for method, values in screened.items()
        for pair in measured(regimes.screened(regime, method, nothing), *values)
    ]
    records = made_up(tmp_path, measures)
    assert regimes.wins(records) == [(regime, "evil"), (regime, "sfp")]
    fresh = {"erm": [0.5] * 5, "evil": [0.52, 0.53, 0.52, 0.53, 0.52], "sfp": [0.6, 0.4, 0.6, 0.4, 0.6]}
    for method, values in fresh.items():
        runs = regimes.confirming(regime, method, records)
        assert not {run.options["seed"] for run in runs} & {*regimes.SCREENING_SEEDS}
        measures += measured(runs, *values)
    table = regimes.confirmed_gains(made_up(tmp_path, measures))
    assert table.groupby("method").confirmed.all().to_dict() == {
        "evil": True,
        "sfp": False,
        "sfp-released": False,
    }
    assert table.gain[table.method == "evil"].tolist() == pytest.approx([1, 3])
    unchanged, _ = regimes.controls(regime, "evil", records)
    measures += measured(unchanged, 0.51, 0.51, 0.51, 0.51, 0.51)
    confirmations, controls = further_studies(made_up(tmp_path, measures))
    assert confirmations.count("**+2.4 [") == 1
    assert "| `magnitude-mask` | 51.0 ± 0.0 | +1.0 [+1.0, +1.0] | +1.4 [" in controls
    assert "`gated`" not in controls


def test_a_wins_controls_have_its_options_less_those_of_what_they_lack(tmp_path):
    def options_of(method):
        found = regimes.controls("full-colored digits, SGD", method, Records(tmp_path))
        return {runs[0].method: runs[0].options for runs in found}

    shared = {"lr": 0.03, "seed": 0}
    assert options_of("sfp") == {
        "gated": shared,
        "sfp-no-penalty": shared,
        "sfp-all-samples": shared | {"eta": 0.005},
    }
    assert all(options_of(method) for method in regimes.METHODS)


def test_a_method_is_tuned_at_erms_best_rate_and_a_combination_takes_its_parts_best(tmp_path):
    def scored(part, records, best):
        runs = papers.search("colored", part, records).runs()
        return [(run, {"balanced_validation_accuracy": at == best}) for at, run in enumerate(runs)]

    measures = scored("erm", Records(tmp_path), 2)
    records = made_up(tmp_path, measures)
    records = made_up(tmp_path, measures + scored("evil", records, 1) + scored("rex", records, 3))
    assert papers.best_options("colored", "evil-random-recall+rex", records) == {
        "lr": 0.006,
        "alpha": 0.05,
        "rex_weight": 100,
    }
    assert {len(values) for _, values in papers.GRID.values()} == {4}


def test_the_records_are_small_and_name_their_origin():
    paths = list((ROOT / "results").glob("*.jsonl"))
    assert sum(path.stat().st_size for path in paths) < 10**7
    for record in (
        json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()
    ):
        assert record["provenance"].keys() >= {"version", "source", "torch"}
        assert "commit" in record or record["setting"].startswith(("digit", "background"))


def test_the_committed_figures_are_those_of_the_records(tmp_path, capsys):
    assert main(["figures", "--out", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        path.name for path in (ROOT / "figures").iterdir()
    )
    for name in ("tables.md", "methods_comparison.csv", "rebalance_strong_bias.csv", "evil_fig3a_recall.csv"):
        assert (tmp_path / name).read_bytes() == (ROOT / "figures" / name).read_bytes(), "run: evil figures"
