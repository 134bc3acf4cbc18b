"""What only a GPU can show. `make gpu` runs these."""

from dataclasses import replace

import pytest
import torch
from device_helpers import STEADY, at_step, gpu
from helpers import TINY, image_folder, same, tiny_run, tiny_trainer

import data_prep
from evil_lib.devices import true_float32
from evil_lib.methods import BUILT_IN
from evil_lib.sweeps.compare import run_all

pytestmark = gpu
CAPTURED = [
    *("erm", "evil", "sfp", "irm", "rex", "dro", "coral", "sam", "mmd", "mtl", "rigl", "evil-released"),
    *("sfp-released", "evil+irm+sam", "evil+dro+swad", "sfp+rex+sam", "sfp+coral", "evil+jtt"),
]


def assert_close(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=1e-3, rtol=1e-3)


def assert_captured_as_eager(data, method, **options):
    with true_float32():
        eager, captured = (
            tiny_trainer(data, method, 30, steps=30, device="cuda", fused=True, graph=each, **options)
            for each in (False, True)
        )
    assert (captured.graph.obstacle, captured.graph.recordings > 0) == ("", True)
    assert_close(captured.network, eager.network)


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_run_repeats_bit_for_bit(coloured, method):
    first, second = (tiny_run(replace(coloured, augment=True), method, device="auto") for _ in range(2))
    assert first.result["provenance"]["device"] == "cuda"
    assert same(first.model, second.model)


def test_convolutions_are_in_float32():
    maps, weight = torch.randn(32, 128, 14, 14), torch.randn(128, 128, 3, 3)
    exact = torch.conv2d(maps.double(), weight.double())
    with true_float32():
        found = torch.conv2d(maps.cuda(), weight.cuda()).cpu()
    assert (found - exact).norm() / exact.norm() < 1e-5  # TF32 gives 3e-4


@pytest.mark.parametrize("method", STEADY)
def test_a_step_never_waits_for_cuda(coloured, method):
    trainer = at_step(coloured, method, "cuda")
    trainer.advance()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.losses[trainer.step - 1] != 0


@pytest.mark.parametrize("method", CAPTURED)
def test_a_cuda_graph_gives_the_eager_weights(coloured, method):
    assert_captured_as_eager(replace(coloured, augment=True), method)


@pytest.mark.parametrize("options", [{"optimizer": "sgd"}, {"precision": "bf16"}])
def test_and_under_other_options(coloured, options):
    assert_captured_as_eager(coloured, "evil+rex", rex_weight=2, **options)


def test_and_on_a_streamed_set(tmp_path):
    data = data_prep.load(image_folder(tmp_path), image_size=16, memory_gb=1e-9)
    assert_captured_as_eager(data, "evil", network="small-cnn")


def test_seeds_that_share_the_gpu_end_as_they_do_alone(coloured, tmp_path):
    options = {"device": "cuda", "graph": True, "checkpoint_every": 7}
    for seed, run in enumerate(run_all(coloured, ["evil"], 4, out=tmp_path, **TINY | options)):
        assert_close(run.model, tiny_run(coloured, "evil", seed=seed, **options).model)


@pytest.mark.parametrize("method", ["evil+irm", "sfp"])
def test_a_recorded_run_resumes_where_it_stopped(coloured, tmp_path, method):
    def stop(row):
        if row["step"] == 14:
            raise KeyboardInterrupt

    options = {"device": "cuda", "graph": True, "checkpoint_every": 6}
    with pytest.raises(KeyboardInterrupt):
        tiny_run(coloured, method, out=tmp_path, on_log=stop, **options)
    resumed = tiny_run(coloured, method, out=tmp_path, **options)
    assert_close(resumed.model, tiny_run(coloured, method, **options).model)
