import pytest
import torch
from helpers import same, state, tiny_trainer
from torch import nn

from evil_lib.analysis import count_flops
from evil_lib.runs.conformance import stripes
from evil_lib.sparsity import export
from evil_lib.sparsity.masks import smallest


def pruned(data, method, network):
    options = {"network": network, "pretrained": False, "sparsity": 0.4, "steps": 4, "lr": 1e-4}
    model = tiny_trainer(data, method, advance=3, **options).network.eval()
    torch.manual_seed(0)
    for weight in model.parameters():  # so that no branch is still near zero
        weight.data += 0.05 * torch.randn_like(weight)
    return model


def size(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("method", "network"),
    [
        *(("sfp", name) for name in ["small-cnn", "domainbed-cnn", "sfp-vgg", "wrn-8"]),
        *(("sfp", f"test_{name}") for name in ["resnet", "efficientnet", "convnext", "byobnet"]),
        ("sfp+mtl", "small-cnn"),
        ("sfp+arm", "small-cnn"),
    ],
)
def test_an_export_is_smaller_and_predicts_the_same(method, network):
    data = stripes(32)
    model, images = pruned(data, method, network), data.test.inputs[:16]
    before, small = state(model), export(model)
    torch.testing.assert_close(small(images), model(images), atol=1e-4, rtol=1e-4)
    assert size(small) < 0.95 * size(model)
    assert not small.featurizer.masks
    assert same(model, before)


def test_a_residual_network_keeps_its_skip_path(coloured):
    block = export(pruned(coloured, "sfp", "wrn-8")).featurizer.module.stage3[0]
    first, norm, _, second = block.branch
    assert (first.in_channels, second.out_channels) == (16, 32)
    assert len(first.weight) == norm.num_features == second.in_channels == second.weight.shape[1] < 24


def test_an_export_goes_through_torchs_own(coloured):
    small, images = export(pruned(coloured, "sfp", "small-cnn")), coloured.test.inputs[:4]
    torch.testing.assert_close(torch.export.export(small, (images,)).module()(images), small(images))


def test_flops_by_hand(coloured):
    model, images = pruned(coloured, "evil", "small-cnn"), coloured.test.inputs[:3]
    first, second, third, head = 2 * 196 * 75 * 4, 2 * 196 * 36 * 8, 2 * 49 * 72 * 16, 2 * 784 * 10
    counted = count_flops(model, images)
    assert counted["dense"] == first + second + third + head
    assert counted["kept"] == pytest.approx(first + 0.6 * (second + third) + head, rel=1e-3)
    unstructured = export(model)
    assert count_flops(unstructured, images)["dense"] == counted["dense"]
    assert torch.allclose(unstructured(images), model(images), atol=1e-5)


def test_attentions_products_are_counted():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    assert count_flops(layer, torch.zeros(1, 5, 8))["dense"] == 2 * 5 * (4 * 64 + 2 * 128) + 2 * 2 * 25 * 8


@pytest.mark.parametrize("seed", range(5))
def test_selecting_the_smallest_equals_a_stable_sort(seed):
    torch.manual_seed(seed)
    scores, among = torch.randint(6, (40,)).float().reciprocal(), torch.rand(40) < 0.7
    ranked = sorted(among.nonzero().flatten().tolist(), key=lambda at: scores[at])
    for count in range(len(ranked) + 1):
        assert sorted(smallest(scores, among, count).tolist()) == sorted(ranked[:count])
