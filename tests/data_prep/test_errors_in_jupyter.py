"""A mistake in a real kernel, which papermill and nbval both hear of through its error message."""

import nbformat
import papermill
import pytest


def test_a_mistake_shows_one_message_and_stops_the_notebook(tmp_path):
    mistake = "import data_prep\ndata_prep.load('rotated-mnist', digits='few')"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in (mistake, "1")])
    papermill_options = {"kernel_name": "python3", "language": "python", "progress_bar": False}
    nbformat.write(notebook, tmp_path / "in.ipynb")
    with pytest.raises(papermill.PapermillExecutionError) as caught:
        papermill.execute_notebook(tmp_path / "in.ipynb", tmp_path / "out.ipynb", **papermill_options)
    message = "Unknown digits 'few'. Choose from: full, sample."
    assert (caught.value.ename, caught.value.evalue) == ("InputError", message)
    assert caught.value.traceback == [f"InputError: {message}"]
