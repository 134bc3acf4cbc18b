"""The lessons in a real JupyterLab, and the site, in headless Chromium. Run by `make test-slow`.

Screenshots of every lesson are left in outputs/screenshots, to be looked at.
"""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import pytest
from helpers import ROOT

import evil_lib
from evil_lib.cli import main
from evil_lib.lessons.notebooks import packaged
from evil_lib.lessons.play import WIDGET

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE = 120_000  # milliseconds
LONGEST_LESSON = 900_000
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that every cell is in the page
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
# A wide equation scrolls within its own box. The page and its tables must fit.
CUT_OFF = """[...document.querySelectorAll("html, article :has(> table)")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText.slice(0, 60))"""
LONG_CELL = """import data_prep, evil_lib
data = data_prep.load("rotated-mnist", digits="sample")
options = {"steps": 1500, "width": 4, "batch_size": 8, "checkpoint_every": 10**6}
print("starting", flush=True)
run = evil_lib.train(data, "evil", out="run", **options)
print("finished", run.result["selected_step"])"""


def wait_until(condition, seconds=PATIENCE / 1000):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


@contextmanager
def served(command, folder, home, **settings):
    """A Jupyter server on the loopback, which keeps its own files in `home`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    flags = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --port-retries=0"
    settings |= {f"JUPYTER_{kind}_DIR": home for kind in ("CONFIG", "DATA", "RUNTIME")}
    server = subprocess.Popen(
        [sys.executable, "-m", *command.split(), *flags.split()],
        cwd=folder,
        env=os.environ | settings | {"JUPYTER_TOKEN": token, "EVIL_PROGRESS": "bar"},
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: server.poll() is not None or list(home.glob("*server-*.json")))
        yield f"http://127.0.0.1:{port}", token
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A server in a folder with a copy of the lessons."""
    folder, home = tmp_path_factory.mktemp("lessons"), tmp_path_factory.mktemp("lab")
    assert main(["init", str(folder)]) == 0
    for plugin, values in SETTINGS.items():
        path = home / f"lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values), encoding="utf-8")
    flags = "--expose-app-in-browser --LabApp.extension_manager=readonly --LabApp.news_url="
    with served(f"jupyterlab {flags}", folder, home) as (address, token):
        yield folder, f"{address}/lab/tree/{{}}?reset&token={token}"


def open_notebook(page, lab, name):
    page.goto(lab[1].format(name))
    page.get_by_text("(ipykernel) | Idle").wait_for()  # the toolbar's circle is idle before there is a kernel


def menu(page, title, item):
    page.get_by_role("menuitem", name=title, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def run_all(page):
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells').then(() => window.ran = true)")
    page.wait_for_function("window.ran", polling=1000, timeout=LONGEST_LESSON)


def screenshot(page, name, whole=True):
    (folder := ROOT / "outputs" / "screenshots").mkdir(parents=True, exist_ok=True)
    page.screenshot(path=folder / f"{name}.png", full_page=whole)


def test_run_all_and_move_a_slider(page, lab):
    open_notebook(page, lab, packaged()["01"].name)
    assert page.get_by_role("slider").count() == 0
    run_all(page)
    picture = page.locator("img.widget-image").first
    picture.wait_for()
    assert page.locator(".still-picture").first.bounding_box()["height"] == 0
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

    before, pixels = picture.get_attribute("src"), picture.screenshot()
    page.get_by_role("slider").first.press("ArrowRight")
    wait_until(lambda: picture.get_attribute("src") != before, seconds=10)
    assert picture.screenshot() != pixels
    assert page.locator(".widget-readout").first.inner_text() == "0.35"
    screenshot(page, "slider")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


def test_an_interrupted_cell_goes_on_where_it_stopped(page, lab):
    notebook = nbformat.read(packaged()["01"], 4)
    notebook.cells = [nbformat.v4.new_code_cell(LONG_CELL)]
    nbformat.write(notebook, lab[0] / "long.ipynb")
    open_notebook(page, lab, "long.ipynb")
    output = page.locator(".jp-OutputArea").first
    menu(page, "Run", "Run All Cells")
    output.get_by_text(re.compile(r"\b[1-9]\d\d/1500")).wait_for()
    menu(page, "Kernel", "Interrupt Kernel")
    output.get_by_text("KeyboardInterrupt").first.wait_for()
    assert (lab[0] / "run/checkpoint.safetensors").exists()

    menu(page, "Run", "Run All Cells")
    output.get_by_text("KeyboardInterrupt").first.wait_for(state="detached")
    progress = output.get_by_text(re.compile(r"\d+/1500")).inner_text()
    assert int(re.search(r"(\d+)/1500", progress)[1]) >= 100
    output.get_by_text("finished 1500").wait_for()
    assert len(evil_lib.load_run(lab[0] / "run").history) == 10


@pytest.mark.parametrize("path", packaged().values(), ids=packaged())
def test_a_lesson_is_run_saved_and_reopened(page, lab, path):
    open_notebook(page, lab, path.name)
    run_all(page)
    saved = lab[0] / path.name
    before = saved.stat().st_mtime_ns
    page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => {})")
    assert saved.stat().st_mtime_ns > before
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")  # and with the kernel go its widgets
    notebook = nbformat.read(saved, 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"]
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    toys = [each.data for each in outputs if WIDGET in each.get("data", {})]
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert len(toys) >= len(re.findall(r"^play\.", code, re.MULTILINE))
    assert all("image/png" in toy for toy in toys)

    open_notebook(page, lab, path.name)
    cells = page.locator(".jp-Notebook .jp-Cell")
    wait_until(lambda: cells.count() == len(notebook.cells))
    page.set_viewport_size({"width": 1440, "height": 40_000})
    prose = page.locator(".jp-MarkdownOutput")
    wait_until(lambda: prose.last.inner_text() and "$" not in "".join(prose.all_inner_texts()), 60)
    wait_until(lambda: page.get_by_text("Loading widget").count() == 0, 60)
    assert page.locator("mjx-merror, [data-mjx-error]").count() == 0
    shown = page.locator(".jp-OutputArea").all_inner_texts()
    assert not re.findall(r"Error displaying widget|\d%\|", "".join(shown))
    stills = page.locator(".still-picture").all()
    assert [still.bounding_box()["height"] > 100 for still in stills] == [True] * len(toys)
    box = cells.last.bounding_box()
    page.set_viewport_size({"width": 1440, "height": round(box["y"] + box["height"]) + 80})
    screenshot(page, f"lab-{path.stem}")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main(["export", str(folder)]) == 0
    return folder


@pytest.mark.parametrize("width", [1440, 390])
def test_the_site_reads_offline_and_cuts_nothing_off(page, site, width):
    errors, cut = [], {}
    page.on("pageerror", errors.append)
    page.context.set_offline(True)
    page.set_viewport_size({"width": width, "height": 900})
    for path in sorted(site.rglob("*.html")):
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), path.name
        page.evaluate("document.querySelectorAll('article details').forEach(fold => fold.open = true)")
        if found := page.evaluate(CUT_OFF):
            cut[path.name] = found
        screenshot(page, f"site-{width}-{path.stem}", whole=False)
    assert (cut, errors) == ({}, [])
    page.goto(f"{(site / 'search.html').as_uri()}?q=hessian")
    page.locator("#search-results a[href^='08_']").first.wait_for()
