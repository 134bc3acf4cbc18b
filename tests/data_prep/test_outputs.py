"""Writing among a user's own files."""

import os
import shutil
import stat

import pytest

from data_prep import InputError
from data_prep.support.files import check_output, check_place, write_atomically, write_output


def test_only_our_own_unedited_output_is_replaced(tmp_path):
    ours, copy, theirs = (tmp_path / f"{name}.csv" for name in ("ours", "copy", "theirs"))
    write_output(ours, b"first")
    write_output(ours, b"second")
    assert ours.read_bytes() == b"second"
    shutil.copy(ours, copy)
    theirs.write_bytes(b"labels")
    ours.write_bytes(b"second, corrected")
    for path in (ours, copy, theirs):
        before = path.read_bytes()
        with pytest.raises(InputError, match="overwritten"):
            check_output(path)
        with pytest.raises(InputError, match="overwritten"):
            write_output(path, b"third")
        assert path.read_bytes() == before
        write_output(path, b"third", overwrite=True)
        assert path.read_bytes() == b"third"


def test_a_file_that_would_lose_nothing_is_written(tmp_path):
    for name, content in {"empty": b"", "same": b"new"}.items():
        (tmp_path / name).write_bytes(content)
        write_output(tmp_path / name, b"new")
        assert (tmp_path / name).read_bytes() == b"new"


def test_an_output_is_written_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "file"))
    write_output(tmp_path / "out", b"new")
    assert (tmp_path / "out").read_bytes() == b"new"


@pytest.mark.parametrize("place", ["folder", "file/below", "file/far/below", "loop", "x" * 300])
def test_a_bad_place_shows_before_the_work(tmp_path, place):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="Cannot write"):
        check_place(tmp_path / place)
    with pytest.raises(InputError, match="Cannot"):
        write_atomically(tmp_path / place, b"new")
    check_place(tmp_path / "new" / "below")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder", "loop"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_links(tmp_path, link, mode):
    real, other = tmp_path / ("r" * 250), tmp_path / "other"
    real.write_bytes(b"a longer content")
    real.chmod(mode)
    link(real, other)
    write_atomically(other, b"new")
    assert real.read_bytes() == b"new" and real.samefile(other)
    assert stat.S_IMODE(real.stat().st_mode) == mode
    assert len(list(tmp_path.iterdir())) == 2


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output(pipe, b"new")
        assert reader.read() == b"new" and pipe.is_fifo()
