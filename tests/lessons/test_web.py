"""`evil export`."""

import re

import nbformat
import pytest

from evil_lib.cli import main
from evil_lib.lessons.notebooks import packaged


def test_the_pages_are_linked_and_need_nothing_else(tmp_path):
    assert main(["export", str(tmp_path)]) == 0
    names = [f"{path.stem}.html" for path in packaged().values()]
    assert sorted(path.name for path in tmp_path.iterdir()) == [*names, "index.html"]
    for name, following in zip(["index.html", *names], [*names, "index.html"], strict=True):
        page = (tmp_path / name).read_text(encoding="utf-8")
        targets = set(re.findall(r'(?:href|src)="(?!data:|#)([^"]*)"', page))
        assert following in targets <= {*names, "index.html"}
        assert "<script" not in page
        prose = re.sub(r"<(pre|style)\b.*?</\1>", "", page, flags=re.DOTALL)
        assert not re.findall(r"\$|\\[a-z]+", prose), "mathematics that was not converted"
    assert "<mfrac>" in (tmp_path / names[4]).read_text(encoding="utf-8")


def test_a_title_stays_text_and_a_widget_becomes_its_picture(tmp_path):
    widget = {"application/vnd.jupyter.widget-view+json": {"model_id": "a"}, "image/png": "AAAA"}
    cells = [
        nbformat.v4.new_markdown_cell("# R&D <b>"),
        nbformat.v4.new_code_cell("play()", outputs=[nbformat.v4.new_output("display_data", widget)]),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "01_mine.ipynb")
    for _ in range(2):  # an earlier export may be replaced
        assert main(["export", str(tmp_path), "--notebooks", str(tmp_path)]) == 0
    assert ">R&amp;D &lt;b&gt;</a>" in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "base64,AAAA" in (tmp_path / "01_mine.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("index.html", [], "would be overwritten"),
        ("notes.ipynb", ["--notebooks", "."], "holds no lessons"),
        ("01_cut.ipynb", ["--notebooks", "."], "Cannot read 01_cut.ipynb"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(tmp_path, monkeypatch, capsys, name, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("mine", encoding="utf-8")
    assert main(["export", ".", *flags]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == ["mine"]
