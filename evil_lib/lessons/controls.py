"""Sliders over a figure, which leave a still picture wherever they cannot run."""

import base64
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from data_prep.support.errors import InputError
from evil_lib.lessons.showing import show_figure
from evil_lib.plots.files import render

Choices = tuple[Sequence[Any], Any]  # a slider's values, and its first
WIDGET = "application/vnd.jupyter.widget-view+json"
# A widget dies with its kernel, and JupyterLab then shows an error, not the picture saved with it.
# This style, in the next output, shows the picture in place of a widget that has not come up.
STILL = """<style>
.jp-OutputArea-child:has(+ * .{mark}):not(:has(.widget-vbox)) {{
  display: none;
  & + * .{mark} {{ content: url(data:image/png;base64,{png}); max-width: min(100%, 900px); }}
}}
</style><div class="still-picture {mark}"></div>"""


def sliders(draw: Callable[..., Figure], name: str = "A figure with sliders", /, **choices: Choices) -> None:
    """Show `draw(**values)`, with a control for each keyword, which gives its values and the first of them.

    >>> def line(slope):
    ...     figure = Figure()
    ...     figure.subplots().axline((0, 0), slope=slope)
    ...     return figure
    >>> sliders(line, slope=([0.5, 1, 2], 1))
    <IPython.core.display.Image object>
    """
    first = {label: value for label, (_, value) in choices.items()}
    if not _someone_is_there():
        show_figure(draw(**first), name)
        return

    @cache
    def picture(**values: Any) -> bytes:
        return render(draw(**values), "png", dpi=100)

    image = ipywidgets.Image(value=picture(**first), format="png", layout={"max_width": "min(100%, 900px)"})
    controls = {label: _control(label, *each) for label, each in choices.items()}
    refusal = ipywidgets.Label()

    def redraw(_: object) -> None:
        try:
            image.value = picture(**{label: control.value for label, control in controls.items()})
            refusal.value = ""
        except InputError as error:  # Jupyter would put it in a log that nobody has open
            refusal.value = str(error)

    for control in controls.values():
        control.observe(redraw, "value")
    row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "wrap"})
    _show(ipywidgets.VBox([row, image, refusal]), base64.b64encode(image.value).decode(), name)


def _show(box: ipywidgets.VBox, png: str, name: str) -> None:
    """ipywidgets 7 and 8 share this output's format, but no method that makes it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
    bundle = {WIDGET: view, "image/png": png, "text/plain": name}  # a viewer without widgets takes the PNG
    display(bundle, metadata={"image/png": {"alt": name}}, raw=True)
    display({"text/html": STILL.format(mark=f"still-{box.model_id}", png=png)}, raw=True)


def _control(label: str, values: Sequence[Any], first: Any) -> ipywidgets.ValueWidget:
    look = {"value": first, "description": label, "style": {"description_width": "initial"}}
    if isinstance(first, str):
        return ipywidgets.Dropdown(options=list(dict.fromkeys([*values, first])), **look)
    # Drawing at every point of a drag would fall behind the hand.
    return ipywidgets.SelectionSlider(options=sorted({*values, first}), continuous_update=False, **look)


def _someone_is_there() -> bool:
    """papermill, nbconvert and nbval tell the kernel that nobody can answer."""
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))
