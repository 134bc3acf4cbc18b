"""An accuracy comes with its count of images and an interval, and hides no rare or untested class."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, tiny_run
from matplotlib.text import Text
from scipy.stats import binomtest
from test_reading import store
from torch import nn

from evil_lib import InputError, Run, compare, load_run, plots, render, tables
from evil_lib.cli import main
from evil_lib.lessons import show_comparison
from evil_lib.training.evaluation import Accuracy, evaluate


class Stubborn(nn.Module):
    """Always gives class 0."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Parameter(-torch.arange(3.0))

    def forward(self, images):
        return self.scores.expand(len(images), 3)


@pytest.fixture(scope="module")
def stubborn(coloured):
    """Makes a run of `Stubborn` whose test set has so many images of each class."""
    record = tiny_run(coloured, "erm", steps=1).result

    def with_sizes(split, sizes):
        labels = torch.arange(3).repeat_interleave(torch.tensor(sizes))
        return replace(split[: len(labels)], labels=labels, attributes=0 * labels)

    def make(*sizes, folder=None, **config):
        data = replace(
            coloured, classes=("common", "rare", "<odd_one>"), test=with_sizes(coloured.test, sizes)
        )
        data = replace(data, validation=with_sizes(data.validation, (30, 30, 30)))
        result = record | evaluate(Stubborn(), data) | {"config": record["config"] | config}
        result["data"] = result["data"] | {"options": [*result["data"]["options"], *config.keys() - {"seed"}]}
        if folder:
            folder.mkdir(exist_ok=True)
            (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
        return Run(None, result)

    return make


def every_form(run, folder):
    table = compare(folder)
    forms = [render(table, kind, layout) for kind in ("markdown", "latex") for layout in ("full", "paper")]
    plain = [text.replace("{[}", "[").replace("{]}", "]") for text in forms]
    return [*plain, repr(run).replace("%", ""), show_comparison([run]).to_string()]


@pytest.mark.parametrize(("right", "images"), [(0, 1), (1, 1), (3, 7), (99, 100), (0, 50), (9000, 10_000)])
def test_the_interval_is_wilsons(right, images):
    wanted = binomtest(right, images).proportion_ci(method="wilson")
    assert Accuracy.of(right / images, images)[1:3] == pytest.approx(tuple(wanted))


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_of_a_mean_over_classes_covers_the_truth(seed):
    draw = np.random.default_rng(seed)
    truth, sizes = draw.uniform(0.3, 0.95, 2 + seed), draw.integers(3, 200, 2 + seed)
    samples = draw.binomial(sizes, truth, (1000, len(sizes))) / sizes
    found = [Accuracy.mean(list(map(Accuracy.of, sample, sizes))) for sample in samples]
    assert 0.92 < np.mean([each.low <= truth.mean() <= each.high for each in found]) < 0.985


def test_a_test_set_of_one_image_shows_as_one(stubborn, tmp_path):
    run = stubborn(1, 0, 0, folder=tmp_path)
    assert repr(run).count("100.0% [20.7, 100.0] of 1 image") == 2  # the test, and its worst group
    for text in every_form(run, tmp_path):
        assert "100.0 [20.7, 100.0] of 1" in text or ("100.0 [20.7, 100.0]" in text and "Test images" in text)
    row = pd.read_csv(io.StringIO(render(compare(tmp_path), "csv"))).iloc[0]
    assert (row.test_images, row.test_low, row.worst_group_images) == (1, pytest.approx(0.2065, abs=1e-4), 1)


def test_untested_classes_are_named_everywhere(stubborn, tmp_path):
    run = stubborn(50, 0, 0, folder=tmp_path)
    drawn = [text.get_text() for text in plots.comparison(compare(tmp_path)).findobj(Text)]
    for text in (*every_form(run, tmp_path), render(compare(tmp_path), "csv"), " ".join(drawn)):
        assert "'rare'" in text and "'common'" not in text
    assert r"'\<odd_one\>'" in render(compare(tmp_path))


def test_always_giving_the_common_class_shows_in_the_balanced_accuracy(stubborn, tmp_path):
    run = stubborn(198, 1, 1, folder=tmp_path)
    for text in every_form(run, tmp_path):
        assert "99.0 [96.4, 99.7]" in text and "balanced" in text.lower() and "33.3 [32.7, 70.7]" in text
    assert tables.scores([run]).balanced_test_accuracy[0] == pytest.approx(1 / 3)


def test_even_classes_need_no_further_words(stubborn, tmp_path):
    for text in every_form(stubborn(20, 20, 20, folder=tmp_path), tmp_path):
        assert "balanced" not in text.lower() and "rare" not in text


def test_slightly_uneven_classes_count_as_uneven_once_they_flatter(stubborn):
    assert "balanced" in repr(stubborn(28, 20, 20))


def test_a_tie_for_the_worst_group_goes_to_the_smaller(stubborn):
    assert stubborn(10, 40, 2).result["worst_group_size"] == 2


def test_seeds_add_no_images_but_test_domains_do(stubborn, tmp_path):
    for seed in range(3):
        stubborn(20, 20, 20, folder=tmp_path / f"a{seed}", seed=seed, test_domain="a")
        stubborn(30, 0, 0, folder=tmp_path / f"b{seed}", seed=seed, test_domain="b")
    table = compare(tmp_path)
    assert table.test_images.tolist() == [60, 30, 90] and set(table.validation_images) == {90}
    parts = [Accuracy.of(1 / 3, 60), Accuracy.of(1, 30)]
    assert table.test_low.tolist() == pytest.approx([each.low for each in (*parts, Accuracy.mean(parts))])
    assert "| Test images | 60 | 30 | 90 |" in render(table, layout="paper")
    assert "test_domain=b), for want of test images: 'rare'" in render(table)
    assert "test_domain=a), for want" not in render(table)


def test_the_table_by_class_has_intervals_and_the_untested_class():
    labels = pd.Categorical(["cat"] * 3, ["cat", "dog"])
    table = tables.accuracies(pd.DataFrame({"label": labels, "correct": True}))
    assert table.images.tolist() == [3, 0] and table.low[0] == Accuracy.of(1, 3).low


def test_the_command_prints_counts(tmp_path, capsys):
    small = ["--method", "erm", "--steps", "1", "--set", "digits=sample", "--set", "width=2"]
    assert main(["train", "--dataset", "colored-mnist", "--out", str(tmp_path), *small]) == 0
    result = load_run(tmp_path).result
    assert f"test {Accuracy.of(result['test_accuracy'], result['test_images'])}" in capsys.readouterr().out


def test_an_older_run_says_that_it_has_no_count():
    run = load_run(folder := ROOT / "tests/stored/format-1/evil")
    assert repr(run).count("not recorded") == 2 and f"of {run.result['worst_group_size']} image" in repr(run)
    for layout in ("full", "paper"):
        assert "did not record their count" in (text := render(compare(folder), layout=layout))
        assert "nan" not in text
    assert "nan" not in show_comparison([run]).to_string()
    assert plots.comparison(tables.scores([run])).axes[0].get_xlabel() == "Test accuracy (%)"


def made_by(folder, source, seed, test, resumed_from=None, **config):
    path = store(folder, seed, test, **config) / "result.json"
    record = json.loads(path.read_bytes())
    record["provenance"] |= {"source": source}
    if resumed_from:
        record["provenance"]["resumed_from"] = [{"source": resumed_from}]
    path.write_text(json.dumps(record), encoding="utf-8")
    return Run(None, record)


def test_runs_of_other_code_are_never_averaged(tmp_path):
    runs = [
        made_by(tmp_path / "0", "aaaaaa", 0, 0.1),
        made_by(tmp_path / "1", "aaaaaa", 1, 0.3),
        made_by(tmp_path / "2", "bbbbbb", 2, 0.9),
        made_by(tmp_path / "3", "bbbbbb", 3, 0.5, resumed_from="aaaaaa"),
    ]
    for table in (compare(tmp_path), tables.summarise(tables.scores(runs))):
        assert sorted(table.test_accuracy) == pytest.approx([0.2, 0.5, 0.9])
    assert "code=aaaaaa then bbbbbb" in render(compare(tmp_path))
    for tidy, view in ((tables.scores, tables.summarise), (tables.scores, plots.comparison)):
        with pytest.raises(InputError, match="differ in code"):
            view(pd.concat([tidy(runs[:2]), tidy(runs[2:3])]))


def test_nor_are_test_domains_that_other_code_trained(tmp_path):
    made_by(tmp_path / "0", "aaaaaa", 0, 0.1, test_domain="a")
    made_by(tmp_path / "1", "bbbbbb", 0, 0.3, test_domain="b")
    assert compare(tmp_path).test_accuracy.tolist() == [0.1, 0.3]


def test_nor_when_their_tables_were_made_apart(tmp_path):
    runs = [made_by(tmp_path / name, name * 6, 0, 0.1, test_domain=name) for name in "ab"]
    with pytest.raises(InputError, match="differ in code"):
        tables.summarise(pd.concat([tables.scores([run]) for run in runs]))


def test_a_method_added_later_is_still_compared_with_the_baseline(tmp_path):
    made_by(tmp_path / "0", "aaaaaa", 0, 0.1, method="erm")
    made_by(tmp_path / "1", "bbbbbb", 0, 0.3)
    assert compare(tmp_path).difference["evil"] == pytest.approx(0.2)
    assert "the methods differ in: code" in render(compare(tmp_path))
