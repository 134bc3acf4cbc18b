"""What only a GPU can show. `make gpu` runs these."""

from dataclasses import replace

import pytest
import torch
from device_helpers import STEADY, at_step, gpu
from helpers import TINY, image_folder, tiny_run, tiny_trainer

import data_prep
from evil_lib import analysis
from evil_lib.methods import BUILT_IN
from evil_lib.reports.compare import run_all

pytestmark = gpu
CAPTURED = [
    *("erm", "evil", "sfp", "irm", "rex", "dro", "coral", "sam", "mmd", "mtl", "rigl", "evil-released"),
    *("sfp-released", "evil+irm+sam", "evil+dro+swad", "sfp+rex+sam", "sfp+coral", "evil+jtt"),
]


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def assert_close(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=1e-3, rtol=1e-3)


def assert_captured_as_eager(data, method, **options):
    eager, captured = (
        tiny_trainer(data, method, 30, steps=30, device="cuda", fused=True, graph=each, **options)
        for each in (False, True)
    )
    assert (captured.graph.obstacle, captured.graph.recordings > 0) == ("", True)
    assert_close(captured.network, eager.network)


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_trains_on_cuda_by_default(coloured, method):
    probes = ["losses", "sharpness", "gradient-variance"]
    run = tiny_run(replace(coloured, augment=True), method, device="auto", probes=probes, log_every=20)
    assert run.result["provenance"]["device"] == "cuda"
    assert run.result["density"] == pytest.approx(1 - run.config.get("sparsity", 0), abs=0.1)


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


def test_the_analyses_find_on_cuda_what_they_find_on_the_cpu(coloured):
    sample, model = coloured.train.sample(32), tiny_run(coloured, "evil").model

    def measured(device):
        given = model.to(device), sample.inputs, sample.labels
        variances = analysis.gradient_variance(*given, sample.domains).values()
        return [
            analysis.sharpness(*given),
            analysis.hessian_spectrum(*given, iterations=6).top[0],
            *variances,
        ]

    assert measured("cuda") == pytest.approx(measured("cpu"), rel=0.05)
