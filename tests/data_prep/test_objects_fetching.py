"""Fetching what is needed of COCO, from a miniature of it on a loopback server."""

import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from zipfile import ZipFile

import pytest
from test_objects import PHOTOS, coloured, write_coco

from data_prep import InputError
from data_prep.objects import coco


class Host(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The miniature COCO, on a loopback server and not on this machine."""
    write_coco(folder := tmp_path / "host")
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("EVIL_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    with ZipFile(folder / coco.ARCHIVE, "w") as archive:
        for name in coco.ANNOTATION_FILES:
            archive.write(folder / name, name)
        archive.writestr("annotations/captions_val2017.json", "{}")
    with HTTPServer(("127.0.0.1", 0), partial(Host, directory=folder), bind_and_activate=False) as server:
        server.request_queue_size, server.requests, server.folder = coco.CONNECTIONS * 2, [], folder
        server.server_bind()
        server.server_activate()
        monkeypatch.setenv("EVIL_COCO_URL", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_photos_are_fetched_once_and_into_the_cache(host, tmp_path):
    few = {"train_per_class": 2, "validation_per_class": 1, "test_per_class": 1}
    data = coloured(**few)
    needed = {f"/{origin.split()[0]}" for origin in data.origins}
    assert (
        coloured(**few).fingerprint() == data.fingerprint() == coloured(coco=host.folder, **few).fingerprint()
    )
    assert Counter(host.requests) == Counter([f"/{coco.ARCHIVE}", *needed])
    assert len(needed) <= 12 and not list((tmp_path / "data").iterdir())
    kept = tmp_path / "cache" / "coco"
    assert set(kept.glob("annotations/*")) == {kept / name for name in coco.ANNOTATION_FILES}


def test_a_cache_that_lacks_an_annotation_file_gets_it_again(host, tmp_path):
    whole = coloured().fingerprint()
    (tmp_path / "cache" / "coco" / coco.ANNOTATION_FILES[0]).unlink()
    assert coloured().fingerprint() == whole


@pytest.mark.parametrize(
    ("name", "kept", "cause"),
    [
        (f"train2017/{9:012}.jpg", None, "404"),
        (f"train2017/{9:012}.jpg", -30, "not a whole photo"),
        (coco.ARCHIVE, -30, "not a zip or tar"),
    ],
)
def test_a_failed_fetch_names_its_cause_and_a_second_try_goes_on(host, tmp_path, name, kept, cause):
    path, content = host.folder / name, (host.folder / name).read_bytes()
    path.unlink()
    if kept:
        path.write_bytes(content[:kept])
    with pytest.raises(InputError, match=rf"(?s){name}: [^\n]*{cause}.*objects=stand-in"):
        coloured()
    assert not list((tmp_path / "cache").rglob(f"*{path.name}*"))
    path.write_bytes(content)
    assert len(coloured().origins) == 2 * PHOTOS
    assert [asked for asked, times in Counter(host.requests).items() if times > 1] == [f"/{name}"]
