"""Against values that DomainBed's own code computed, in float64."""

import json

import pytest
import torch
from helpers import ROOT, linear_trainer
from torch.nn.functional import cross_entropy

from evil_lib import penalties

VALUES = json.loads((ROOT / "tests/reference/domainbed_values.json").read_text(encoding="utf-8"))
METHODS = {
    "ERM": {},
    "IRM": {"irm_weight": 100, "irm_start": 3 / 8},
    "VREx": {"rex_weight": 10, "rex_start": 3 / 8},
    "GroupDRO": {"dro_eta": 0.5},
    "CORAL": {},
    "MMD": {},
}
DOMAINS = torch.arange(3).repeat_interleave(6)


def exact(values):
    return torch.tensor(values, dtype=torch.float64)


def test_the_penalties():
    given = VALUES["penalties"]
    features, logits = (exact(given[name]).flatten(0, 1) for name in ("features", "logits"))
    labels = torch.tensor(given["labels"]).flatten()
    ours = {
        "irm": penalties.irm(logits, labels, DOMAINS),
        "vrex": penalties.rex(logits, labels, DOMAINS),
        "coral": penalties.coral(features, DOMAINS),
        "mmd": penalties.mmd(features, DOMAINS),
    }
    assert {name: value.item() for name, value in ours.items()} == pytest.approx(
        given["expected"], abs=1e-8, rel=0
    )


@pytest.mark.parametrize("method", METHODS)
def test_eight_steps(method):
    given = VALUES["training"]
    inputs, labels = exact(given["inputs"]).flatten(0, 1), torch.tensor(given["labels"]).flatten()
    trainer = linear_trainer(method, inputs, labels, **METHODS[method])
    network = trainer.network
    for weight, values in zip(network.parameters(), given["initial"].values(), strict=True):
        weight.data.copy_(exact(values))
    for _ in range(8):
        trainer.advance()
    expected = given["methods"][method]
    torch.testing.assert_close(
        network.head.weight.data, exact(expected["head_weight_after"]), atol=1e-8, rtol=0
    )
    loss = cross_entropy(network(inputs), labels).item()
    assert loss == pytest.approx(expected["mean_cross_entropy_after"], abs=1e-8, rel=0)
