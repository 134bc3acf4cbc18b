import re
import runpy

import torch
from helpers import ROOT, image_folder

import evil_lib


def test_a_folder_becomes_a_latex_table_and_a_saved_model(tmp_path, monkeypatch):
    folder, out = image_folder(tmp_path / "photos"), tmp_path / "out"
    small = "network=small-cnn width=2 image_size=16 steps=3 batch_size=4 seeds=2"
    monkeypatch.setattr("sys.argv", ["", str(folder), str(out), *small.split()])
    best = runpy.run_path(str(ROOT / "examples" / "folder_to_paper.py"))["best"]

    text = (out / "table.tex").read_text("utf-8")
    assert r"Method & field & home & studio & Average \\" in text
    for method, means in evil_lib.compare(out / "runs").test_accuracy.groupby("method"):
        cells = re.search(rf"^{method} & (.*) \\\\$", text, re.MULTILINE)[1].split(" & ")
        assert [cell.split(r" $\pm$ ")[0] for cell in cells] == [f"{100 * mean:.1f}" for mean in means]
    images = torch.rand(5, 3, 16, 16)
    torch.testing.assert_close(torch.export.load(out / "model.pt2").module()(images), best.model(images))
