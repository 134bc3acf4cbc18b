import json
import subprocess
import sys

import pytest
import torch
from helpers import same, state, tiny_run
from safetensors.torch import load_file, save_file
from torch import nn

import evil_lib
from evil_lib import InputError
from evil_lib.runs.conformance import stripes

WITHOUT_THE_PACKAGE = """
import sys
sys.modules.update(evil_lib=None, data_prep=None, timm=None)  # importing any of them now fails
import torch
from safetensors.torch import load_file, save_file
images, logits = load_file("images.safetensors")["images"], {}
for name in sys.argv[1:]:
    model = torch.export.load(f"{name}.pt2").module()
    logits |= {f"{name} {size}": model(images[:size]).contiguous() for size in (1, 2, 7, len(images))}
save_file(logits, "logits.safetensors")
"""


@pytest.fixture(scope="module")
def runs(coloured):
    return {method: tiny_run(coloured, method) for method in ("erm", "evil", "sfp")}


@pytest.fixture(scope="module")
def folder(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, run in runs.items():
        before = state(run.model)
        run.save_model(folder / f"{name}.pt2")
        assert same(run.model, before) and all(weight.requires_grad for weight in run.model.parameters())
    return folder


def assert_equal_but_for_rounding(logits, run, images):
    expected = run.model(images).detach()
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(logits.argmax(1), expected.argmax(1))


def test_a_process_without_the_package_gets_the_runs_logits(runs, folder, coloured):
    images = coloured.test.inputs
    save_file({"images": images}, folder / "images.safetensors")
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_THE_PACKAGE, *runs], cwd=folder, check=True)
    found = load_file(folder / "logits.safetensors")
    for name, run in runs.items():
        for size in (1, 2, 7, len(images)):
            assert_equal_but_for_rounding(found[f"{name} {size}"], run, images[:size])


def test_masks_are_folded_in_closed_channels_are_gone_and_the_classes_are_named(runs, folder, coloured):
    about = {"about.json": ""}
    saved = {name: torch.export.load(folder / f"{name}.pt2", extra_files=about).state_dict for name in runs}
    assert json.loads(about["about.json"])["classes"] == list(coloured.classes)
    assert saved["evil"].keys() == saved["erm"].keys()
    for name, mask in runs["evil"].model.featurizer.masks.items():
        assert torch.equal(saved["evil"][f"featurizer.module.{name}"] != 0, mask)
    assert saved["sfp"]["head.weight"].shape[1] < saved["erm"]["head.weight"].shape[1]
    assert b"evil_lib/networks" not in (folder / "erm.pt2").read_bytes()


@pytest.mark.parametrize("name", ["sfp", pytest.param("evil", marks=pytest.mark.slow)])
def test_onnx_gives_the_runs_logits(runs, name, coloured, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    runs[name].save_model(tmp_path / "model.ONNX")
    session = onnxruntime.InferenceSession(tmp_path / "model.ONNX", providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["about.json"])["image_shape"] == [3, 28, 28]
    for images in (coloured.test.inputs[:1], coloured.test.inputs):
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        assert_equal_but_for_rounding(torch.tensor(logits), runs[name], images)


@pytest.mark.parametrize(
    ("method", "network"),
    [
        ("arm", "small-cnn"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [
                ("sfp+mtl", "small-cnn"),
                ("sfp-released", "sfp-vgg"),
                ("sfp", "domainbed-cnn"),
                ("sfp", "wrn-8"),
                ("sfp", "test_resnet"),
                ("sfp", "test_convnext"),
                ("evil", "test_vit"),
                ("mixstyle", "test_efficientnet"),
            ]
        ),
    ],
)
def test_other_networks_are_saved_too(method, network, tmp_path):
    data = stripes(32)
    run = tiny_run(data, method, network=network, pretrained=False, steps=4, lr=1e-4)
    run.save_model(tmp_path / "model.pt2")
    model = torch.export.load(tmp_path / "model.pt2").module()
    for images in (data.test.inputs[:1], data.test.inputs[:8]):
        torch.testing.assert_close(model(images), run.model(images), atol=1e-4, rtol=1e-4)


class Moody(nn.Linear):
    def forward(self, images):
        features = super().forward(images.mean((2, 3)))
        return features if features.sum() > 0 else -features


def test_a_refusal_names_its_cause_and_keeps_the_file(runs, coloured, tmp_path, monkeypatch, registry):
    (path := tmp_path / "model.pt2").write_bytes(b"earlier")
    evil_lib.register("moody")(lambda _: Moody(3, 4))
    with pytest.raises(InputError, match="cannot trace this network"):
        tiny_run(coloured, "erm", network="moody", steps=1).save_model(path, overwrite=True)
    with pytest.raises(InputError, match="overwrite=True"):
        runs["erm"].save_model(path)
    with pytest.raises(InputError, match=r"must end in \.pt2"):
        runs["erm"].save_model(tmp_path / "model.pth")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"pip install .*\[onnx\]"):
        runs["erm"].save_model(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_a_model_of_ours_is_replaced_wherever_it_was_saved(runs, folder, tmp_path):
    (path := tmp_path / "moved.pt2").write_bytes((folder / "sfp.pt2").read_bytes())
    runs["erm"].save_model(path)
    assert path.read_bytes() != (folder / "sfp.pt2").read_bytes()
