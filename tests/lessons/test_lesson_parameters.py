"""A lesson's dataset, test domain, image size and network, and runs that outlive a change to them."""

from dataclasses import replace

import pytest
from helpers import image_folder, tiny_run

import evil_lib
from evil_lib import InputError
from evil_lib.lessons import Lesson, alike
from evil_lib.runs.spec import resolve


def test_none_leaves_the_test_domain_and_the_image_size_as_usual(tmp_path):
    lesson, unset = Lesson(), {"test_domain": None, "image_size": None}
    assert lesson.load("rotated-mnist", **unset).options["test_domain"] == "75"
    assert lesson.load("rotated-mnist", test_domain=30, image_size=None).options["test_domain"] == "30"
    folder = image_folder(tmp_path)
    assert lesson.load(folder, **unset).train.images.shape[-1] == 32
    chosen = lesson.load(folder, test_domain="home", image_size=16)
    assert (chosen.options["test_domain"], chosen.train.images.shape[-1]) == ("home", 16)
    with pytest.raises(InputError, match="image_size"):
        lesson.load("rotated-mnist", image_size=64)


def test_each_domain_is_left_out_in_turn_only_where_a_lesson_asks_for_that(tmp_path):
    lesson, folder = Lesson(), image_folder(tmp_path)
    for wanted, domains in [("each", ["field", "home", "studio"]), ("home", ["home"]), (None, ["studio"])]:
        benchmarks = lesson.load_each(folder, test_domain=wanted, image_size=None)
        assert [data.domains[data.test.domains[0]] for data in benchmarks] == domains
    with pytest.raises(InputError, match="leaves out one domain"):
        lesson.load(folder, test_domain="each")


@pytest.mark.parametrize(
    ("profile", "network", "expected"),
    [
        ("quick", None, ("small-cnn", 0.01, False)),
        ("quick", "Small-CNN", ("small-cnn", 0.01, False)),
        ("quick", "resnet18.tv_in1k", ("resnet18.tv_in1k", 1e-4, True)),
        ("paper", "resnet50.tv_in1k", ("resnet50.tv_in1k", 5e-5, True)),
        ("paper", "small-cnn", ("small-cnn", 0.003, False)),
    ],
)
def test_another_network_does_not_inherit_the_profiles_learning_rate(coloured, profile, network, expected):
    photos = replace(coloured, kind="photos")
    run = resolve(photos, "erm", Lesson(profile, steps=7, network=network).options_for(photos)).config.run
    assert (run.network, run.lr, run.freeze_bn, run.steps) == (*expected, 7)


def test_a_lesson_trains_its_network_and_says_how(coloured):
    lesson = Lesson(seeds=1, steps=2, network="domainbed-cnn")
    (run,) = lesson.train(coloured, ["erm"])
    assert run.config["network"] == "domainbed-cnn"
    assert evil_lib.train(coloured, "erm", **lesson.options_for(coloured)).config == run.config
    with pytest.raises(InputError, match="network"):
        Lesson(network="smal-cnn")


@pytest.mark.parametrize("changed", [{"sparsity": 0.8}, {"steps": 4}, {"width": 2}])
def test_runs_from_before_a_changed_parameter_are_not_compared_with_later_ones(coloured, changed):
    old = [tiny_run(coloured, method, steps=3) for method in ("erm", "evil")]
    new = tiny_run(coloured, "magnitude-mask", **{"steps": 3} | changed)
    with pytest.raises(InputError, match=f"{next(iter(changed))} is .* for magnitude-mask"):
        alike([*old, new])


def test_runs_on_other_data_are_not_alike(coloured, rotated):
    run = tiny_run(coloured, "erm", steps=1)
    for other, cause in [(rotated, "dataset"), (replace(coloured, test=coloured.test[::2]), "content")]:
        with pytest.raises(InputError, match=cause):
            alike([run, tiny_run(other, "erm", steps=1)])


def test_methods_seeds_probes_and_each_methods_own_defaults_may_differ(coloured):
    runs = [
        tiny_run(coloured, "evil", steps=3),
        tiny_run(coloured, "sfp", steps=3, seed=1, probes=["losses"]),
    ]
    assert runs[0].config["sparsity"] != runs[1].config["sparsity"]
    assert alike(iter(runs)) == runs


def test_a_place_for_figures_that_cannot_be_written_shows_before_any_training(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="Cannot write"):
        Lesson(out=str(tmp_path / "out"))
