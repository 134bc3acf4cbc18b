"""Finding and downloading MNIST, with a three-digit miniature of it on a loopback server."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from data_prep import InputError, mnist

FILES = {
    "train-images-idx3-ubyte": bytes(16) + bytes([1] * 784 + [2] * 784),
    "train-labels-idx1-ubyte": bytes(8) + bytes([4, 7]),
    "t10k-images-idx3-ubyte": bytes(16) + bytes([3] * 784),
    "t10k-labels-idx1-ubyte": bytes(8) + bytes([9]),
}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.requests.append(self.path)
        if behaviour == "missing":
            self.send_error(404)
            return
        content = gzip.compress(b"other" if behaviour == "wrong" else FILES[name.removesuffix(".gz")])
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:10] if behaviour == "cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Mirror)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(
        mnist, "SHA256", {name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()}
    )
    monkeypatch.setenv("EVIL_MNIST_URL", f"{server.url}/good")
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("EVIL_DATA", raising=False)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def raw(monkeypatch, tmp_path, mirror):
    folder = tmp_path / "data" / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for number, (name, content) in enumerate(FILES.items()):
        zipped = number % 2 == 0
        (folder / (f"{name}.gz" if zipped else name)).write_bytes(
            gzip.compress(content) if zipped else content
        )
    monkeypatch.setenv("EVIL_DATA", str(tmp_path / "data"))
    return folder


def test_it_downloads_once(mirror):
    for _ in range(2):
        loaded = mnist.load_digits("full")
        assert loaded.labels.tolist() == [4, 7, 9]
        assert loaded.images[:, 0, 0].tolist() == [1, 2, 3]
        assert loaded.reserved.tolist() == [False, False, True]
    assert len(mirror.requests) == 4


def test_the_next_mirror_is_tried(mirror, monkeypatch):
    monkeypatch.setattr(mnist, "MIRRORS", (f"{mirror.url}/missing", f"{mirror.url}/good"))
    monkeypatch.delenv("EVIL_MNIST_URL")
    assert len(mnist.load_digits("full").labels) == 3
    assert len(mirror.requests) == 8


@pytest.mark.parametrize(("behaviour", "cause"), [("missing", "404"), ("cut", "cut"), ("wrong", "checksum")])
def test_a_failed_download_names_the_cause_and_leaves_no_file(
    mirror, monkeypatch, tmp_path, behaviour, cause
):
    monkeypatch.setenv("EVIL_MNIST_URL", f"{mirror.url}/{behaviour}")
    with pytest.raises(InputError, match=rf"(?s)gz: [^\n]*{cause}.*EVIL_DATA/MNIST/raw.*digits=sample"):
        mnist.load_digits("full")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_local_files_are_used_zipped_or_not(raw, mirror):
    assert mnist.load_digits("full").labels.tolist() == [4, 7, 9]
    assert not mirror.requests


@pytest.mark.parametrize(
    ("name", "cause"), [("train-images-idx3-ubyte.gz", "cut short"), ("t10k-labels-idx1-ubyte", "checksum")]
)
def test_a_damaged_file_is_named_and_not_replaced(raw, mirror, name, cause):
    damaged = (raw / name).read_bytes()[:-1]
    (raw / name).write_bytes(damaged)
    with pytest.raises(InputError, match=f"{name} is not as expected.*{cause}"):
        mnist.load_digits("full")
    assert (raw / name).read_bytes() == damaged
    assert not mirror.requests


def test_a_mistyped_data_folder_is_not_passed_over(mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("EVIL_DATA", str(tmp_path / "nowhere"))
    with pytest.raises(InputError, match=r"EVIL_DATA.*not a folder"):
        mnist.load_digits("full")
