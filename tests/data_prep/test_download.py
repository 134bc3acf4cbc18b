"""`download`, against a loopback server that misbehaves as it is told to."""

import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from filelock import FileLock, Timeout

from data_prep import InputError, download

CONTENT = random.Random(0).randbytes(3000)


class Host(BaseHTTPRequestHandler):
    """Takes one behaviour a request from the server's script, and repeats the last."""

    def do_GET(self):
        script, asked = self.server.script, self.headers.get("Range")
        behaviour = script.pop(0) if len(script) > 1 else script[0]
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        self.server.starts.append(start)
        if behaviour.startswith("range-"):
            behaviour = behaviour.removeprefix("range-") if asked else "good"
        content = CONTENT[::-1] if "wrong" in behaviour else self.server.content
        if behaviour.isdigit() or start >= len(content):
            self.send_error(int(behaviour) if behaviour.isdigit() else 416)
            return
        partial = start and "no-range" not in behaviour
        start = start if partial and "misplaced" not in behaviour else 0
        self.send_response(206 if partial else 200)
        if partial:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if "no-range" not in behaviour:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(memoryview(content)[start : start + 500 if "cut" in behaviour else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Host) as server:
        server.starts, server.content = [], CONTENT
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def checksum(path):
    if path.read_bytes() != CONTENT:
        raise ValueError("its checksum is wrong")


def fetch(host, folder, *script, check=checksum):
    host.script = list(script)
    download.download([f"http://127.0.0.1:{host.server_port}/a.zip"], folder / "a.zip", check, "Ask for it.")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        (["good"], [0]),
        (["503", "429", "good"], [0, 0, 0]),
        (["cut"], [0, 500, 1000, 1500, 2000, 2500]),
        (["cut", "no-range"], [0, 500]),
        (["cut", "misplaced", "good"], [0, 500, 0]),
        (["wrong cut", "good"], [0, 500, 0]),
    ],
)
def test_it_retries_and_resumes(host, tmp_path, script, starts):
    fetch(host, tmp_path, *script)
    assert files(tmp_path) == {"a.zip": CONTENT}
    assert host.starts == starts


@pytest.mark.parametrize(
    ("behaviour", "cause", "requests"),
    [("404", "404", 1), ("503", "503", 3), ("wrong", "checksum", 1), ("cut no-range", "500 of 3,000", 3)],
)
def test_a_failure_names_its_cause_and_leaves_nothing(host, tmp_path, behaviour, cause, requests):
    with pytest.raises(InputError, match=rf"a\.zip: .*{cause}.*\nAsk for it"):
        fetch(host, tmp_path, behaviour)
    assert not files(tmp_path)
    assert len(host.starts) == requests


def test_a_later_call_goes_on_from_what_an_earlier_one_left(host, tmp_path):
    with pytest.raises(InputError, match="503"):
        fetch(host, tmp_path, "cut", "503")
    ((name, content),) = files(tmp_path).items()
    assert name.endswith(".partial") and content == CONTENT[:500]
    fetch(host, tmp_path, "good")
    assert host.starts[-1] == 500
    assert files(tmp_path) == {"a.zip": CONTENT}


@pytest.mark.parametrize("status", [400, 403, 404, 405, 412, 416, 429, 500, 501])
def test_a_server_that_refuses_ranges_is_asked_for_the_whole_file(host, tmp_path, status):
    with pytest.raises(InputError, match="503"):
        fetch(host, tmp_path, "cut", "503")
    fetch(host, tmp_path, f"range-{status}")
    assert host.starts[-2:] == [500, 0]
    assert files(tmp_path) == {"a.zip": CONTENT}


def test_a_part_outlasts_a_server_that_refuses_everything(host, tmp_path):
    with pytest.raises(InputError, match="400"):
        fetch(host, tmp_path, "cut", "400")
    assert list(files(tmp_path).values()) == [CONTENT[:500]]


def test_a_server_that_cuts_every_answer_and_refuses_ranges_is_given_up(host, tmp_path):
    with pytest.raises(InputError, match="500 of 3,000"):
        fetch(host, tmp_path, "cut", *["400", "cut"] * 20)
    assert host.starts == [0, 500, 0, 500, 0]


def test_a_file_interrupted_during_its_check_is_not_fetched_again(host, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(host, tmp_path, "good", check=interrupt)
    assert not (tmp_path / "a.zip").exists()
    fetch(host, tmp_path, "good")
    assert host.starts == [0, len(CONTENT)]
    assert files(tmp_path) == {"a.zip": CONTENT}


def test_several_callers_share_one_download(host, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: fetch(host, tmp_path, "good"), range(3)))
    assert host.starts == [0]
    assert files(tmp_path) == {"a.zip": CONTENT}


def test_a_caller_goes_on_from_what_another_left_while_it_waited(host, tmp_path, monkeypatch):
    def lock_after_another_caller(path):
        monkeypatch.setattr(download, "FileLock", FileLock)
        with pytest.raises(InputError, match="503"):
            fetch(host, tmp_path, "cut", "503")
        host.script, host.starts = ["503", "good"], []
        return FileLock(path)

    monkeypatch.setattr(download, "FileLock", lock_after_another_caller)
    fetch(host, tmp_path, "good")
    assert host.starts == [500, 500]
    assert files(tmp_path) == {"a.zip": CONTENT}


def test_a_failure_does_not_take_the_lock_from_the_next_holder(host, tmp_path, monkeypatch):
    waiter = FileLock(tmp_path / ".a.zip.lock")

    @contextmanager
    def hand_on(path):
        try:
            with FileLock(path):
                yield
        finally:
            waiter.acquire()

    monkeypatch.setattr(download, "FileLock", hand_on)
    with pytest.raises(InputError, match="404"):
        fetch(host, tmp_path, "404")
    with pytest.raises(Timeout):
        FileLock(waiter.lock_file).acquire(timeout=0)
    waiter.release()


def test_a_large_file_is_never_held_in_memory(host, tmp_path):
    host.content = bytes(30_000_001)
    tracemalloc.start()
    fetch(host, tmp_path, "good", check=lambda _: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "a.zip").stat().st_size == len(host.content)
    assert peak < 5_000_000
