"""A recorded step, replayed with no hook running, gives the eager run's weights. On a CPU, bit for bit."""

from dataclasses import replace

import pytest
import torch
from helpers import TINY, image_folder, same, tiny_run, tiny_trainer
from torch import nn

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.methods import BUILT_IN, PARTS
from evil_lib.methods.objectives.invariance import IRM
from evil_lib.runs import train
from evil_lib.sweeps.compare import run_all
from evil_lib.training import batches
from evil_lib.training.acceleration import WARM_UPS
from evil_lib.training.loop import Trainer

STATIC = [name for name in BUILT_IN if PARTS[name].static]
COMBINED = [
    *(f"{mask}+{loss}" for mask in ("evil", "sfp") for loss in ("irm", "rex", "dro", "coral", "sam")),
    *("evil+irm+sam", "evil+dro+sam", "sfp+rex+sam", "sfp+coral+sam", "evil+rex+inferred-domains+jtt+swad"),
]
STEPS = 30


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(batches, "BLOCK", 7)


def both(data, method, **options):
    return (tiny_trainer(data, method, STEPS, steps=STEPS, graph=each, **options) for each in (False, True))


def alike(first, second):
    def held(trainer):  # a trust is NaN until its sample is drawn
        return [
            {key: each.nan_to_num(-1) for key, each in part.state_dict().items()} for part in trainer.parts
        ]

    pairs = zip([first.network, *held(first)], [second.network, *held(second)], strict=True)
    return all(same(*pair) for pair in pairs) and torch.equal(first.losses, second.losses)


def test_the_papers_methods_are_static():
    assert {"erm", "evil", "sfp", "irm", "rex", "dro", "coral", "sam"} <= set(STATIC)


@pytest.mark.parametrize("method", STATIC + COMBINED)
def test_a_replay_gives_the_eager_weights(coloured, method):
    # A penalty's weight rises, and the optimiser is reset, long after the step was recorded.
    late = {f"{name}_start": 0.8 for name in ("irm", "rex") if name in method}
    eager, replayed = both(coloured, method, **late)
    assert alike(eager, replayed)
    assert eager.events == replayed.events
    # Once, and once more when the masks arrive: no swap, reset or schedule asks for another.
    pruned_later = any(event["event"] == "prune" and event["step"] for event in eager.events)
    assert (replayed.graph.obstacle, replayed.graph.recordings) == ("", 1 + pruned_later)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd", "weight_decay": 0.01, "rex_weight": 2},
        {"precision": "bf16"},
        {"network": "test_resnet", "pretrained": False, "lr": 1e-4, "batch_size": 2, "swap_every": 0.5},
    ],
)
def test_under_other_options_and_augmentation(coloured, options):
    eager, replayed = both(replace(coloured, augment=True), "evil+rex", score_samples=4, **options)
    assert alike(eager, replayed)
    assert replayed.graph.recordings == 2


def test_a_streamed_set_is_replayed_as_one_in_memory_is(tmp_path):
    held, streamed = (
        data_prep.load(image_folder(tmp_path), image_size=16, memory_gb=size) for size in (1, 1e-9)
    )
    assert not isinstance(streamed.train.images, torch.Tensor)
    eager = next(both(held, "evil", network="small-cnn"))
    assert all(alike(eager, other) for other in both(streamed, "evil", network="small-cnn"))


def test_no_python_of_the_step_runs_in_a_replay(coloured, monkeypatch):
    taken, take = [], Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda trainer: taken.append(trainer.step) or take(trainer))
    trainer = tiny_trainer(coloured, "evil+irm", STEPS, steps=STEPS, graph=True)
    assert taken == [*range(WARM_UPS + 1), *range(6, 6 + WARM_UPS + 1)]
    assert sum(event.get("swapped", 0) > 0 for event in trainer.events if event["step"] > 9) > 3


@pytest.mark.filterwarnings("ignore:The run in")
def test_a_replayed_run_resumes_as_an_eager_one_and_back(coloured, tmp_path, monkeypatch):
    turn_to, whole = batches.Feed.turn_to, tiny_run(coloured, "evil+dro")
    for graph, end in ((True, 10), (False, 13), (True, None)):
        monkeypatch.setattr(
            batches.Feed, "turn_to", lambda feed, at, end=end: turn_to(feed, at) if at != end else 1 / 0
        )
        try:
            run = tiny_run(coloured, "evil+dro", out=tmp_path, graph=graph, checkpoint_every=1)
        except ZeroDivisionError:
            continue
    assert same(run.model, whole.model)
    assert [each.get("graph") for each in run.result["provenance"]["resumed_from"]] == [True, None]


class Ramp(evil_lib.Objective):
    static = True

    def loss(self, forward, step):
        return forward.losses.mean() + 0.01 * self.share(step) * forward.features.mean()

    def share(self, step):
        return step / self.steps


class CountsOnTheHost(Ramp):
    static = True

    def before_step(self, trainer):
        self.now = trainer.step

    def share(self, step):
        return self.now / self.steps


class Branches(Ramp):
    static = True

    def share(self, step):
        return 1.0 if step > 10 else 0.0


class Rebinds(Ramp):
    static = True

    def prepare(self, network):
        self.register_buffer("last", torch.zeros(()))

    def share(self, step):
        return self.last

    def commit(self, forward):
        self.last = forward.losses.detach().mean()


class Draws(Ramp):
    static = True

    def share(self, step):
        return torch.rand(())


class Selects(evil_lib.Objective):
    static = True

    def loss(self, forward, step):
        return forward.losses[forward.losses >= forward.losses.median()].mean()


class Inherits(IRM):
    def penalty(self, forward):
        return forward.risks.std()


@pytest.mark.usefixtures("registry")
def test_the_replay_test_fails_for_a_part_that_counts_steps_on_the_host(coloured):
    evil_lib.register("on-the-device")(Ramp)
    evil_lib.register("on-the-host")(CountsOnTheHost)
    assert alike(*both(coloured, "on-the-device"))
    assert not alike(*both(coloured, "on-the-host"))
    assert evil_lib.check("on-the-device").loc["is static, as it declares"].tolist() == [True, True]
    with pytest.raises(InputError, match=r"on-the-host fails 'is static.*a replay gives other weights"):
        evil_lib.check("on-the-host")


@pytest.mark.usefixtures("registry")
@pytest.mark.parametrize(
    ("part", "reason"),
    [
        (Branches, "reads a tensor's value"),
        (Rebinds, "replaces a buffer"),
        (Draws, "draws random numbers"),
        (Selects, "a shape in it depends on the data"),
        (Inherits, "Inherits does not declare itself static"),
    ],
)
def test_what_cannot_be_recorded_runs_eagerly_and_says_why(coloured, part, reason):
    evil_lib.register("mine")(part)
    with pytest.warns(UserWarning, match=f"runs eagerly.*{reason}"):
        eager, refused = both(coloured, "mine")
    assert alike(eager, refused)
    assert refused.graph.recordings == 0


@pytest.mark.usefixtures("registry")
def test_dropout_is_not_frozen(coloured):
    evil_lib.register("leaky")(lambda _: nn.Sequential(nn.Flatten(), nn.Linear(2352, 8), nn.Dropout()))
    with pytest.warns(UserWarning, match="draws random numbers"):
        assert alike(*both(coloured, "erm", network="leaky"))


@pytest.mark.slow
@pytest.mark.usefixtures("registry")
def test_compiling_hides_no_obstacle(coloured):
    evil_lib.register("leaky")(lambda _: nn.Sequential(nn.Flatten(), nn.Linear(2352, 8), nn.Dropout()))
    with pytest.warns(UserWarning, match="draws random numbers"):
        tiny_run(coloured, "erm", network="leaky", graph=True, compile=True)


def test_seeds_that_train_together_end_as_they_do_alone(coloured, tmp_path, monkeypatch):
    groups, execute = [], train.execute
    monkeypatch.setattr(train, "execute", lambda *given: groups.append(len(given[1])) or execute(*given))
    monkeypatch.setattr(train, "MOST_AT_ONCE", 3)
    runs = list(run_all(coloured, ["evil"], 5, out=tmp_path, graph=True, **TINY))
    assert groups == [3, 2]
    for seed, run in enumerate(runs):
        assert same(run.model, tiny_run(coloured, "evil", seed=seed).model)


def test_a_failure_among_them_is_reported_as_it_is_alone(coloured, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        list(run_all(coloured, ["erm"], 2, out=tmp_path, graph=True, **TINY | {"lr": 1e30}))
    assert len(list(tmp_path.glob("*/failure.json"))) == 1
