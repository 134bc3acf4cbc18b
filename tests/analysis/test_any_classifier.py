"""Classifiers and labels in other forms measure as their plain twins do."""

from types import SimpleNamespace

import pytest
import torch
from helpers import tiny_run
from torch import nn
from torch.nn.utils import parametrizations, prune

import evil_lib
from evil_lib import InputError, analysis
from evil_lib.sparsity import Masked, first_masks

IMAGES = torch.rand(8, 1, 2, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
LABELS, DOMAINS = torch.tensor([0, 1, 1, 0, 1, 1, 0, 0]), torch.arange(8) // 4
WRAPPERS = [
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
    nn.utils.weight_norm,
    lambda layer: prune.identity(layer, "weight"),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")


class Ending(nn.Module):
    def __init__(self, model, end):
        super().__init__()
        self.model, self.end = model, end

    def forward(self, images):
        return self.end(self.model(images))


def classifier(outputs, wrap=lambda layer: layer):
    torch.manual_seed(0)
    layers = nn.Linear(4, 3), nn.Tanh(), wrap(nn.Linear(3, 6)), nn.Tanh(), nn.Linear(6, outputs)
    return nn.Sequential(nn.Flatten(), *layers).double()


def measures(model, labels=LABELS, domains=DOMAINS):
    return [
        analysis.sharpness(model, IMAGES, labels),
        analysis.hessian_spectrum(model, IMAGES, labels, iterations=6).top[0],
        analysis.gradient_variance(model, IMAGES, labels, domains)["variance_kept"],
        analysis.loss_split(model, IMAGES, labels, domains == 0)["loss_aligned"],
        analysis.saliency(model, IMAGES, labels, IMAGES[:2]).abs().sum().item(),
        analysis.count_flops(model, IMAGES)["dense"],
    ]


@pytest.mark.parametrize(
    "end",
    [
        lambda z: z,
        lambda z: z[:, 0],
        lambda z: z.sigmoid().squeeze(1),
        lambda z: torch.cat([0 * z, z], 1).softmax(1)[:, 1],
    ],
)
def test_one_output_stands_for_two_logits(end):
    wanted = measures(Ending(classifier(1), lambda z: torch.cat([0 * z, z], 1)))
    assert min(wanted) > 0
    assert measures(Ending(classifier(1), end)) == pytest.approx(wanted)


@pytest.mark.parametrize(
    "end",
    [
        lambda z: SimpleNamespace(logits=z),
        lambda z: {"loss": None, "logits": z},
        lambda z: (z,),
        lambda z: z[..., None, None],
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
    ],
)
def test_logits_in_other_forms(end):
    assert measures(Ending(classifier(3), end)) == pytest.approx(measures(classifier(3)))


def test_columns_other_types_of_label_and_a_frozen_model():
    wanted = pytest.approx(measures(classifier(2)))
    for labels in (LABELS.float(), LABELS.bool(), LABELS.int()):
        assert measures(classifier(2), labels[:, None], DOMAINS[:, None]) == wanted
    assert measures(frozen := classifier(2).requires_grad_(False)) == wanted
    assert not any(weight.requires_grad for weight in frozen.parameters())


def test_what_has_no_one_reading_is_refused():
    for labels in (LABELS + 1, LABELS - 1, LABELS / 2):
        with pytest.raises(InputError, match="from 0 to 1"):
            analysis.sharpness(classifier(1), IMAGES, labels)
    with pytest.raises(InputError, match="must return logits"):
        analysis.sharpness(Ending(classifier(2), lambda z: (z, z)), IMAGES, LABELS)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_computed_weight_is_measured_and_counted_but_not_pruned(wrap):
    model, plain = classifier(3, wrap).eval(), classifier(3)
    model(IMAGES)  # a hook leaves its result behind
    plain[3].weight.data, plain[5] = model[3].weight.detach(), model[5]
    found = measures(model)
    assert min(found) > 0
    assert found[3:] == pytest.approx(measures(plain)[3:])  # the others depend on the coordinates

    net = Masked(model)
    with pytest.raises(InputError, match=r"3\.weight is computed"):
        net.prunable()
    net.set_masks(first_masks({"5.weight": model[5].weight}, 0.5))
    assert net.density() == pytest.approx((18 + 9) / (18 + 18))


def test_a_sparsifier_refuses_such_a_network_before_its_first_step(coloured, registry):
    @evil_lib.register("normed")
    def normed(shape):
        layers = nn.Linear(shape.numel(), 4), parametrizations.weight_norm(nn.Linear(4, 4)), nn.Linear(4, 4)
        return nn.Sequential(nn.Flatten(), *layers)

    assert tiny_run(coloured, "erm", network="normed", steps=2).result["density"] == 1
    for method in ("evil", "mrm", "rigl"):
        with pytest.raises(InputError, match="is computed"):
            tiny_run(coloured, method, network="normed", log_every=1, on_log=pytest.fail)
