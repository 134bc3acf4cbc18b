import pytest
import torch
from helpers import same, state, tiny_run
from torch import nn

import data_prep
from data_prep.mnist import load_digits
from evil_lib import InputError, analysis, tables


def score(model, images, labels):
    logits = model(images)
    return logits[range(len(images)), labels] - logits.mean(1)


def test_a_linear_models_map_is_its_weights_times_the_change_from_the_mean_reference():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(60, 3)).double()
    images, references = torch.rand(2, 20, 3, 4, 5, dtype=torch.float64)  # more than go in one pass
    labels, weights = torch.randint(3, (20,)), model[1].weight.detach().view(3, 3, 4, 5)
    expected = ((weights[labels] - weights.mean(0)) * (images - references.mean(0))).sum(1)
    torch.testing.assert_close(analysis.saliency(model, images, labels, references), expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_map_adds_up_to_the_gain_in_score_and_the_model_stays_as_it_was(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(36, 3))
    images, reference, labels = 4 * torch.rand(3, 2, 5, 5), torch.rand(1, 2, 5, 5), torch.arange(3)
    before = state(model)
    with torch.no_grad():
        maps = analysis.saliency(model, images, labels, reference.expand(64, -1, -1, -1))
    assert model.training and same(model, before) and model[0].weight.requires_grad
    gain = score(model.eval(), images, labels) - score(model, reference.expand(3, -1, -1, -1), labels)
    torch.testing.assert_close(maps.sum((1, 2)), gain.detach(), atol=1e-3, rtol=0)


def test_references_must_look_like_the_inputs():
    images, labels = torch.rand(2, 1, 3, 3), torch.tensor([0, 1])
    for references in (images[:0], images[..., :2], images.byte()):
        with pytest.raises(InputError, match="references must be floats"):
            analysis.saliency(nn.Linear(3, 2), images, labels, references)


def test_maps_tell_a_network_that_reads_the_colour_from_one_that_reads_the_digit():
    biases = {"colour": (1, 1, 0), "digit": (0, 0, 0)}
    sets = {name: data_prep.load("full-colored-mnist", digits="sample", bias=biases[name]) for name in biases}
    runs = {name: tiny_run(data, "erm", steps=120, batch_size=16) for name, data in sets.items()}
    table, on_ink = tables.saliency(runs, sets["digit"], count=10), {}
    for name, rows in table.groupby("run"):
        ink = (
            load_digits("sample").images[sets["digit"].test.sources[rows.row.tolist()]].view(-1, 28, 28) > 30
        )
        evidence = torch.stack([torch.tensor(each) for each in rows.saliency]).clamp(min=0)
        on_ink[name] = (evidence * ink).sum() / evidence.sum()
        assert sorted(rows.label) == list("0123456789")
    assert on_ink["digit"] > 1.5 * on_ink["colour"]
