import pandas as pd
import pytest

from evil_lib import plots
from evil_lib.plots.style import curve, panels


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_curve_is_the_arithmetic_mean_in_a_band_of_all_seeds(scale):
    _, (axes, _) = panels(1, 2)
    axes.set_yscale(scale)
    curve(axes, pd.DataFrame({"step": [1, 1, 2, 2], "loss": [1, 100, 2, 8]}), "step", "loss", color="red")
    assert axes.lines[0].get_ydata() == pytest.approx([50.5, 5])
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 100, 2, 8}


def test_panels_that_share_an_axis_draw_the_same_values_alike():
    values = [1.0, 100.0]
    rows = {"method": "sam", "seed": [0, 1], "step": 1, "sharpness_kept": values, "sharpness_all": values}
    drawn = [axes.lines[0].get_ydata()[0] for axes in plots.sharpness(pd.DataFrame(rows)).axes]
    assert drawn == pytest.approx([50.5, 50.5])
