"""A figure or a table replaces our own earlier one, and never a user's file."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

from evil_lib import InputError
from evil_lib.plots.style import save_figure
from evil_lib.studies import figures
from evil_lib.studies.records import Records

THEIRS = b"name,profile,note\nmine,quick,keep\n"


def save(folder, value=1, **options):
    save_figure(folder, "plot", Figure((1, 1)), pd.DataFrame({"value": [value]}), "quick", "", **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("ours_first", [False, True])
@pytest.mark.parametrize("kind", ["csv", "png", "pdf"])
def test_a_users_file_is_refused_with_nothing_written(tmp_path, kind, ours_first):
    if ours_first:
        save(tmp_path)
    (tmp_path / f"plot.{kind}").write_bytes(THEIRS)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"plot.{kind}.*overwritten"):
        save(tmp_path, 2)
    assert contents(tmp_path) == before
    save(tmp_path, 2, overwrite=True)
    assert THEIRS not in contents(tmp_path).values()


def test_a_users_own_matplotlib_picture_is_not_taken_for_ours(tmp_path):
    Figure((1, 1)).savefig(tmp_path / "plot.png")
    with pytest.raises(InputError, match="overwritten"):
        save(tmp_path)


def test_our_own_figure_of_an_empty_table_is_replaced(tmp_path):
    save_figure(tmp_path, "plot", Figure((1, 1)), pd.DataFrame({"value": []}), "laptop", "")
    save(tmp_path, 2)
    assert pd.read_csv(tmp_path / "plot.csv").value.tolist() == [2]


def test_our_own_figure_is_replaced_even_without_the_cache(tmp_path, monkeypatch):
    save(tmp_path / "figures")
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "empty"))
    save(tmp_path / "figures", "=2")
    assert pd.read_csv(tmp_path / "figures/plot.csv").value[0] == "'=2"


@pytest.mark.parametrize("name", ["tables.md", "verdicts.png", "sfp_fig4_losses.csv"])
def test_redrawing_checks_every_place_before_it_draws(tmp_path, name):
    (tmp_path / name).write_bytes(THEIRS)
    with pytest.raises(InputError, match=f"{name}.*overwritten"):
        figures.redraw(Records(tmp_path), tmp_path)
    assert contents(tmp_path) == {name: THEIRS}
