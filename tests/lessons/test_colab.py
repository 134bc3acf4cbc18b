"""A notebook beside the versions that Colab pins, which are laid over this environment's own."""

import os
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT
from test_browser import CHROMIUM, browser, page, screenshot, served, wait_until  # noqa: F401 - two fixtures

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]
# From googlecolab/backend-info, August 2026.
PINS = """ipykernel==6.17.1 ipywidgets==7.7.1 widgetsnbextension==3.6.10 ipython==7.34.0 jupyter_client==7.4.9
traitlets==5.7.1 notebook==6.5.7 nbclassic==1.3.3 ipython-genutils==0.2.0 tornado==6.5.7 pyzmq==26.2.1
numpy==2.1.3 pandas==2.2.3 matplotlib==3.10.0 pillow==11.3.0
backcall pickleshare decorator nest-asyncio pytz"""
CELLS = """import ipykernel, ipywidgets
from evil_lib import plots, tables
from evil_lib.lessons import Lesson, play, show_comparison, show_shipped
print("versions", ipykernel.__version__, ipywidgets.__version__)

play.proposition()

lesson = Lesson(seeds=2, steps=10)
data = lesson.load("full-colored-mnist")
runs = lesson.train(data, ["erm", "evil"], width=2)
lesson.draw("comparison", plots.comparison, tables.scores(runs), data)
show_comparison(runs)

play.mask(runs[-1], data)

show_shipped("headline")

print("the", "end")"""


def test_a_notebook_trains_draws_and_slides(page, tmp_path):  # noqa: F811
    overlay = tmp_path / "overlay"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", overlay]
    subprocess.run([*install, *PINS.split()], check=True)
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS.split("\n\n")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lesson.ipynb")
    places = {
        "PYTHONPATH": f"{overlay}{os.pathsep}{ROOT}",
        "JUPYTER_PATH": overlay / "share/jupyter",
        "JUPYTER_CONFIG_PATH": overlay / "etc/jupyter",
    }
    with served("notebook", tmp_path, tmp_path / "home", **places) as (address, token):
        page.goto(f"{address}/notebooks/lesson.ipynb?token={token}")
        page.wait_for_function("window.Jupyter?.notebook?.kernel?.widget_manager")
        page.locator(".kernel_idle_icon").wait_for()
        page.evaluate("Jupyter.notebook.execute_all_cells()")
        page.locator(".output_error, .output_stdout:has-text('the end')").first.wait_for(timeout=600_000)
        assert page.locator(".output_error, .output_stderr").all_inner_texts() == []
        assert page.get_by_text("versions 6.17.1 7.7.1").is_visible()
        picture = page.locator("img.widget-image").first
        before = picture.screenshot()
        page.locator(".ui-slider-handle").first.press("ArrowRight")
        wait_until(lambda: picture.screenshot() != before, seconds=60)
        assert page.locator(".widget-readout").first.inner_text() == "0.35"
        screenshot(page, "colab")
