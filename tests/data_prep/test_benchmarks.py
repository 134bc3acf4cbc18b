from dataclasses import replace

import pytest
import torch

import data_prep
from data_prep import InputError
from data_prep.bias import choose_attributes
from data_prep.catalogue import DATASETS
from data_prep.mnist import PALETTES, colour, load_digits, paint
from data_prep.preview import mosaic

MNIST = [name for name in DATASETS if name.endswith("mnist")]


def sample(name="full-colored-mnist", **options):
    return data_prep.load(name, digits="sample", **options)


@pytest.mark.parametrize("name", MNIST)
@pytest.mark.parametrize("data_seed", [0, 7])
def test_no_digit_serves_twice(name, data_seed):
    data, digits = sample(name, data_seed=data_seed), load_digits("sample")
    sources = torch.cat([split.sources for split in data.splits.values()])
    assert len(digits.images[sources].flatten(1).unique(dim=0)) == len(sources)
    assert not set(data.test.domains.tolist()) & set(data.train.domains.tolist())
    assert set(data.validation.domains.tolist()) == set(data.train.domains.tolist())


@pytest.mark.parametrize("name", MNIST)
def test_the_options_rebuild_the_same_data(name):
    data = sample(name)
    assert data_prep.load(name, **data.options).fingerprint() == data.fingerprint()
    assert sample(name, data_seed=1).fingerprint() != data.fingerprint()


def test_the_packaged_digits_are_balanced():
    digits = load_digits("sample")
    assert digits.labels.bincount().tolist() == [500] * 10
    assert digits.labels[digits.reserved].bincount().tolist() == [100] * 10


@pytest.mark.parametrize("ratio", [0, 0.3, 0.8, 0.99, 1])
def test_colour_agrees_with_class_at_the_stated_rate(ratio):
    labels = torch.arange(50_000) % 10
    colours = choose_attributes(labels, ratio, 10, torch.Generator().manual_seed(0))
    assert (colours == labels).double().mean() == pytest.approx(ratio + (1 - ratio) / 10, abs=0.005)


def test_each_domain_takes_its_own_ratio_and_keeps_its_digits():
    data = sample(bias=(1.0, 0.5, 0.0, 0.2))
    assert data.summary().bias_aligned.tolist() == pytest.approx([1, 0.55, 0.1] * 2 + [0.28], abs=0.06)
    assert torch.equal(data.test.sources, sample().test.sources)


def test_painting_by_hand():
    digit, green = torch.tensor([[[0, 51, 255]]], dtype=torch.uint8), torch.tensor([1])
    assert paint(digit, green, "background")[0, :, 0].T.tolist() == [[0, 128, 0], [51, 153, 51], [255] * 3]
    assert paint(digit, green, "digit")[0, :, 0].T.tolist() == [[0, 0, 0], [188, 143, 143], [188, 143, 143]]


def test_the_attribute_is_the_colour_in_the_picture():
    train = sample().train
    assert torch.equal(train.images[:, :, 0, 0].long(), PALETTES["background"][train.attributes])
    assert torch.equal(train.labels, load_digits("sample").labels[train.sources])


@pytest.mark.parametrize(("domain", "agreement"), [("+90%", 0.9), ("+80%", 0.8), ("-90%", 0.1)])
def test_colored_mnist_follows_domainbed(domain, agreement):
    digits, ink = torch.arange(40_000) % 10, torch.ones(40_000, 1, 1, dtype=torch.uint8)
    images, labels, colours = colour(ink, digits, domain, torch.Generator().manual_seed(0))
    assert (labels == (digits < 5)).double().mean() == pytest.approx(0.75, abs=0.01)
    assert (labels == colours).double().mean() == pytest.approx(agreement, abs=0.01)
    assert torch.equal(images[:, :, 0, 0].long(), torch.nn.functional.one_hot(colours))


def test_rotation_matches_scipy():
    from scipy.ndimage import rotate

    data = sample("rotated-mnist", test_domain=30)
    originals = load_digits("sample").images[data.test.sources[:20]].double().numpy()
    expected = rotate(originals, 30, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    assert abs(data.test.images[:20, 0].numpy() - expected).max() <= 1
    assert data.summary().domain.tolist() == ["0", "15", "45", "60", "75"] * 2 + ["30"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rotate-mnist", {}, "Did you mean 'rotated-mnist'"),
        ("full-colored-mnist", {"bais": (1, 0)}, "Did you mean 'bias'"),
        ("full-colored-mnist", {"bias": (0.8,)}, "a last one for the test domain"),
        ("full-colored-mnist", {"bias": (80, 60, 0)}, "bias must be from 0 to 1"),
        ("full-colored-mnist", {"paint": "digits"}, "Did you mean 'digit'"),
        ("rotated-mnist", {"test_domain": "90"}, "Choose from: 0, 15, 30"),
    ],
)
def test_wrong_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        sample(name, **options)


def test_a_mosaic_fills_column_by_column():
    images = torch.arange(5, dtype=torch.uint8).reshape(5, 1, 1, 1)
    assert mosaic(images, rows=3)[::2, ::2, 0].tolist() == [[0, 3], [1, 4], [2, 255]]


def test_the_jupyter_view_keeps_names_as_text():
    html = replace(sample(), name="<b>", domains=('"><i>', "b", "c"))._repr_html_()
    assert html.count("<img") == 3
    assert "<b>" not in html
    assert "<i>" not in html
