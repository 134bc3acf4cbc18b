"""Tables of images as people and spreadsheets save them."""

import pytest
from helpers import image_folder

import data_prep
from data_prep import InputError


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("table") / "pets")


@pytest.fixture
def lines(root):
    paths = sorted(path.relative_to(root) for path in root.rglob("*.png"))
    return ["path,label,domain", *(f"{path},{path.parts[1]},{path.parts[0]}" for path in paths)]


def load(root, content, **options):
    text = "\n".join(content) if isinstance(content, list) else content
    (root / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return data_prep.load(root / "list.csv", image_size=16, **options)


def each(change):
    return lambda lines: [change(line) for line in lines]


EXPORTS = {
    "plain": lambda lines: lines,
    "excel": lambda lines: "\r\n".join(lines).encode("utf-8-sig"),
    "unicode text": lambda lines: "\r\n".join(lines).replace(",", "\t").encode("utf-16"),
    "old mac": lambda lines: "\r".join(lines),
    "semicolons": lambda lines: ["sep=;", *(line.replace(",", ";") for line in lines)],
    "title and gaps": lambda lines: ["My pets,,", "", lines[0], ",,", *lines[1:], "", ",,"],
    "a title of headings": lambda lines: ["image label domain split group", "made by me", *lines],
    "quoted and spaced": each(lambda line: ", ".join(f'"{cell} "' for cell in line.split(","))),
    "more columns": each(lambda line: f"7,{line},,"),
    "other headings": lambda lines: ["File Name,CLASS, Domain", *lines[1:]],
    "resorted": lambda lines: [lines[0], *lines[:0:-1]],
    "joined twice": lambda lines: lines + lines,
    "windows paths": each(lambda line: line.replace("/", "\\").upper()),
    "pasted from the web": each(lambda line: line.replace("0.png,dog,", "0.png,\u00a0ｄｏｇ\u200b,")),
    "dotted paths": lambda lines: [lines[0], *(f"./{line}" for line in lines[1:])],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_what_the_folder_gives(root, lines, export):
    expected = data_prep.load(root, image_size=16)
    data = load(root, EXPORTS[export](lines))
    assert (data.fingerprint(), data.origins) == (expected.fingerprint(), expected.origins)


def test_absolute_paths_and_labels_that_look_like_numbers_or_gaps(root, lines):
    rows = [f"{root}/{line}".replace(",cat,", ",NA,").replace(",dog,", ",1,") for line in lines[1:]]
    rows[7] = rows[7].replace(",1,", ",1.0,")
    data = load(root, [lines[0], *rows])
    assert (data.classes, data.origins[0]) == (("1", "fox", "NA"), "field/dog/0.png")


def test_a_label_that_differs_in_punctuation_is_a_warning(root, lines):
    with pytest.warns(UserWarning, match=r"'cat' and 'cat\.' count as different"):
        load(root, [lines[0], lines[1].replace(",cat,", ",cat.,"), *lines[2:]])


def test_validation_rows_of_the_test_domain_are_for_the_oracle_only(root, lines):
    rows = [f"{line},{'train' if n < 30 else ('val', 'test')[n % 2]}" for n, line in enumerate(lines[1:])]
    data = load(root, [f"{lines[0]},split", *rows])
    assert set(data.validation.domains.tolist()) == {0, 1}
    assert data.further["ood_validation"].domains.tolist() == [2] * 8


def test_groups_and_splits_are_the_tables(root, lines):
    splits = ["train", "Train", "training", "val", "TEST"]
    rows = [f"{line},{'wet' if n % 2 else 'dry'},{splits[n % 5]}" for n, line in enumerate(lines[1:])]
    table = [f"{lines[0]},group,split", *rows]
    data = load(root, table)
    assert [len(split) for split in data.splits.values()] == [27, 9, 9]
    assert all(data.origins[source].endswith("4.png") for source in data.test.sources)
    assert data.test.attributes.tolist() == (data.test.sources % 2).tolist()
    left_out = load(root, table, test_domain="home")
    assert [len(split) for split in left_out.splits.values()] == [18, 6, 3]
    assert left_out.test.domains.tolist() == [1] * 3
    assert 1 not in left_out.train.domains


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[1:], "needs a header"),
        (lambda lines: ["path,kind,site", *lines[1:]], "no label column.*label_column: path, kind, site"),
        (lambda lines: ["path,label,domain,label", *lines[1:]], "two columns that could be the label"),
        (lambda lines: lines[:1], "no rows"),
        (
            lambda lines: [f"{lines[0]},note", *lines[1:9], f'{lines[9]},"blurry', *lines[10:]],
            "line 10: a quote",
        ),
        (lambda lines: [*lines, "a.png,,home"], "line 47: the label is empty"),
        (lambda lines: [*lines, "a.png,#N/A,home"], "line 47: the label is '#N/A'"),
        (lambda lines: [*lines, "a,b.png,cat,home"], "line 47: there are more cells"),
        (lambda lines: [*lines, "field/cat/0.png,dog,field"], "lines 2 and 47 say different things"),
        (lambda lines: [*lines, "a.png,cat,home", "b.png,cat,home"], "a.png: .*no such file\n.*b.png"),
        (lambda lines: [f"{lines[0]},split", f"{lines[1]},tset"], "line 2: Unknown split 'tset'"),
        (lambda lines: "\n".join([*lines, "é.png,cat,home"]).encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_what_is_unclear_is_named(root, lines, change, message):
    with pytest.raises(InputError, match=message):
        load(root, change(lines))


def test_splits_do_without_domains(root, lines):
    rows = (f"{line.rpartition(',')[0]},{'train' if n % 5 else 'test'}" for n, line in enumerate(lines[1:]))
    data = load(root, ["path,label,split", *rows])
    assert (data.domains, [len(split) for split in data.splits.values()]) == (("all",), [29, 7, 9])
