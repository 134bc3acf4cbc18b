"""The layouts in which people keep image sets. A picture's pixels say what it is, so a misreading shows."""

import json
import re
import warnings
from collections import Counter
from itertools import count, product

import numpy as np
import pytest
from helpers import tiny_run
from PIL import Image

import data_prep
from data_prep import InputError
from data_prep.preview import TILE
from evil_lib.cli import main

CLASSES = ("heron", "sea otter", "wren")
SPLITS = ("train", "validation", "test")
NUMBERS = count()


def save(path, label, split=0, group=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(next(NUMBERS)).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    pixels[0, 0] = label, split, group
    Image.fromarray(pixels).save(path, format="png")


def fill(root, patterns, classes=CLASSES, each=5):
    """`patterns` are by the number of their split. Returns (path, label, split, group) rows."""
    rows = []
    for (split, pattern), label, n in product(patterns.items(), range(len(classes)), range(each)):
        path = pattern.format(c=classes[label], k=label, n=n, i=label * each + n, s=split)
        save(root / path, label, split, n % 2)
        rows.append((path, label, split, n % 2))
    return rows


def write(path, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


def load(source, **options):
    with warnings.catch_warnings(action="ignore"):
        return data_prep.load(source, image_size=16, **options)


def check(data, stated, total, groups=False):
    """Every image is there with its class, and in its split as far as those are `stated`."""
    assert sum(map(len, data.splits.values())) == total
    for number, split in enumerate(data.splits.values()):
        label, meant, group = split.images[:, :, 0, 0].T.tolist()
        assert (split.labels.tolist(), set(meant)) == (label, {number if number in stated else 0})
        assert not groups or split.attributes.tolist() == group


FOLDERS = {
    "training and testing": {0: "Training/{c}/{n}.png", 2: "Testing/{c}/{n}.png"},
    "train and dev": {0: "train/{c}/{n}.png", 2: "dev/{c}/{n}.png"},
    "run together": {0: "TrainSet/{c}/{n}.png", 2: "testset/{c}/{n}.png"},
    "three": {0: "train/{c}/{n}.png", 1: "valid/{c}/{n}.png", 2: "test/{c}/{n}.png"},
    "three, in words": {0: "Train data/{c}/{n}.png", 1: "Val-data/{c}/{n}.png", 2: "TEST_DATA/{c}/{n}.png"},
    "unpacked twice": {0: "seg_train/seg_train/{c}/{n}.png", 2: "seg_test/seg_test/{c}/{n}.png"},
    "in a wrapper": {0: "data/train/{c}/{n}.png", 2: "data/test/{c}/{n}.png"},
    "a level of images": {0: "amazon/Images/{c}/{n}.png", 2: "webcam/imgs/{c}/{n}.png"},
    "a level in one domain": {0: "amazon/{c}/{n}.png", 2: "webcam/images/{c}/{n}.png"},
    "any shared level": {0: "amazon/256px/{c}/{n}.png", 2: "webcam/256px/{c}/{n}.png"},
    "a pool": {0: "{c}/{n}.png"},
    "a pool in a wrapper": {0: "birds/{c}/{n}.png"},
    "a pool with a level": {0: "{c}/images/{n}.png"},
    "only train": {0: "train/{c}/{n}.png"},
    "class_number": {0: "train/{c}_{n}.png", 2: "test/{c}_{n}.png"},
    "class.number": {0: "train/{c}.{n}.png", 1: "val/{c}-{n}.png", 2: "test/{c} ({n}).png"},
    "number_class": {0: "train/{c}/{n}.png", 2: "test/{n}_{c}.png"},
    "number_number": {0: "training/{k}_{n}.png", 2: "evaluation/{k}_{n}.png"},
    "names alone": {0: "{c}{n}.png"},
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_folders_and_names_give_the_classes_and_splits(tmp_path, layout):
    rows = fill(tmp_path, FOLDERS[layout])
    check(data := load(tmp_path), FOLDERS[layout], len(rows))
    assert data.classes in (CLASSES, ("0", "1", "2"))
    assert load(tmp_path, **{k: v for k, v in data.options.items() if k != "image_size"}).fingerprint() == (
        data.fingerprint()
    )


def test_splits_are_drawn_by_class_and_by_the_seed(tmp_path):
    for label, size in enumerate((50, 10, 3)):
        for n in range(size):
            save(tmp_path / ("bus", "car", "train")[label] / f"{n}.png", label)
    save(tmp_path / "bus/more/0.png", 0)
    first, again, other = (load(tmp_path, data_seed=seed) for seed in (0, 0, 1))
    for data in (first, other):
        assert [split.labels.bincount().tolist() for split in data.splits.values()] == [
            [33, 7, 1],
            [8, 1, 1],
            [10, 2, 1],
        ]
        assert len({source for split in data.splits.values() for source in split.sources.tolist()}) == 64
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()
    assert "with splits drawn by class" in repr(first)


@pytest.mark.parametrize(
    "classes", [("A", "a", "b"), ("Б", "б", "в"), ("a_X", "a_x", "b"), ("May", "may", "z")]
)
def test_classes_that_differ_in_case_and_lie_side_by_side_stay_apart(tmp_path, classes):
    rows = fill(tmp_path, {0: "train/{c}/{n}.png", 2: "test/{c}/{n}.png"}, classes)
    check(data := load(tmp_path), {0, 2}, 30)
    assert data.classes == classes
    if classes[0] != "May":
        table = [("path", "label"), *((path, classes[label]) for path, label, *_ in rows)]
        assert load(write(tmp_path / "all.csv", table)).classes == classes


def test_a_word_in_two_cases_in_one_domain_only_is_one_class_with_a_warning(tmp_path):
    fill(tmp_path, {0: "train/{c}/{n}.png", 2: "test/{c}/{n}.png"})
    save(tmp_path / "train/Wren/9.png", 2)
    with pytest.warns(UserWarning, match="'Wren' and 'wren' count as one class"):
        check(data_prep.load(tmp_path, image_size=16), {0, 2}, 31)


def test_flat_folders_are_domains_if_one_is_named(tmp_path):
    fill(tmp_path, {0: "day/{c}_{n}.png", 2: "night/{c}_{n}.png"})
    with pytest.warns(UserWarning, match="name one of them as the test_domain"):
        assert data_prep.load(tmp_path, image_size=16).classes == ("day", "night")
    check(load(tmp_path, test_domain="night"), {0, 2}, 30)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ({0: "train/{i}.png", 2: "test/{i}.png"}, "Nothing in .* gives the classes.*test/0.png"),
        ({0: "birds/day/{c}/{n}.png", 1: "birds/night/{c}/{n}.png"}, "birds"),
        (
            {0: "train/{i}.png", 1: "test/{i}.png", 2: "a/{i}.png", 3: "b/{i}.png"},
            "test and train .* as classes",
        ),
        ({0: "{c}/patient{n}/0.png", 1: "{c}/patient{n}/1.png"}, "patient0 and patient1 .* as classes"),
        ({0: "IMG_{i}.png", 1: "DSC_{i}.png"}, "Nothing in .* gives the classes"),
        (
            {0: "train/{c}/{n}.png", 1: "test1/{c}/{n}.png", 2: "test2/{c}/{n}.png"},
            "test1 or test2.*test_domain",
        ),
    ],
)
def test_an_unclear_folder_is_named(tmp_path, patterns, message):
    fill(tmp_path, patterns)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "separator", "header", "more"),
    [
        ("val/val_annotations.txt", "\t", [], (0, 0, 15, 15)),
        ("val/labels.txt", " ", [], ()),
        ("val/images.csv", ";", [("Image ID", "Category")], ()),
        ("validation_labels.tsv", "\t", [], ()),
    ],
)
def test_a_flat_folder_beside_class_folders_takes_its_table(tmp_path, name, separator, header, more):
    classes = ("n01", "n02", "n03")
    rows = fill(tmp_path, {0: "train/{c}/images/{n}.png", 2: "val/images/val_{i}.png"}, classes)
    save(tmp_path / "test/images/test_0.png", 9)
    table = [(path.rpartition("/")[2], classes[label], *more) for path, label, split, _ in rows if split]
    write(tmp_path / name, [*header, *table], separator)
    write(tmp_path / "words.txt", [("n01", "heron")])
    with pytest.warns(UserWarning, match="no class are not used: 1, such as test/images/test_0.png"):
        check(data_prep.load(tmp_path, image_size=16), {0, 2}, 30)


@pytest.mark.parametrize("separator", [" ", "   ", "\t", ",", ";"])
@pytest.mark.parametrize(
    "names", ["train.txt val.txt test.txt", "lists/Training.csv lists/dev.csv lists/x_test.csv"]
)
def test_lists_without_a_header(tmp_path, separator, names):
    rows = fill(tmp_path, dict.fromkeys(range(3), "files/set {s}/{i}.png"))
    for number, name in enumerate(names.split()):
        title = [("My birds",)] * (number == 1)
        write(tmp_path / name, title + [(p, y + 1) for p, y, s, _ in rows if s == number], separator)
    check(load(tmp_path), {0, 1, 2}, 45)


def test_lists_of_several_domains_are_read_when_asked_for(tmp_path):
    for domain in ("real", "sketch"):
        rows = fill(tmp_path, {0: domain + "/{c}/{n}.png", 2: domain + "/{c}/t{n}.png"})
        for split in (0, 2):
            write(
                tmp_path / f"{domain}_{SPLITS[split]}.txt", [row[:2] for row in rows if row[2] == split], " "
            )
    with pytest.warns(UserWarning, match="real_test.txt is not read.*image_root"):
        assert len(data_prep.load(tmp_path, image_size=16).test) == 30
    check(data := load(tmp_path, image_root=tmp_path, test_domain="real"), {0, 2}, 30)
    assert data.domains == ("real", "sketch")


@pytest.mark.parametrize("name", ["{}/metadata.csv", "{}/metadata.jsonl", "{}/_annotations.csv", "{}.csv"])
def test_a_table_for_each_split(tmp_path, name):
    rows = fill(tmp_path, {0: "train/{i}.png", 2: "test/{i}.png"})
    for split in (0, 2):
        table = [(path.partition("/")[2], CLASSES[label]) for path, label, s, _ in rows if s == split]
        lines = [(json.dumps({"file_name": path, "label": label}),) for path, label in table]
        write(
            tmp_path / name.format(SPLITS[split]),
            lines if "jsonl" in name else [("file_name", "label"), *table],
        )
    check(load(tmp_path), {0, 2}, 30)


@pytest.mark.parametrize("held", ["test", "valid"])
def test_one_table_over_the_folders_of_splits_keeps_them(tmp_path, held):
    rows = fill(tmp_path, {0: "train/{i}.png", 2: held + "/{i}.png"})
    table = write(tmp_path / "metadata.csv", [("file_name", "label"), *(row[:2] for row in rows)])
    for source in (tmp_path, table):
        check(load(source), {0, 2}, 30)
    assert "drawn by class" in load(table, split_column="none").recipe


def test_an_image_in_two_splits_is_refused_and_a_test_table_without_labels_is_left_out(tmp_path):
    rows = fill(tmp_path, {0: "train/{i}.png"})
    write(tmp_path / "train.csv", [("id", "breed"), *((i, row[1]) for i, row in enumerate(rows))])
    write(tmp_path / "test.csv", [("id",), (7,)])
    with pytest.warns(UserWarning, match="test.csv has no label column"):
        check(data_prep.load(tmp_path, image_size=16), {0}, 15)
    write(tmp_path / "test.csv", [("id", "breed"), (7, 1)])
    with pytest.raises(InputError, match=r"test.csv and .*train.csv say different things of train/7.png"):
        load(tmp_path)


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    root = tmp_path_factory.mktemp("birds")
    rows = fill(root, dict.fromkeys(range(3), "aligned/{s}-{i}.png"), CLASSES[:2])
    return root, rows


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    ("header", "options", "group"),
    [
        ("img_id img_filename y split place", {}, "place"),
        ("id filename y split a", {}, "a"),
        ("no Photo Target Partition Background", {}, "Background"),
        ("n f k Fold Scene", {"label_column": "k", "split_column": "fold", "group_column": "scene"}, "Scene"),
    ],
)
def test_a_table_with_groups_and_numbered_splits(birds, separator, header, options, group):
    root, rows = birds
    table = write(root / "birds.csv", [header.split(), *((n, *row) for n, row in enumerate(rows))], separator)
    check(data := load(table, **options), {0, 1, 2}, 30, groups=True)
    assert f"by class and {group}. Ignored columns: {header.split()[0]}." in repr(data)


@pytest.mark.parametrize("original", [False, True])
def test_attributes_with_their_splits_in_a_second_file(tmp_path, original):
    rows = fill(tmp_path, dict.fromkeys(range(3), "aligned/aligned/{s}{i:05}.png"), CLASSES[:2])
    names = [row[0].rpartition("/")[2] for row in rows]
    suffix, separator = ("txt", "  ") if original else ("csv", ",")
    attributes = [(name, 1, 2 * row[1] - 1, 2 * row[3] - 1) for name, row in zip(names, rows, strict=True)]
    header = (
        [(30,), ("Smiling", "Blond_Hair", "Male")]
        if original
        else [("image_id", "Smiling", "Blond_Hair", "Male")]
    )
    table = write(tmp_path / f"list_attr.{suffix}", header + attributes, separator)
    splits = [("image_id", "partition")] * (not original) + [
        (n, row[2]) for n, row in zip(names, rows, strict=True)
    ]
    write(tmp_path / f"list_eval_partition.{suffix}", splits, separator)
    options = {"label_column": "Blond_Hair", "group_column": "male"}
    check(load(table, **options), {0, 1, 2}, 30, groups=True)
    with pytest.raises(InputError, match=r"no label column.*Smiling, Blond_Hair, Male"):
        load(table)
    write(tmp_path / f"list_eval_partition.{suffix}", splits[:-1], separator)
    with pytest.raises(InputError, match=r"gives no split for 200009.png.*split_column=none"):
        load(table, **options)
    assert "drawn by class" in load(table, split_column="none", **options).recipe


def test_ids_without_a_suffix_in_a_folder_that_is_found_or_named(tmp_path, monkeypatch):
    rows = fill(tmp_path, {0: "pics/{i:03}.JPG"})
    table = write(tmp_path / "labels.csv", [("id", "breed"), *((row[0][5:8], row[1]) for row in rows)])
    check(found := load(table), {0}, 15)
    assert load(tmp_path).fingerprint() == found.fingerprint()
    fill(tmp_path, {0: "masks/{i:03}.png"})
    with pytest.raises(InputError, match=r"in both .*masks and .*pics. Choose with image_root"):
        load(table)
    monkeypatch.chdir(tmp_path.parent)
    for folder in ("pics", tmp_path / "pics", f"{tmp_path.name}/pics"):
        named = load(table, image_root=folder)
        assert (named.fingerprint(), named.options) == (found.fingerprint(), found.options)
    save(tmp_path / "pics/003.png", 0)
    with pytest.raises(InputError, match=r"003 may be 003.JPG or 003.png"):
        load(table, image_root="pics")


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        (
            "path,label,split,group",
            {"label_column": "lable"},
            "Unknown label_column 'lable'. Did you mean 'label'",
        ),
        ("path,label,split,group", {"domain_column": "site"}, "Unknown domain_column 'site'"),
        (
            "path,label,split,group",
            {"image_root": "nowhere"},
            "image_root is 'nowhere', which is not a folder",
        ),
        ("path,label,group,split", {}, "line 2: Unknown split '0'.*0, 1 and 2.*split_column=none"),
        ("path,target,split,category", {}, "could be the label: 'target' and 'category'.*label_column"),
        ("path,x,y,breed", {}, "no label column"),
        ("", {}, "4 columns and needs a header.*label_column=2"),
    ],
)
def test_an_unclear_table_names_the_option_that_settles_it(birds, header, options, message):
    root, rows = birds
    with pytest.raises(InputError, match=message):
        load(write(root / "birds.csv", [(header,), *rows]), **options)


@pytest.mark.parametrize("form", ["{}.0", "{:.18e}", "{:.0E}"])
def test_numbers_are_read_as_programs_write_them(birds, form):
    root, rows = birds
    table = [(path, *map(form.format, (2 * y - 1, split, group))) for path, y, split, group in rows]
    table[0] = (table[0][0], "−１", *table[0][2:])
    check(data := load(write(root / "birds.csv", [("path", "y", "split", "a"), *table])), {0, 1, 2}, 30, True)
    assert data.classes == ("-1", "1")
    table[0] = (*table[0][:3], "NaN")
    with pytest.warns(UserWarning, match="each group is a number, except 'NaN'"):
        data_prep.load(write(root / "birds.csv", [("path", "y", "split", "a"), *table]), image_size=16)


@pytest.mark.parametrize(
    "pattern",
    ["{d}/{s}/{c}/{n}.png", "{d}/{c}/{s}/{n}.png", "{s}/{d}/{c}/{n}.png", "{d}/{s}/images/{c}/{n}.png"],
)
@pytest.mark.parametrize("names", [("train", "val"), ("Training", "crossval", "test")])
def test_splits_and_domains_at_any_level(tmp_path, pattern, names):
    for group, (split, name) in product(range(3), enumerate(names)):
        for label, n in product(range(3), range(2)):
            save(
                tmp_path / pattern.format(d="xyz"[group], s=name, c=CLASSES[label], n=n), label, split, group
            )
    data = data_prep.load(tmp_path, image_size=16, test_domain="y")
    assert (data.classes, data.domains) == (CLASSES, ("x", "y", "z"))
    tested = {(2, 1)} if "test" in names else {(0, 1), (1, 1)}
    for split, places in zip(data.splits.values(), ({(0, 0), (0, 2)}, {(1, 0), (1, 2)}, tested), strict=True):
        marks = split.images[:, :, 0, 0]
        assert marks[:, 0].tolist() == split.labels.tolist() and len(split) == 6 * len(places)
        assert set(map(tuple, marks[:, 1:].tolist())) == places


def test_splits_inside_classes_and_a_class_that_is_called_train(tmp_path):
    fill(tmp_path / "a", {0: "{c}/train/{n}.png", 2: "{c}/test/{n}.png"})
    data = data_prep.load(tmp_path / "a", image_size=16)
    assert (data.classes, data.test.images[:, 1, 0, 0].tolist()) == (CLASSES, [2] * 15)
    fill(tmp_path / "b", {0: "day/{c}/{n}.png", 2: "night/{c}/{n}.png"}, classes=("bus", "train"))
    assert data_prep.load(tmp_path / "b", image_size=16).classes == ("bus", "train")


def test_a_folder_for_each_patient_is_not_read_as_a_class(tmp_path):
    fill(tmp_path, {0: "{c}/p{i}/0.png", 1: "{c}/p{i}/1.png"})
    with pytest.raises(InputError, match="class/patient/image"):
        data_prep.load(tmp_path, image_size=16)


@pytest.mark.parametrize(
    ("cells", "refused"),
    [
        (["rust", "scab", "rust scab"], True),
        (["rust", "scab", "rust, scab"], True),
        (["Edema|Mass", "No Finding", "Mass|Nodule"], True),
        (["['a', 'b']", "['a']", "['c']"], True),
        (
            [
                "clear wood",
                "clear wood road",
                "clear wood water",
                "clear wood road water",
                "haze wood",
                "haze wood road",
            ],
            True,
        ),
        (["dog", "hot dog", "sea otter", "otter"], False),
        (["red apple", "green apple", "red pepper", "green pepper", "apple"], False),
        (["maillot", "maillot, tank suit", "3+4", "4+3"], False),
    ],
)
def test_cells_with_several_labels_are_refused_and_names_of_several_words_are_not(tmp_path, cells, refused):
    rows = fill(tmp_path, {0: "{i}.png"}, classes=cells)
    lines = ["path,label", *(f'{path},"{cells[at // 5]}"' for at, (path, *_) in enumerate(rows))]
    (tmp_path / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    for source in (tmp_path, tmp_path / "labels.csv"):
        if refused:
            with pytest.raises(InputError, match="several labels"):
                data_prep.load(source, image_size=16)
        else:
            assert set(data_prep.load(source, image_size=16).classes) == set(cells)


def test_a_level_too_many_is_refused_and_an_empty_list_is_a_warning(tmp_path):
    fill(tmp_path / "deep", {0: "train/{n}/{c}/0.png", 2: "test/{n}/{c}/0.png"}, each=2)
    with pytest.raises(InputError, match="has the subfolders heron, sea otter, wren"):
        data_prep.load(tmp_path / "deep", image_size=16)
    write(tmp_path / "lists/train.txt", [row[:2] for row in fill(tmp_path / "lists", {0: "{i}.png"})])
    write(tmp_path / "lists/test.txt", [])
    with pytest.warns(UserWarning, match=r"a table is left out.*test.txt"):
        data_prep.load(tmp_path / "lists", image_size=16)


def test_columns_without_a_header_are_chosen_by_number(birds):
    root, rows = birds
    data = load(write(root / "birds.csv", rows), label_column=2, split_column="3", group_column=4)
    check(data, {0, 1, 2}, 30, groups=True)


def test_an_unread_column_is_named_at_load_by_inspect_and_in_the_record(birds, capsys, recwarn):
    root, rows = birds
    table = write(root / "birds.csv", [("path", "label", "split", "water"), *rows])
    with pytest.warns(UserWarning, match="only by class, and these columns are ignored: water.*group_column"):
        data = data_prep.load(table, image_size=16)
    record = tiny_run(data, "erm", network="small-cnn", steps=1).result["data"]
    assert (record["groups"], record["ignored_columns"]) == ("class", ["water"])
    assert main(["inspect", str(table), "--set", "image_size=16"]) == 0
    assert "only by class. Ignored columns: water." in capsys.readouterr().out
    assert data_prep.load(table, image_size=16, group_column="none").fingerprint() == data.fingerprint()
    grouped = data_prep.load(table, image_size=16, group_column="water")
    assert grouped.findings.record() == {"skipped": {}, "unreadable": [], "groups": "class and water"}
    assert not recwarn
    assert set(data.options) == {
        "image_size",
        "test_domain",
        "augment",
        "skip_unreadable",
        "data_seed",
        "preparation",
    }


def test_a_table_with_domains_is_not_guessed_at(birds):
    root, rows = birds
    table = write(
        root / "birds.csv", [("path", "label", "domain", "place", ""), *((*row, "a note") for row in rows)]
    )
    data = load(table)
    assert (data.findings.ignored_columns, Counter(data.test.attributes.tolist())) == (["place"], {2: 10})


def test_samples_lie_in_the_row_of_their_class_and_the_column_of_their_domain(tmp_path):
    for (d, domain), (c, name) in product(enumerate(("day", "night")), enumerate(CLASSES)):
        if (d, c) != (0, 1):
            (tmp_path / domain / name).mkdir(parents=True)
            Image.new("RGB", (16, 16), (200, 50 * d + 10, 50 * c + 10)).save(
                tmp_path / domain / name / "0.png"
            )

    def sheet():
        (tmp_path / ".png").write_bytes(data_prep.inspect(tmp_path, image_size=16).contact_sheet().png())
        return np.asarray(Image.open(tmp_path / ".png"))

    first = sheet()
    corner = {
        (d, c): np.argwhere((first == (200, 50 * d + 10, 50 * c + 10)).all(2))[0]
        for d, c in [(0, 0), (0, 2), (1, 0), (1, 1), (1, 2)]
    }
    assert corner[0, 2][0] == corner[1, 2][0] > corner[1, 1][0] > corner[1, 0][0] == corner[0, 0][0]
    (tmp_path / "night/sea otter").rename(tmp_path / "night/sea otten")
    (tmp_path / "night").rename(tmp_path / "noon")
    renamed = sheet()
    margin = renamed.shape[1] - first.shape[1]
    (top, left), row = corner[1, 0], corner[1, 1][0]
    assert (first[:top, left:] != renamed[:top, left + margin :]).any()
    assert (first[row : row + TILE, : corner[0, 0][1]] < 100).any()
    html = data_prep.inspect(tmp_path, image_size=16)._repr_html_()
    assert re.search("<tr><td[^>]*>sea otten</td><td[^>]*></td><td[^>]*><img", html)


@pytest.mark.parametrize("missing", ["NaN", "n/a"])
def test_a_missing_label_among_numbers_is_no_class(birds, missing):
    root, rows = birds
    table = [("path", "label"), (rows[0][0], missing), *(row[:2] for row in rows[1:])]
    with pytest.raises(InputError, match=missing):
        load(write(root / "birds.csv", table))
