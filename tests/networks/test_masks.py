import copy

import pytest
import torch
from helpers import same, state, tiny_run, tiny_trainer
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy

from evil_lib import InputError
from evil_lib.methods.sparsity.first_mask import fisher, sensitivity
from evil_lib.sparsity import Masked, explore_variant, first_masks


@pytest.mark.parametrize("ranking", ["layer", "global"])
@pytest.mark.parametrize("sparsity", [0, 0.2, 0.6, 0.9])
def test_the_first_mask_has_the_exact_count_despite_ties(ranking, sparsity):
    generator = torch.Generator().manual_seed(0)
    scores = {
        name: torch.randint(-2, 3, shape, generator=generator)
        for name, shape in {"a": (7, 3), "b": (40,)}.items()
    }
    masks = first_masks(scores, sparsity, ranking)
    for pool in (["a"], ["b"]) if ranking == "layer" else (["a", "b"],):
        mask, size = (torch.cat([source[name].flatten() for name in pool]) for source in (masks, scores))
        assert (~mask).sum() == round(sparsity * len(mask))
        assert (size[~mask].abs() <= size[mask].abs().min()).all()


def test_fisher_and_sensitivity_match_their_definitions(coloured):
    trainer = tiny_trainer(coloured, "erm", advance=3)
    network, batch, before = trainer.network, trainer.data.batch(0, 4), state(trainer.network)
    information, saliency = fisher(network, batch), sensitivity(network, batch)
    assert same(network, before)
    assert network.training

    name = "block3.conv.weight"
    weight = network.featurizer.prunable()[name].detach()

    def loss(value, images, labels):
        return cross_entropy(functional_call(network, {f"featurizer.module.{name}": value}, images), labels)

    network.featurizer.module.layout = nn.Identity()
    network.eval()
    per_sample = vmap(grad(loss), (None, 0, 0))(weight, batch.images[:, None], batch.labels[:, None])
    torch.testing.assert_close(information[name], per_sample.square().mean(0))
    network.train()
    scale = torch.ones_like(weight, requires_grad=True)
    loss(weight * scale, batch.images, batch.labels).backward()
    torch.testing.assert_close(saliency[name], scale.grad)


def test_the_four_starts_differ_and_are_equally_dense(coloured):
    starts = ("magnitude", "fisher", "sensitivity", "random")
    featurizers = [tiny_trainer(coloured, "evil", advance=5, first_mask=s).network.featurizer for s in starts]
    assert len({featurizer.density() for featurizer in featurizers}) == 1
    assert len({tuple(f.masks["block2.conv.weight"].flatten().tolist()) for f in featurizers}) == 4


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("method", ["evil", "evil+dro+sam"])
def test_pruned_weights_keep_their_values_under_momentum_and_decay(coloured, method, optimizer):
    trainer = tiny_trainer(coloured, method, advance=4, optimizer=optimizer, weight_decay=0.1, swap_every=0.2)
    featurizer = trainer.network.featurizer
    for _ in range(16):
        before = state(featurizer.module)
        trainer.advance()
        assert len(featurizer.masks) == 2
        for name, mask in featurizer.masks.items():
            moved = featurizer.module.get_parameter(name) != before[name]
            assert not moved[~mask].any()
            assert moved[mask].any()
            assert before[name][~mask].all()


def test_pruned_weights_do_not_affect_predictions(coloured):
    model = tiny_run(coloured, "evil").model
    expected, altered = model(coloured.test.inputs), copy.deepcopy(model)
    for name, mask in altered.featurizer.masks.items():
        altered.featurizer.module.get_parameter(name).data[~mask] = 1e3
    assert torch.equal(altered(coloured.test.inputs), expected)
    altered.featurizer.set_masks({})
    assert not torch.equal(altered(coloured.test.inputs), expected)


def test_masks_are_saved_and_loaded_with_a_module():
    pruned, fresh = (Masked(nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5))) for _ in range(2))
    assert list(pruned.prunable()) == ["1.weight"]
    pruned.set_masks(first_masks(pruned.prunable(), 0.25))
    fresh.load_state_dict(pruned.state_dict())
    assert fresh.density() == 0.75
    assert torch.equal(fresh(torch.eye(3)), pruned(torch.eye(3)))


def test_a_partial_load_keeps_the_masks_and_a_dense_one_drops_them(coloured):
    model, dense = (tiny_run(coloured, method).model for method in ("evil", "erm"))
    model.load_state_dict({"head.bias": dense.head.bias}, strict=False)
    assert model.featurizer.density() == pytest.approx(0.4)
    model.load_state_dict(dense.state_dict())
    assert same(model, dense)


def test_frozen_reused_tied_and_reparametrised_layers():
    class Unusual(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(5))
            self.layers[1].requires_grad_(False)
            self.layers[3].weight = self.layers[2].weight
            nn.utils.parametrizations.weight_norm(self.layers[4]).requires_grad_(False)
            self.layers.append(self.layers[2])

        def forward(self, values, scale=1):
            for layer in self.layers:
                values = layer(values).tanh()
            return scale * values

    module, inputs = Masked(Unusual()), torch.randn(8, 4)
    assert list(module.prunable()) == ["layers.2.weight"]
    module.set_masks(first_masks(module.prunable(), 0.5))
    zeroed = copy.deepcopy(module.module)
    zeroed.layers[2].weight.data *= module.masks["layers.2.weight"]
    for _ in range(2):
        assert torch.equal(module(inputs, scale=2), zeroed(inputs, scale=2))
    batch = inputs, torch.arange(8) % 2
    assert explore_variant(module, batch, batch).gradients["layers.2.weight"].any()
    assert isinstance(module.module.layers[2].weight, nn.Parameter)


def test_wrong_masks_are_refused():
    module = Masked(nn.Linear(2, 2))
    with pytest.raises(InputError, match="Did you mean 'weight'"):
        module.set_masks({"wieght": torch.ones(2, 2, dtype=torch.bool)})
    with pytest.raises(InputError, match="boolean, of shape"):
        module.set_masks({"weight": torch.ones(2, dtype=torch.bool)})
    with pytest.raises(InputError, match="nothing to prune"):
        first_masks(module.prunable(), 0.5)
