"""Lesson 10's own cells, on a user's folder and run as a user reruns them."""

import nbformat
import pytest
from helpers import image_folder

from evil_lib.lessons.notebooks import packaged
from evil_lib.methods import PARTS
from evil_lib.runs.spec import resolve

PARAMETERS, *CELLS = (
    cell.source for cell in nbformat.read(packaged()["10"], 4).cells if cell.cell_type == "code"
)


def run_cells(cells, **parameters):
    exec(PARAMETERS, scope := {"__name__": "__main__"})
    scope |= parameters
    for cell in cells:
        exec(cell, scope)
    return scope


def up_to(text):
    return CELLS[: next(at for at, cell in enumerate(CELLS) if text in cell) + 1]


def test_photographs_get_the_settings_for_photographs(tmp_path):
    scope = run_cells(up_to("load_each"), folder=str(image_folder(tmp_path)))
    data = scope["data"]
    run = resolve(data, "erm", scope["lesson"].options_for(data)).config.run
    assert (data.train.images.shape[-1], data.augment, run.pretrained) == (64, "shift", True)
    assert (run.network, run.lr) == ("resnet18", resolve(data, "erm", {}).config.run.lr)


def test_the_lessons_own_digits_keep_their_settings_when_cells_run_again():
    scope = run_cells(2 * up_to("load_each"))
    data, lesson = scope["data"], scope["lesson"]
    assert (data.train.images.shape[-1], data.augment, lesson.steps) == (28, "shift", 100)
    assert lesson.options_for(data)["network"] == "small-cnn"
    scope["scratch"].cleanup()


@pytest.mark.usefixtures("registry")
def test_each_domain_is_left_out_and_no_later_cell_replaces_the_users_loss(tmp_path):
    small = {"seeds": 1, "steps": 2, "image_size": 16, "network": "small-cnn", "out": str(tmp_path / "out")}
    cells = [cell for cell in CELLS if "evil_lib.check(" not in cell and "save_model" not in cell]
    scope = run_cells(cells, folder=str(image_folder(tmp_path / "images")), test_domain="each", **small)
    assert {run.config["test_domain"] for run in scope["runs"]} == {"field", "home", "studio"}
    assert len(scope["table"]) == 4 * 3  # with the average
    assert PARTS["decoupled"] is scope["Decoupled"]
