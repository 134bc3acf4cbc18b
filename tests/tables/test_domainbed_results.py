"""DomainBed's results.jsonl in a report."""

import json
import math

import pytest

from evil_lib import InputError, compare, render


def domainbed_run(folder, algorithm, draw, checkpoints, test_envs=(1,), **more):
    """Each checkpoint is the training domains' validation accuracy, and the test domain's in and out."""
    arguments = {
        "algorithm": algorithm,
        "dataset": "PACS",
        "test_envs": test_envs,
        "trial_seed": 0,
        "hparams_seed": draw,
    }
    folder.mkdir(exist_ok=True)
    records = [
        {
            "args": arguments | more,
            "step": step,
            "env0_out_acc": held and held - 0.1,
            "env2_out_acc": held and held + 0.1,
        }
        | {"env1_in_acc": inside, "env1_out_acc": outside}
        for step, (held, inside, outside) in enumerate(checkpoints)
    ]
    with (folder / "results.jsonl").open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return folder / "results.jsonl"


def test_domainbeds_results_by_its_own_rules(tmp_path):
    domainbed_run(tmp_path / "a", "ERM", 0, [(0.8, 0.11, 0.9), (0.5, 0.12, 0.3)])
    domainbed_run(tmp_path / "b", "ERM", 1, [(0.2, 0.13, 0.1), (0.6, 0.14, 0.2)])
    domainbed_run(tmp_path / "c", "ERM", 2, [(0.9, 0.99, 0.9)], test_envs=(1, 2))
    path = domainbed_run(tmp_path / "d", "VREx", 0, [(0.5, 0.2, 0.2)])
    domainbed_run(tmp_path / "e", "Fishr", 0, [(0.5, 0.3, 0.2)])
    chosen = [compare(tmp_path, selection=rule).test_accuracy["erm"] for rule in (None, "last", "oracle")]
    assert chosen == [0.11, 0.14, 0.12]
    assert list(compare(tmp_path).index) == ["erm", "Fishr", "rex"]
    assert "oracle" in render(compare(path, selection="oracle"))
    path.write_text(path.read_text(encoding="utf-8") + '{"args": {"alg', encoding="utf-8")
    assert "cut short" in render(compare(tmp_path))
    path.write_text(path.read_text(encoding="utf-8") + "\n", encoding="utf-8")
    with pytest.raises(InputError, match="line 2, is not JSON"):
        compare(tmp_path)
    path.write_text('{"loss": 1}\n', encoding="utf-8")
    with pytest.raises(InputError, match="not in DomainBed's format"):
        compare(tmp_path)


def test_domainbeds_runs_by_hand_are_told_apart(tmp_path):
    for seed in range(2):
        domainbed_run(tmp_path / f"{seed}", "ERM", 0, [(0.5, seed / 10, 0)], seed=seed)
    domainbed_run(tmp_path / "half", "ERM", 0, [(0.9, 0.9, 0)], holdout_fraction=0.5)
    domainbed_run(tmp_path / "longer", "IRM", 0, [(0.9, 0.9, 0)] * 2, hparams='{"resnet18": true}')
    table = compare(tmp_path)
    assert sorted(table.seeds) == [1, 1, 2]
    assert "the methods differ in: resnet18, steps" in render(table)
    assert "may have been cut short" in render(table)


def seeds_of(table):
    return [row.dropna().to_dict() for _, row in table.filter(like="seed ").iterrows()]


@pytest.mark.parametrize("seeds", [(2021, 2022, 2023), (0, 42, 1234), (20240101, 20240102, 7), (2021,)])
@pytest.mark.parametrize("varied", [["seed"], ["trial_seed"], ["seed", "trial_seed"]])
def test_seeds_that_were_set_by_hand_are_kept_and_paired(tmp_path, seeds, varied):
    for number, seed in enumerate(seeds):
        domainbed_run(
            tmp_path / f"erm{seed}", "ERM", 0, [(0.5, number / 10, 0)], **dict.fromkeys(varied, seed)
        )
    domainbed_run(tmp_path / "irm", "IRM", 0, [(0.5, 0.05, 0)], **dict.fromkeys(varied, seeds[0]))
    table = compare(tmp_path)
    assert seeds_of(table)[0] == {f"seed {seed}": number / 10 for number, seed in enumerate(seeds)}
    assert table.difference["irm"] == 0.05


def test_a_sweeps_hashed_seeds_are_not_seeds(tmp_path):
    for number, (trial_seed, draw) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        checkpoints = [(0.5 + draw / 10, number / 10, 0)]
        domainbed_run(
            tmp_path / str(number), "ERM", draw, checkpoints, trial_seed=trial_seed, seed=7**9 + number
        )
    domainbed_run(tmp_path / "by hand", "IRM", 0, [(0.5, 0.4, 0)], seed=0)
    assert seeds_of(compare(tmp_path)) == [{"seed 0": 0.1, "seed 1": 0.3}, {"seed 0": 0.4}]


def test_no_run_is_lost_when_both_seeds_are_varied_by_hand(tmp_path):
    for number, (trial_seed, seed) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        domainbed_run(
            tmp_path / str(number), "ERM", 0, [(0.5, number / 10, 0)], trial_seed=trial_seed, seed=seed
        )
    assert seeds_of(compare(tmp_path)) == [{"seed 0": 0.0, "seed 1": 0.1}, {"seed 0": 0.2, "seed 1": 0.3}]


@pytest.mark.parametrize(("rule", "expected"), [("validation", 0.3), ("last", 0.4), ("oracle", 0.4)])
def test_the_latest_whole_rerun_in_a_file_counts(tmp_path, rule, expected):
    for attempt in ([(0.9, 0.1, 0), (0.8, 0.2, 0)], [(0.6, 0.3, 0), (0.5, 0.4, 0)], [(0.99, 0.5, 0)]):
        domainbed_run(tmp_path, "ERM", 0, attempt)
    table = compare(tmp_path, selection=rule)
    assert table.test_accuracy.tolist() == [expected]
    assert "holds a rerun" in render(table)


@pytest.mark.parametrize("lost", [math.nan, None, math.inf])
def test_what_is_no_number_is_never_selected(tmp_path, lost):
    domainbed_run(tmp_path / "a", "ERM", 0, [(lost, 0.9, 0.9), (lost, 0.9, lost)])
    domainbed_run(tmp_path / "b", "ERM", 1, [(lost, 0.8, 0.8), (0.5, 0.2, 0.1)])
    domainbed_run(tmp_path / "c", "ERM", 2, [(0.1, 0.7, 0.7), (0.9, lost, 0.9)])
    for rule in ("validation", "last", "oracle"):
        table = compare(tmp_path, selection=rule)
        assert table.test_accuracy.tolist() == [0.2]
        assert render(table).count("is left out: its accuracy is NaN or null") == 2
    with pytest.raises(InputError, match=r"no finished run.*NaN or null"):
        compare(tmp_path / "a")


@pytest.mark.parametrize("name", ["test_envs", "trial_seed", "hparams_seed"])
def test_a_null_argument_gets_a_message(tmp_path, name):
    domainbed_run(tmp_path, "ERM", 0, [(0.5, 0.5, 0.5)], **{name: None})
    with pytest.raises(InputError, match="not in DomainBed's format"):
        compare(tmp_path)
