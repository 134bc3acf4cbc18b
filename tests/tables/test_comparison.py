import csv
import io
import json

import pandas as pd
import pytest
from helpers import TINY, image_folder, tiny_run
from scipy.stats import ttest_rel

import evil_lib
from evil_lib import InputError, compare, render
from evil_lib.cli import main


@pytest.fixture(scope="module")
def template(coloured):
    return json.dumps(tiny_run(coloured, "evil", steps=2).result)


@pytest.fixture
def store(tmp_path, template):
    def write(method, seed, test, validation=0.5, searched=(), **config):
        result = json.loads(template) | {"test_accuracy": test, "validation_accuracy": validation}
        result["config"] |= {"method": method, "seed": seed, **config}
        result["searched"] = searched
        result["data"]["options"].append("test_domain")
        result["config"].setdefault("test_domain", None)
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
        return folder

    return write


def test_seeds_means_and_the_paired_interval(store, tmp_path):
    base, other = [0.5, 0.6, 0.7], [0.53, 0.61, 0.75]
    for seed in (2, 0, 1):
        store("coral", seed, other[seed])
        store("erm", seed, base[seed])
    store("coral", 10, 0.9)
    table = compare(tmp_path)
    assert list(table.index) == ["erm", "coral"]
    row = table.loc["coral"]
    assert row[-4:].to_dict() == {"seed 0": 0.53, "seed 1": 0.61, "seed 2": 0.75, "seed 10": 0.9}
    assert (row.test_accuracy, row.difference) == pytest.approx((0.6975, 0.03))
    assert (row.difference_low, row.difference_high) == pytest.approx(
        ttest_rel(other, base).confidence_interval()
    )
    assert "| coral | last step | 0.40 | 50.0 [40.4, 59.6] of 100 |" in render(table)
    assert "| +3.0 [-2.0, +8.0] | 53.0 61.0 75.0 90.0 |" in render(table)
    assert "Seeds differ" in render(table, "latex")
    assert pd.read_csv(io.StringIO(render(table, "csv"))).difference_low[1] == pytest.approx(
        row.difference_low
    )
    assert compare(tmp_path, baseline="CORAL").difference["erm"] == pytest.approx(-0.03)


def test_unlike_runs_are_never_pooled(store, tmp_path):
    for steps in (10, 20):
        store("erm", 0, steps / 100, steps=steps)
        for sparsity in (0.2, 0.8):
            store("evil", 0, steps / 100 + sparsity / 10, steps=steps, sparsity=sparsity, lr=0.5)
    store("evil", 0, 0.99, steps=10, sparsity=0.2, lr=0.5, selection="oracle")
    table = compare(tmp_path)
    rows = table.loc["full-colored-mnist (selection=last, steps=20)"]
    assert rows.difference.to_dict() == pytest.approx(
        {"erm": 0, "evil (sparsity=0.2)": 0.02, "evil (sparsity=0.8)": 0.08}
    )
    assert (len(table), table.seeds.max()) == (7, 1)
    assert "the methods differ in: lr" in render(table)
    assert len(compare(tmp_path, selection="oracle")) == 1


def test_each_seed_takes_its_best_trial_by_validation(store, tmp_path):
    for seed, best in enumerate((0, 2)):
        for trial in range(3):
            searched = ["lr", "alpha"]
            store(
                "evil",
                seed,
                0.9 - trial / 10,
                0.5 + (trial == best) / 10,
                searched,
                trial=trial,
                lr=trial + 1,
            )
    store("erm", 0, 0.5)
    table = compare(tmp_path)
    assert table.loc["evil", ["trials", "seed 0", "seed 1"]].tolist() == pytest.approx([3, 0.9, 0.7])
    assert "same number of trials" in render(table)


def test_a_set_value_is_no_trial_of_a_search(coloured, tmp_path):
    small = {key: value for key, value in TINY.items() if key != "lr"} | {"steps": 1}
    for number, options in enumerate(
        [{"rex_weight": 0.1}, {"trial": 1}, {"rex_weight": 3}, {"rex_weight": 1000}]
    ):
        evil_lib.train(coloured, "rex", out=tmp_path / str(number), **small, **options)
    trials = compare(tmp_path).trials.to_dict()
    assert trials == {"rex (rex_weight=searched)": 2, "rex (rex_weight=3.0)": 1, "rex (rex_weight=1000.0)": 1}


def test_compare_stores_runs_that_report_reads_again(coloured, tmp_path, capsys):
    options = {key: value for key, value in TINY.items() if key != "lr"}
    table = compare(coloured, ["erm", "rex"], 2, trials=2, out=tmp_path, selection="validation", **options)
    assert len(list(tmp_path.glob("*/result.json"))) == 8
    assert set(table.selection) == {"training-domain validation"}
    pd.testing.assert_frame_equal(compare(tmp_path), table)
    for kind in ("markdown", "latex", "csv"):
        assert main(["report", str(tmp_path), "--format", kind]) == 0
        assert capsys.readouterr().out == render(table, kind)
    next(tmp_path.glob("rex*/result.json")).unlink()
    assert "Unfinished runs, which are left out: 1" in render(compare(tmp_path))


def test_each_domain_is_left_out_in_turn_and_averaged(tmp_path):
    options = {"network": "small-cnn", "image_size": 16, **TINY, "steps": 2}
    table = evil_lib.compare(
        image_folder(tmp_path / "pets"), ["erm", "sam"], 1, test_domain="each", **options
    )
    scores = table.test_accuracy.xs("sam", level="method")
    assert list(scores.index) == [
        f"pets (test_domain={d})" for d in ("field", "home", "studio", "average of 3")
    ]
    assert scores.iloc[3] == pytest.approx(scores.iloc[:3].mean())


NAME = r"=a_b | <i>*$x$ & 5% #[1](u) \input{x} ~^"


def test_a_users_text_stays_text(store, tmp_path):
    store(NAME, 0, 0.5)
    table = compare(tmp_path)
    assert r"| =a_b \| \<i\>\*\$x\$ \& 5% #[1\](u) \\input{x} \~^ |" in render(table)
    assert r"\$x\$ \& 5\% \#{[}1{]}(u) \textbackslash{}input\{x\}" in render(table, "latex")
    assert list(csv.reader(io.StringIO(render(table, "csv"))))[1][:2] == [f"'{NAME}"] * 2


def test_mistakes_are_named(store, tmp_path):
    with pytest.raises(InputError, match="holds no finished run"):
        compare(tmp_path)
    folder = store("erm", 0, 0.5)
    with pytest.raises(InputError, match="Unknown baseline 'irm'"):
        compare(tmp_path, baseline="irm")
    with pytest.raises(InputError, match="Unknown format"):
        render(compare(tmp_path), "html")
    (folder / "result.json").write_text("{", encoding="utf-8")
    with pytest.raises(InputError, match=r"run0/result.json is damaged"):
        compare(tmp_path)


def test_a_methods_variants_are_in_the_order_of_their_values(store, tmp_path):
    for weight in (10.0, 0.5, 100.0, 2.0):
        store("rex", 0, 0.5, rex_weight=weight)
    store("erm", 0, 0.5)
    variants = [f"rex (rex_weight={weight})" for weight in (0.5, 2.0, 10.0, 100.0)]
    assert list(compare(tmp_path).index) == ["erm", *variants]


def test_an_interval_without_width_has_a_note(store, tmp_path):
    for seed, accuracy in enumerate((0.5, 0.7)):
        store("erm", seed, accuracy)
        store("rex", seed, accuracy + seed / 10)
    assert "no width" not in render(compare(tmp_path))
    for seed, accuracy in enumerate((0.6, 0.8)):
        store("dro", seed, accuracy)
    assert "no width" in render(compare(tmp_path))
