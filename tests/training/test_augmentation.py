"""The batched augmentation against torchvision's, which DomainBed uses."""

from dataclasses import replace

import pytest
import torch
from helpers import same, tiny_run, tiny_trainer
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional

import data_prep
from evil_lib.randomness import stream
from evil_lib.training import augmentation
from evil_lib.training.evaluation import predict

IMAGES = torch.rand(6, 3, 20, 20, generator=stream(0))


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_a_colour_change_is_torchvisions(name):
    amounts, images = torch.linspace(-0.3, 0.3, 6), IMAGES.clone()
    images[:, :, 0] = 0.5  # grey has no hue
    theirs = [
        getattr(functional, f"adjust_{name}")(image, float(amount) + (name != "hue"))
        for image, amount in zip(images, amounts, strict=True)
    ]
    ours = getattr(augmentation, name)(images, amounts[:, None, None, None]).clamp(0, 1)
    torch.testing.assert_close(ours, torch.stack(theirs), atol=1e-5, rtol=0)


def test_a_crop_is_torchvisions_but_for_its_border():
    boxes, flipped = torch.tensor([[2, 1, 16, 18]] * 6) / 20, torch.arange(6) % 2 == 1
    theirs = functional.resized_crop(IMAGES, 1, 2, 18, 16, [20, 20])
    theirs[flipped] = theirs[flipped].flip(3)
    ours = augmentation.crop(IMAGES, boxes, flipped)
    torch.testing.assert_close(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1], atol=1e-5, rtol=0)


def test_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    canvas = torch.empty(1, 500, 500)
    theirs = torch.tensor(
        [RandomResizedCrop.get_params(canvas, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    )
    ours, levels = augmentation.draw_boxes(2000, stream(0)), torch.tensor([0.1, 0.5, 0.9])
    torch.testing.assert_close(
        ours.quantile(levels, 0), (theirs / 500).quantile(levels, 0), atol=0.012, rtol=0
    )


def test_a_tenth_is_grey_and_the_input_is_left_alone():
    images = IMAGES.repeat(200, 1, 1, 1)
    changed = augmentation.transform(images, draws := augmentation.draw(len(images), stream(1)), False)
    torch.testing.assert_close(augmentation.transform(images, draws, fixed_shapes=True), changed)
    assert (changed[:, 0] == changed[:, 1]).all(2).all(1).float().mean() == pytest.approx(0.1, abs=0.025)
    assert 0 <= changed.min() <= changed.max() <= 1
    assert torch.equal(images[:6], IMAGES)


def test_only_training_batches_are_augmented(coloured):
    augmented = replace(coloured, augment=True)
    plain, varied = (tiny_trainer(data, "erm").data.batch(3, 8) for data in (coloured, augmented))
    assert torch.equal(plain.labels, varied.labels)
    assert (plain.images != varied.images).flatten(1).any(1).all()
    run = tiny_run(augmented, "erm")
    hits = predict(run.model, coloured.validation.images).argmax(1) == coloured.validation.labels
    assert (
        run.result["validation_accuracy"] == run.history.validation_accuracy.iloc[-1] == hits.double().mean()
    )
    assert same(run.model, tiny_run(augmented, "erm", log_every=1).model)


def test_a_shift_moves_whole_pixels_and_repeats_the_edge():
    images, draws = torch.rand(40, 3, 32, 32, generator=stream(0)), augmentation.draw_shifts(40, stream(1))
    moves, padded = (2 * draws).round().long() + 2, torch.nn.functional.pad(images, (2,) * 4, "replicate")
    expected = [image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, moves, strict=True)]
    assert torch.equal(augmentation.transform(images, draws, False), torch.stack(expected))
    assert set(moves.flatten().tolist()) == set(range(5))


@pytest.mark.parametrize(
    ("options", "kept"), [({}, True), ({"augment": "domainbed"}, False), ({"augment": True}, False)]
)
def test_own_images_keep_their_sides_and_colours_unless_asked(options, kept):
    images = torch.randint(0, 40, (40, 3, 16, 16), generator=stream(0), dtype=torch.uint8)
    images[:, 0, :, :8] = 200  # red on the left
    trainer = tiny_trainer(data_prep.from_arrays(images, [0, 1] * 20, **options), "erm", network="small-cnn")
    batch = trainer.data.batch(0, 24).images
    assert bool((batch[:, 0, :, :7] == 200 / 255).all()) is kept
