"""What belongs together stays on one side of every split."""

import io
import json
import shutil
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import tiny_run
from PIL import Image
from torchvision.datasets import ImageFolder

import data_prep
from data_prep import InputError, from_arrays, from_dataset
from data_prep.photos.build import held_out


def blocks(count, seed=0):
    """Pictures that do not resemble each other."""
    squares = np.random.default_rng(seed).integers(20, 236, (count, 4, 4, 3), dtype=np.uint8)
    return squares.repeat(8, 1).repeat(8, 2)


def jpeg(image, quality):
    image.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file)


def save(root, files):
    for path, pixels in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(pixels)).save(root / path)
    return root


def owners(data, owner_of):
    """By split. `owner_of` takes a file's path, or else an image's place."""
    places = data.origins or range(10**6)
    return [{owner_of(places[at]) for at in split.sources.tolist()} for split in data.splits.values()]


def assert_apart(sets):
    assert all(sets) and not any(one & other for one, other in combinations(sets, 2))


def scans(root, **columns):
    """A table of 20 patients with 4 scans each. A column is a function of the patient and the scan."""
    pairs = list(product(range(20), range(4)))
    save(root, {f"{p}-{s}.png": image for (p, s), image in zip(pairs, blocks(80), strict=True)})
    columns = {"file": lambda p, s: f"{p}-{s}.png", "diagnosis": lambda p, s: p % 2} | columns
    table = pd.DataFrame({name: [cell(*pair) for pair in pairs] for name, cell in columns.items()})
    table.to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


def patient(path):
    return path.split("-")[0]


@pytest.mark.parametrize(
    "heading", ["patient_id", "Patient ID", "subject", "lesion_id", "videoName", "case_no"]
)
def test_the_usual_headings_keep_a_subject_in_one_split(tmp_path, heading):
    table = scans(tmp_path, **{heading: lambda p, s: f"P{p}"})
    for source in (table, tmp_path):
        data = data_prep.load(source, image_size=16)
        assert_apart(owners(data, patient))
        assert [len(split) for split in data.splits.values()] == [56, 8, 16]
        assert (data.findings.record()["subjects"], list(data.findings.ignored_columns)) == (heading, [])


@pytest.mark.parametrize("folder", ["{label}", "north/{label}"])
@pytest.mark.parametrize(("heading", "options"), [("patient", {}), ("herd", {"subject_column": "herd"})])
def test_a_table_beside_class_folders_gives_the_subjects(tmp_path, folder, heading, options):
    names = [f"{n // 4}-{n}" for n in range(80)]
    places = [folder.format(label="ab"[n // 4 % 2]) for n in range(80)]
    places[:8] = [place.replace("north", "south") for place in places[:8]]
    save(tmp_path, {f"{places[n]}/{names[n]}.png": image for n, image in enumerate(blocks(80))})
    pd.DataFrame({"image_id": names, heading: map(patient, names)}).to_csv(
        tmp_path / "metadata.csv", index=False
    )
    data = data_prep.load(tmp_path, image_size=16, **options)
    assert (data.classes, data.findings.subjects) == (("a", "b"), heading)
    assert_apart(owners(data, lambda path: patient(path.rpartition("/")[2])))
    with pytest.raises(InputError, match="flock"):
        data_prep.load(tmp_path, image_size=16, subject_column="flock")


def test_domains_that_are_called_val_or_test_are_not_trained_on():
    domains = np.repeat(["train", "extra", "val", "test1", "test2"], 10)
    data = from_arrays(blocks(50), [0, 1] * 25, domains, test_domain="test1")
    assert {data.domains[at] for at in data.train.domains.tolist()} == {"train", "extra"}


def test_another_heading_is_named_and_none_turns_it_off(tmp_path):
    table = scans(tmp_path, herd=lambda p, s: p, patient=lambda p, s: p % 2)
    options = {"image_size": 16, "label_column": "diagnosis", "group_column": "none"}
    assert_apart(owners(data_prep.load(table, subject_column="herd", **options), patient))
    train, _, test = owners(data_prep.load(table, subject_column="none", **options), patient)
    assert train & test
    with pytest.raises(InputError, match=r"same patient.*subject_column=none"):
        data_prep.load(table, **options)
    with pytest.raises(InputError, match="Did you mean 'herd'"):
        data_prep.load(table, subject_column="herds", **options)


def test_the_widest_known_subject_counts_and_unknown_ones_are_not_one_subject(tmp_path):
    known = {"patient_id": lambda p, s: p if p < 10 else "", "lesion_id": lambda p, s: s if p < 10 else p}
    assert_apart(owners(data_prep.load(scans(tmp_path, **known), image_size=16), patient))
    unknown = data_prep.load(scans(tmp_path, patient_id=lambda p, s: ("", "NaN")[s % 2]), image_size=16)
    assert unknown.fingerprint() == data_prep.load(scans(tmp_path), image_size=16).fingerprint()


def test_subjects_of_arrays_datasets_and_file_names_with_several_classes_each(tmp_path):
    images, labels, subjects = blocks(80), np.arange(80) % 2, np.arange(80) // 4
    rows = [
        {"image": x, "label": y, "patient_id": p} for x, y, p in zip(images, labels, subjects, strict=True)
    ]
    for data in (
        from_arrays(images, labels, subjects=subjects),
        from_dataset(rows),
        from_dataset(list(zip(images, labels, subjects, strict=True)), subject_column=2),
    ):
        assert_apart(owners(data, lambda row: row // 4))
    save(tmp_path, {f"{'ab'[n % 2]}/Patient{n // 4:02}_{n}.png": images[n] for n in range(80)})
    assert_apart(owners(data_prep.load(tmp_path, image_size=16), lambda path: path[9:11]))


@pytest.mark.parametrize("place", [{"split": ("train", "test")}, {"domain": ("north", "south")}])
def test_a_subject_of_the_users_own_test_set_is_not_trained_on(tmp_path, place):
    ((role, (trained, tested)),) = place.items()
    where = {role: lambda p, s: tested if p < 4 or (p, s) == (4, 0) else trained}
    with pytest.warns(UserWarning, match=r"3 \(they share patient_id with test images\)"):
        data = data_prep.load(scans(tmp_path, patient_id=lambda p, s: p, **where), image_size=16)
    assert_apart(owners(data, patient))
    assert (len(data.test), len(data.train) + len(data.validation)) == (17, 60)


COPIES = {
    "equal": lambda image: image,
    "saved again": lambda image: jpeg(image, 60),
    "smaller": lambda image: image.resize((20, 20)),
    "larger and squeezed": lambda image: jpeg(image.resize((90, 70)), 80),
}


@pytest.mark.parametrize("copy", COPIES)
def test_copies_stay_together_in_folders_domains_and_lists(tmp_path, copy):
    originals = [Image.fromarray(image) for image in blocks(40)]
    images, labels = originals + [COPIES[copy](image) for image in originals], np.arange(80) % 2
    assert_apart(owners(from_arrays(images, labels, image_size=16), lambda row: row % 40))
    save(tmp_path, {f"{'ab'[n % 2]}/{n}.png": image for n, image in enumerate(images)})
    assert_apart(owners(data_prep.load(tmp_path, image_size=16), lambda path: int(path[2:-4]) % 40))
    domains = ["a"] * 40 + ["b"] * 40 + ["c"] * 6
    data = from_arrays([*images, *blocks(6, seed=1)], [*labels, *labels[:6]], domains, image_size=16)
    assert_apart(owners(data, lambda row: row % 40 if row < 80 else row))


def test_copies_of_deep_images_are_found_and_a_dimmer_image_is_no_copy():
    frames = blocks(30)[..., 0] * 9.7
    images = [*frames, *frames.repeat(2, 1).repeat(2, 2), *(frames[:10] / 3)]
    with pytest.warns(UserWarning, match=r"5 \(copies of test"):
        data = from_arrays(images, [0, 1] * 35, splits=["test"] * 5 + ["train"] * 65, image_size=16)
    assert [entry.item for entry in data.findings.left_out] == [f"image {row}" for row in range(30, 35)]


def test_the_test_set_stays_whole_and_its_copies_are_left_out_and_counted(tmp_path):
    images = blocks(40)
    files = {
        f"{('train', 'train', 'val', 'test')[n // 10]}/{'ab'[n % 2]}/{n}.png": images[n] for n in range(40)
    }
    clean = data_prep.load(save(tmp_path, files), image_size=16)
    shutil.copy(tmp_path / "test/a/30.png", tmp_path / "train/a/same.png")
    Image.fromarray(images[31]).resize((50, 50)).save(tmp_path / "val/b/larger.jpg")
    Image.fromarray(images[20]).save(tmp_path / "train/a/again.jpg")
    with pytest.warns(UserWarning, match=r"2 \(copies of test images\) and 1 \(copies of validation"):
        data = data_prep.load(tmp_path, image_size=16)
    assert owners(data, str) == owners(clean, str)
    assert "2 (copies of test images)" in repr(data)
    stored = json.dumps(tiny_run(data, "erm", network="small-cnn", steps=1).result["data"]["left_out"])
    assert json.loads(stored) == {"copies of test images": 2, "copies of validation images": 1}
    assert len(data_prep.inspect(tmp_path, image_size=16).findings.duplicates) == 3


@pytest.mark.parametrize(("count", "noise"), [(20, 1), (40, 6), (200, 2)])
def test_a_production_line_splits_as_any_other_set(count, noise):
    parts = blocks(1) + np.random.default_rng(0).normal(0, noise, (count, 32, 32, 3))
    parts[1::2, 4:10, 4:10] = 0  # the fault
    parts, labels = parts.clip(0, 255).astype(np.uint8), np.arange(count) % 2
    drawn = from_arrays(parts, labels)
    assert drawn.fingerprint() == from_arrays(parts, labels, preparation=1).fingerprint()
    given = from_arrays(parts, labels, splits=["test"] * 6 + ["train"] * (count - 6))
    assert not given.findings.left_out
    twice = from_arrays(np.concatenate([parts, parts]), [*labels, *labels])
    assert_apart(owners(twice, lambda row: row % count))


def test_a_set_of_one_picture_a_class_is_refused():
    with pytest.raises(InputError, match="too few different pictures"):
        from_arrays(blocks(2).repeat(10, 0), [0] * 10 + [1] * 10)


def test_whole_units_of_any_sizes_are_held_out_and_come_to_about_a_fifth():
    for seed in range(50):
        sizes = np.random.default_rng(seed).integers(1, 9, 2 + seed)
        units = pd.Series(np.arange(len(sizes)).repeat(sizes))
        chosen = units.index.isin(held_out(units, seed, 0))
        assert_apart([set(units[chosen]), set(units[~chosen])])
        assert abs(chosen.sum() - len(units) / 5) <= sizes.max()


def test_thousands_of_pictures_are_told_from_their_copies():
    images = blocks(1500)[:, ::2, ::2]
    noisy = images + np.random.default_rng(1).integers(0, 3, images.shape, dtype=np.uint8)
    with pytest.warns(UserWarning, match="copies of test"):
        data = from_arrays([*images, *noisy[::3]], [0, 1] * 1000, splits=["train"] * 1500 + ["test"] * 500)
    assert [entry.item for entry in data.findings.left_out] == [f"image {row}" for row in range(0, 1500, 3)]


@pytest.mark.parametrize("places", [("train", "test"), ("north", "south"), ("video1", "video2")])
def test_a_subject_in_a_path_is_the_same_in_every_split_and_domain(tmp_path, places):
    images = blocks(44)
    files = {f"{places[n >= 34]}/{'ab'[n % 2]}/patient{n // 4}_{n}.png": images[n] for n in range(44)}
    with pytest.warns(UserWarning, match=r"2 \(they share the subject"):
        data = data_prep.load(save(tmp_path, files), image_size=16)
    assert_apart(owners(data, lambda path: path.split("patient")[1].split("_")[0]))


def test_the_names_of_a_datasets_files_give_its_subjects(tmp_path):
    images = blocks(80)
    save(tmp_path, {f"{'ab'[n // 40]}/patient{n // 4:02}_{n:02}.png": images[n] for n in range(80)})
    paths = sorted(tmp_path.rglob("*.png"))
    for data in (from_dataset(ImageFolder(tmp_path)), from_arrays(paths, np.arange(80) // 40)):
        assert_apart(owners(data, lambda row: row // 4))
