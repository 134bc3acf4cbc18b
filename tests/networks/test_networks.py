import copy

import pytest
import timm
import torch
from helpers import image_folder, same, tiny_run, tiny_trainer
from safetensors.torch import save_file
from torch import nn

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.networks.catalogue import build_network
from evil_lib.networks.gates import add_gates, gates_of, traced_links
from evil_lib.networks.masked import Masked
from evil_lib.sparsity.channels import channel_counts, keep_channels

# timm's own miniatures of its families.
CONVOLUTIONAL = ["test_resnet", "test_efficientnet", "test_convnext", "test_nfnet"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return data_prep.load(image_folder(tmp_path_factory.mktemp("networks")), image_size=32)


def count(module, kind):
    return sum(isinstance(layer, kind) for layer in module.modules())


def test_sfps_vgg_has_the_authors_layers_and_is_gated_for_every_method():
    digits, objects = (build_network("sfp-vgg", 16, (3, side, side), 10) for side in (28, 64))
    assert [len(gate.kept) for gate in gates_of(digits)] == [64, 128, 256, 256, 512, 512, 512, 512]
    assert [count(objects, kind) for kind in (nn.Conv2d, nn.MaxPool2d)] == [12, 6]
    assert (len(gates_of(objects)), objects.head.in_features) == (12, 512)
    assert not [name for name in digits.featurizer.prunable() if "gate" in name]


@pytest.mark.parametrize("depth", [20, 32, 44, 56, 110])
def test_a_wide_resnet_has_its_depth(depth):
    network = build_network(f"wrn-{depth}", 2, (3, 16, 16), 7)
    assert count(network, nn.Conv2d) - 3 + 1 == depth  # less the projections, and with the head


def test_wrn_16_2_has_its_published_size():
    network = build_network("wrn-16-2", 16, (3, 32, 32), 10)
    assert sum(weight.numel() for weight in network.parameters()) == 691_674


@pytest.mark.parametrize(
    ("method", "network"),
    [
        *((method, name) for method in ("evil", "sfp") for name in ["sfp-vgg", "wrn-8", *CONVOLUTIONAL]),
        ("evil", "test_vit"),
    ],
)
def test_a_method_prunes_a_network_and_it_opens_again(photos, tmp_path, method, network):
    options = {"network": network, "pretrained": False, "lr": 0.001, "sparsity": 0.3, "log_every": 3}
    run = tiny_run(photos, method, out=tmp_path, steps=3, batch_size=4, **options)
    assert run.result["density"] == pytest.approx(0.7, abs=0.001 if method == "evil" else 0.03)
    assert method == "sfp" or run.events.swapped.sum() > 0
    assert network != "test_vit" or any("attn.qkv" in name for name in run.model.featurizer.masks)
    assert torch.equal(evil_lib.load_run(tmp_path).model(photos.test.inputs), run.model(photos.test.inputs))


def test_torchs_own_attention_is_pruned_too():
    layers = Masked(nn.Sequential(nn.Linear(4, 8), nn.TransformerEncoderLayer(8, 2, 16)))
    assert {"1.self_attn.in_proj_weight", "1.self_attn.out_proj.weight"} < layers.prunable().keys()


def test_a_residual_network_is_gated_only_inside_its_blocks():
    links = traced_links(timm.create_model("resnet18", num_classes=0), (3, 32, 32))
    blocks = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]
    assert links == [((f"{block}.conv1",), f"{block}.conv2") for block in blocks]


@pytest.mark.parametrize("name", ["wrn-8", "test_resnet", "test_convnext"])
def test_gates_start_by_changing_little_and_a_closed_one_hides_its_channel(name):
    torch.manual_seed(0)
    network, images = build_network(name, 4, (3, 32, 32), 3).eval(), torch.rand(4, 3, 32, 32)
    for weight in network.parameters():  # timm starts some branches at zero
        weight.data += 0.05 * torch.randn_like(weight)
    before = network.featurizer(images)
    add_gates(network)
    assert (network.featurizer(images) - before).norm() < 0.01 * before.norm()
    gates = gates_of(network)
    keep_channels(network, [torch.rand(len(gate.kept)) for gate in gates], channel_counts(network, 0.3))
    pruned, unmasked = network(images), copy.deepcopy(network)
    unmasked.featurizer.set_masks({})
    torch.testing.assert_close(unmasked(images), pruned)  # so the masks remove only what the gates hid


@pytest.mark.parametrize("suffix", ["safetensors", "pth"])
def test_weights_come_from_a_file_and_a_stored_run_does_not_need_it(photos, tmp_path, suffix):
    path, source = tmp_path / f"mine.{suffix}", timm.create_model("test_resnet")
    save = (
        (lambda state: save_file(state, path)) if suffix == "safetensors" else (lambda s: torch.save(s, path))
    )
    save(source.state_dict())
    options = {"network": "test_resnet", "weights": path, "steps": 2, "freeze_bn": True}
    start = tiny_trainer(photos, "erm", **options).network.featurizer.module.backbone.state_dict()
    assert same(
        start, {key: value for key, value in source.state_dict().items() if not key.startswith("fc.")}
    )
    run = tiny_run(photos, "evil", out=tmp_path / "run", **options)
    added = tiny_trainer(photos, "arm", **options).network.featurizer.module.backbone.conv1[0].context
    assert all(layer.training for layer in added)
    assert torch.equal(run.model.featurizer.module.backbone.bn1.running_mean, source.bn1.running_mean)
    save(timm.create_model("test_resnet").state_dict())
    with pytest.raises(InputError, match="pretrained weights was different"):
        tiny_run(photos, "evil", out=tmp_path / "run", **options)
    with pytest.raises(InputError, match="does not hold the weights of test_vit"):
        tiny_run(photos, "erm", **options | {"network": "test_vit"})
    path.unlink()
    assert same(evil_lib.load_run(tmp_path / "run").model, run.model)


def test_photos_default_to_a_pretrained_resnet_and_say_what_to_do_without_a_network(photos, monkeypatch):
    def offline(name, pretrained, **_):
        raise ConnectionError(f"no route, for {name} with pretrained={pretrained}")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match=r"(?s)resnet18 with pretrained=True.*weights=FILE"):
        evil_lib.train(photos, "erm")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("erm", {"network": "resnet81"}, "Did you mean 'resnet18'"),
        ("erm", {"network": "resnet18.none"}, "no weights called.*resnet18.a1_in1k"),
        ("erm", {"network": "wrn-21"}, "6n \\+ 2"),
        ("erm", {"network": "small-cnn", "pretrained": True}, "no pretrained weights"),
        ("erm", {"weights": "nowhere.pth"}, "Cannot read the weights"),
        ("sfp", {"network": "test_vit", "pretrained": False}, "convolutional network"),
    ],
)
def test_mistakes_are_named(photos, method, options, message):
    with pytest.raises(InputError, match=message):
        tiny_run(photos, method, **options)
