"""The paper's table, the winners of a search, and the marks for groups."""

import io
import json
import re
import shutil
import subprocess
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest
from scipy.stats import sem
from test_comparison import NAME, store, template  # noqa: F401 - fixtures
from test_reading import domainbed_run

from evil_lib import InputError, Run, compare, render, tables
from evil_lib.cli import SELECTIONS, main
from evil_lib.lessons import show_comparison
from evil_lib.tables.reading import Selection
from evil_lib.training.options import RunOptions

# ruff: noqa: F811


def amend(folder, groups=None, **fields):
    result = json.loads((folder / "result.json").read_text("utf-8")) | fields
    result["data"] |= {"groups": groups} if groups else {}
    (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
    return Run(None, result)


def without_counts(text):
    """test_counts.py checks the intervals and the counts of images."""
    return re.sub(r" \S*\[\S+, \S+\]}?|.*Test images.*\n", "", text)


def cells(text):
    lines = without_counts(text).splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ") and "---" not in line]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_table_has_means_and_standard_errors(store, tmp_path, seed, capsys):
    methods, domains = ["erm", "coral"], ["art", "photo", "sketch"]
    scores = np.random.default_rng(seed).random((2, 3, 2 + seed))
    for (method, domain, run_seed), score in np.ndenumerate(scores):
        store(methods[method], run_seed, score, test_domain=domains[domain])
    expected = [
        [method, *(f"{100 * each.mean():.1f} ± {100 * sem(each):.1f}" for each in [*rows, rows.mean(0)])]
        for method, rows in zip(methods, scores, strict=True)
    ]
    text = render(compare(tmp_path), layout="paper")
    assert cells(text) == [["Method", *domains, "Average"], *expected]
    assert f"\nSeeds: {2 + seed}. Selection: last step.\n" in text
    assert main(["report", str(tmp_path), "--layout", "paper", "--format", "latex"]) == 0
    latex = without_counts(capsys.readouterr().out)
    assert "{lcccc}" in latex and " & ".join(expected[1]).replace("±", r"$\pm$") in latex


def test_the_papers_table_shows_gaps_and_keeps_unlike_runs_apart(store, tmp_path):
    store("erm", 0, 0.5, test_domain="Method")
    assert cells(render(compare(tmp_path), layout="paper")) == [["Method", "Method"], ["erm", "50.0"]]
    store("erm", 0, 0.7, test_domain="b")
    store("coral", 0, 0.6, test_domain="b")
    store("erm", 0, 0.9, test_domain="b", selection="oracle")
    table = compare(tmp_path)
    assert cells(text := render(table, layout="paper")) == [
        ["Method", "Method", "b", "Average"],
        ["erm", "50.0", "70.0", "60.0"],
        ["coral", "not run", "60.0", "not run"],
        ["Method", "b"],
        ["erm", "90.0"],
    ]
    assert "\n\nfull-colored-mnist (selection=oracle)\n\n" in text
    assert cells(render(table.query("method == 'coral'"), layout="paper")) == [
        ["Method", "b"],
        ["coral", "60.0"],
    ]
    for wrong, message in [
        ((table, "csv"), "for markdown and latex"),
        ((table.iloc[:0], "latex"), "no rows"),
    ]:
        with pytest.raises(InputError, match=message):
            render(*wrong, layout="paper")
    with pytest.raises(InputError, match="as compare returned it"):
        render(table.droplevel("setting"), layout="paper")


def test_a_search_shows_the_values_that_won(store, tmp_path):
    store("erm", 0, 0.5)
    assert "winners" not in compare(tmp_path)
    for seed, trial in np.ndindex(2, 3):
        validation = 0.5 + 0.1 * (trial == 2 * seed)
        store("evil", seed, 0.9 - trial / 10, validation, ["lr"], trial=trial, lr=(trial + 1) / 300)
    table = compare(tmp_path)
    won = [["evil", "0", "trial 0 (lr=0.00333)"], ["evil", "1", "trial 2 (lr=0.01)"]]
    for layout in ("full", "paper"):
        assert cells(render(table, layout=layout))[-3:] == [
            ["Method", "Seed", "Best trial and its values"],
            *won,
        ]
    assert r"evil & 1 & trial 2 (lr=0.01) \\" in render(table, "latex")
    assert "seed 1: trial 2 (lr=0.01)" in pd.read_csv(io.StringIO(render(table, "csv"))).winners[1]


def test_so_does_a_search_of_domainbeds(tmp_path):
    for draw, rate in enumerate((5e-5, 2e-4)):
        path = domainbed_run(tmp_path / str(draw), "ERM", draw, [(0.5 + draw / 10, 0.5, 0.5)])
        line = json.loads(path.read_text("utf-8")) | {"hparams": {"lr": rate, "resnet18": False}}
        path.write_text(json.dumps(line), encoding="utf-8")
    assert compare(tmp_path).winners["erm"] == "seed 0: trial 1 (lr=0.0002)"
    with pytest.raises(InputError, match="record no groups"):
        compare(tmp_path, selection="worst-group")


def test_every_table_marks_the_runs_that_saw_groups(store, tmp_path):
    runs = [amend(store("erm", 0, 0.5, test_domain=domain)) for domain in "ab"]
    assert "uses_groups" not in {*compare(tmp_path), *tables.scores(runs)} and "group labels" not in repr(
        runs[0]
    )
    assert "†" not in render(compare(tmp_path))
    runs += [amend(store("dro", 0, 0.6, test_domain=domain), uses_groups=True) for domain in "ab"]
    table, apart = compare(tmp_path), pd.concat([tables.scores(runs[:2]), tables.scores(runs[2:])])
    for each in (table, tables.summarise(apart), pd.read_csv(io.StringIO(render(table, "csv")))):
        assert each.uses_groups.tolist() == [False, True] * 3
    for layout, rows in (("full", 3), ("paper", 1)):
        assert re.findall(r"(\w+) † \|", text := render(table, layout=layout)) == ["dro"] * rows
        assert "† Saw group labels" in text and render(table, "latex", layout).count(r"dro \dag{} &") == rows
    assert show_comparison(runs)["saw group labels"].tolist() == ["no", "yes"] * 3
    assert "it saw group labels" in repr(runs[2])


def test_every_table_says_when_the_worst_group_is_only_a_class(store, tmp_path):
    run = amend(store("erm", 0, 0.5, test_domain="a"), groups="class")
    assert "only by class" in repr(run) and tables.scores([run]).worst_group_by_class.all()
    for kind in ("markdown", "latex"):
        assert (
            "Worst group (by class)" in (text := render(compare(tmp_path), kind)) and "only by class:" in text
        )
    other = amend(store("erm", 0, 0.5, test_domain="b"), groups="class and place")
    text = render(table := compare(tmp_path))
    assert "by class" not in repr(other) and table.worst_group_by_class.tolist() == [True, False, True]
    assert "| Worst group |" in text and "only by class in full-colored-mnist (test_domain=a);" in text


def test_selection_by_worst_group_is_a_setting_whose_trials_go_by_the_groups(store, tmp_path, capsys):
    store("erm", 0, 0.5)
    for trial, (plain, balanced) in enumerate([(0.9, 0.6), (0.8, 0.7)]):
        folder = store("erm", 0, trial / 10, plain, selection="worst-group", trial=trial)
        amend(folder, uses_groups=True, balanced_validation_accuracy=balanced)
    assert compare(tmp_path).test_accuracy.tolist() == [0.5, 0.1]
    assert main(["report", str(tmp_path), "--selection", "worst-group"]) == 0
    assert "Runs with another selection, which are left out: 1" in capsys.readouterr().out
    assert (
        set(get_args(get_type_hints(RunOptions)["selection"])) <= set(SELECTIONS) == set(get_args(Selection))
    )


def test_a_users_names_stay_text_in_the_papers_table(store, tmp_path):
    for domain, trial in [(NAME, 0), (NAME, 1), ("[b]", 0)]:
        amend(store(NAME, 0, 0.5, test_domain=domain, trial=trial), uses_groups=True)
    body = render(compare(tmp_path), "latex", "paper")
    assert r"\input" not in body and r"\textbackslash{}input\{x\}" in body
    if shutil.which("pdflatex"):
        body += render(compare(tmp_path), "latex")
        page = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "t.tex").write_text(page, encoding="utf-8")
        subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, check=True)
