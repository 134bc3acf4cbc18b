"""Sizes beyond the limits, sizes beyond the machine, and messages about thousands of files."""

import subprocess
import sys

import pytest
import torch
from helpers import image_folder
from PIL import Image

import data_prep
from data_prep import InputError, decode
from data_prep.support.errors import memory_errors

CAPPED = """
import resource, sys, data_prep
resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9, 12 * 10**9))
for name, options in (sys.argv[1], {"memory_gb": 100}), ("colored-object", {"objects": "stand-in"}):
    try:
        data_prep.load(name, image_size=1024, **options)
    except data_prep.InputError as error:
        print(error)
"""


def table_of_missing_files(folder, count):
    rows = (f"gone/{number}.png,{number % 2},{number % 3}" for number in range(count))
    (folder / "a.csv").write_text("\n".join(["path,label,domain", *rows]), encoding="utf-8")
    return folder / "a.csv"


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("full-colored-mnist", "samples", 10**30),
        ("full-colored-mnist", "bias", [0.5] * 101),
        ("colored-object", "train_per_class", 10**10),
        ("colored-object", "validation_per_class", 10**10),
        ("colored-object", "test_per_class", 10**10),
        ("colored-object", "image_size", 20240101),
        ("scene-object", "classes", [f"class {number}" for number in range(5000)]),
        ("scene-object", "scenes", [f"scene {number}" for number in range(5000)]),
        ("pacs", "image_size", 20240101),
        ("pacs", "memory_gb", 20240101),
        ("fmow", "train_domains", 20240101),
        ("imagenet", "train_domains", 20240101),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_size_beyond_its_limit_is_refused_before_any_file_is_sought(name, option, value):
    with pytest.raises(InputError, match=rf"^{option} (must be|needs) "):
        data_prep.load(name, **{option: value})


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory as Linux does")
def test_a_size_that_the_machine_cannot_hold_names_the_options_to_lower(tmp_path):
    command = [sys.executable, "-c", CAPPED, table_of_missing_files(tmp_path, 10_000)]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=45, check=True)
    assert ended.stdout.splitlines() == [
        f"The data does not fit in this machine's memory. Lower image_size or {option}."
        for option in ("memory_gb", "train_per_class")
    ]


def test_torchs_lack_of_memory_is_told_from_its_other_errors():
    with pytest.raises(InputError, match="Lower it"), memory_errors("Lower it."):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="negative"), memory_errors("Lower it."):
        torch.empty(-1)


def test_a_lack_of_memory_is_not_remembered_as_a_damaged_file(tmp_path, monkeypatch):
    def exhausted(_: Image.Image):
        raise MemoryError

    root = image_folder(tmp_path / "pets")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Lower image_size"):
        patch.setattr(decode, "_to_rgb", exhausted)
        data_prep.load(root, image_size=16)
    assert len(data_prep.load(root, image_size=16).test) == 15


def test_thousands_of_missing_files_are_a_count_a_few_examples_and_a_cause(tmp_path):
    table = table_of_missing_files(tmp_path, 3000)
    with pytest.raises(InputError) as caught:
        data_prep.load(table, image_size=16)
    first, *examples, more, cause = str(caught.value).splitlines()
    assert first == f"Cannot read 3,000 of 3,000 images in {tmp_path}:"
    assert (len(examples), examples[0], more) == (
        10,
        "  gone/0.png: there is no such file",
        "  and 2,990 more",
    )
    assert cause.startswith("Most likely the paths start from another folder")
    inventory = data_prep.inspect(table, image_size=16)
    assert repr(inventory).count("no such file") == inventory._repr_html_().count("no such file") == 10
    assert len(inventory.as_dict()["unreadable"]) == 3000
