"""The zero-shot head, against OpenCLIP's own similarities on a CLIP of two narrow layers."""

import sys

import pytest
import timm
import torch
from helpers import image_folder
from safetensors.torch import save_file
from torch import nn

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.networks import pretrained
from evil_lib.runs.config import Config

OPTIONS = {"network": "clip-vit-b16", "zero_shot": "a photo of a {}.", "pretrained": True}


@pytest.fixture
def miniature(tmp_path, monkeypatch):
    """The model and its file. Both libraries build that size in place of ViT-B/16."""
    open_clip = pytest.importorskip("open_clip")
    shared = {"width": 16, "layers": 2}
    vision, text = shared | {"image_size": 32, "patch_size": 16, "head_width": 8}, shared | {"heads": 2}
    sizes = {"embed_dim": 8, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, pretrained.IN_OPEN_CLIP, sizes)
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *a, **k: create(*a, **k, embed_dim=16, depth=2, num_heads=2)
    )
    torch.manual_seed(0)
    clip = open_clip.CLIP(**sizes).eval()
    save_file(clip.state_dict(), tmp_path / "clip.safetensors")
    return open_clip, clip, str(tmp_path / "clip.safetensors")


@torch.no_grad()
def test_a_zero_shot_run_gives_clips_similarities_and_reopens_without_it(miniature, tmp_path, monkeypatch):
    open_clip, clip, weights = miniature
    data = data_prep.load(image_folder(tmp_path / "data", ("cat", "red_fox", "n01443537")), image_size=32)
    with torch.enable_grad():
        run = evil_lib.train(
            data, "erm", out=tmp_path / "run", weights=weights, lr=0.1, device="cpu", **OPTIONS
        )
    mean, deviation = (
        torch.tensor(v)[:, None, None] for v in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    words = {"cat": "cat", "red_fox": "red fox", "n01443537": "goldfish"}
    texts = [clip.encode_text(open_clip.tokenize(f"a photo of a {words[name]}."))[0] for name in data.classes]
    monkeypatch.setitem(sys.modules, "open_clip", None)
    for image, logits in zip(
        data.test.inputs, evil_lib.load_run(tmp_path / "run").model(data.test.inputs), strict=True
    ):
        seen = clip.encode_image(((image - mean) / deviation)[None])[0]
        cosines = torch.stack([seen @ text / seen.norm() / text.norm() for text in texts])
        torch.testing.assert_close(logits / seen.norm(), cosines, atol=1e-4, rtol=0)
    assert run.config["steps"] == 1


def test_a_file_without_the_text_encoder_is_named(miniature):
    _, clip, weights = miniature
    save_file({name: value for name, value in clip.state_dict().items() if "visual" in name}, weights)
    with pytest.raises(InputError, match="holds both encoders"):
        pretrained.write_text_head(nn.Linear(16, 2), ["cat", "dog"], "{}", weights)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(InputError, match=r"pip install .*\[clip\]"):
        pretrained.write_text_head(nn.Linear(16, 2), ["cat", "dog"], "{}", None)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("erm", {"zero_shot": "true"}, "a sentence with {} for the class"),
        ("erm", {"network": "resnet18"}, "set network=clip-vit-b16"),
        ("erm", {"pretrained": False}, "pretrained"),
        ("evil", {}, "its method is erm, not evil"),
    ],
)
def test_mistakes_are_named(method, change, message):
    with pytest.raises(InputError, match=message):
        Config.resolve(method, OPTIONS | change)
