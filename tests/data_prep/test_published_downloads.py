"""`download=true`, with every address pointed at a loopback server."""

import gzip
import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from test_published import MINIATURE, draw, draw_domains, load
from test_published_domainbed import DOMAINS, caltech_camera_traps
from test_published_imagenet import SYNSETS, TRAINING
from test_published_wilds import iwildcam

from data_prep import InputError, download
from data_prep.published import domainbed, imagenet, wilds

pytestmark = MINIATURE


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if self.server.cuts else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Publisher)
    server.files, server.requests, server.cuts = {}, [], False
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("EVIL_DATA", raising=False)
    monkeypatch.setattr(download, "PAUSES", ())
    yield server
    server.shutdown()
    server.server_close()


def publish(server, *contents):
    paths = [f"/{len(server.files) + number}" for number in range(len(contents))]
    server.files.update(zip(paths, contents, strict=True))
    return tuple(f"http://127.0.0.1:{server.server_port}{path}" for path in paths)


def packed(root, inside, kind):
    """`root/inside`, with paths from `root`."""
    return Path(shutil.make_archive(f"{root}-archive", kind, root, inside)).read_bytes()


def tar_of(*names, kind=tarfile.REGTYPE):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", encoding="utf-8") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.type = kind
            archive.addfile(member, io.BytesIO())
    return content.getvalue()


def zip_of(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, "pixels")
    return content.getvalue()


@pytest.fixture
def wilds_online(server, monkeypatch, tmp_path):
    urls = publish(server, packed(iwildcam(tmp_path / "source"), ".", "gztar"))
    monkeypatch.setattr(wilds, "IWILDCAM", replace(wilds.IWILDCAM, archives=urls))


def test_it_fetches_once_and_only_when_asked(server, wilds_online, tmp_path):
    with pytest.raises(InputError, match="download=true"):
        load("iwildcam")
    assert not server.requests
    local = load("iwildcam", root=tmp_path / "source", download=True)
    for data in (load("iwildcam", download=True), load("iwildcam", download=True), load("iwildcam")):
        assert (data.fingerprint(), data.options) == (local.fingerprint(), local.options)
    assert server.requests == ["/0"]
    assert not list((tmp_path / "cache").rglob("*.archive"))


def test_a_cut_connection_leaves_nothing_that_loads(server, wilds_online):
    server.cuts = True
    with pytest.raises(InputError, match="the connection was cut"):
        load("iwildcam", download=True)
    with pytest.raises(InputError, match="was not found"):
        load("iwildcam")
    server.cuts = False
    assert len(load("iwildcam", download=True).train) == 16


@pytest.mark.parametrize(("name", "folder"), [("iwildcam", "iwildcam_v2.0"), ("fmow", "fmow_v1.1")])
def test_a_dead_address_says_where_to_get_the_files_and_where_to_put_them(name, folder, server, monkeypatch):
    dead = (f"http://127.0.0.1:{server.server_port}/gone",)
    monkeypatch.setattr(wilds, name.upper(), replace(getattr(wilds, name.upper()), archives=dead))
    advice = rf"Put it at \$EVIL_DATA/{folder}.*root=DIR.*{folder}.tar.gz.*huggingface.co/.*/wilds-{name}"
    with pytest.raises(InputError, match=rf"404.*\n{advice}"):
        load(name, download=True)


def test_interrupted_unpacking_leaves_nothing_that_loads(server, wilds_online, monkeypatch):
    def stop_at_the_table(member, folder):
        if member.name.endswith("metadata.csv"):
            raise KeyboardInterrupt
        return tarfile.data_filter(member, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(download, "_plain_member", stop_at_the_table)
        load("iwildcam", download=True)
    with pytest.raises(InputError, match="was not found"):
        load("iwildcam")
    assert len(load("iwildcam", download=True).train) == 16
    assert server.requests == ["/0"]


def test_domain_net_goes_on_after_a_404_and_gets_its_duplicates(server, monkeypatch, tmp_path):
    source, listed = draw_domains(tmp_path / "source", DOMAINS["domain-net"]), b"real/cat/1.jpg\n"
    *urls, list_url = publish(server, *(packed(source, name, "zip") for name in DOMAINS["domain-net"]), b"x")
    monkeypatch.setattr(domainbed, "DOMAIN_NET", replace(domainbed.DOMAIN_NET, archives=urls))
    monkeypatch.setattr(domainbed, "DUPLICATES_URL", list_url)
    monkeypatch.setattr(domainbed, "DUPLICATES_SHA256", hashlib.sha256(listed).hexdigest())
    withheld = server.files.pop("/3")
    with pytest.raises(InputError, match="404"):
        load("domain-net", download=True)
    with pytest.raises(InputError, match="was not found"):
        load("domain-net")
    server.files["/3"] = withheld
    with pytest.raises(InputError, match="checksum is wrong"):
        load("domain-net", download=True)
    server.files["/6"] = listed
    assert len(load("domain-net", download=True).origins) == 35
    assert server.requests == ["/0", "/1", "/2", "/3", "/3", "/4", "/5", "/6", "/6"]


def test_terra_incognita_comes_in_two_archives(server, monkeypatch, tmp_path):
    copies = caltech_camera_traps(source := tmp_path / "source")
    urls = publish(server, *(packed(source, part.name, "gztar") for part in sorted(source.iterdir())))
    monkeypatch.setattr(domainbed, "TERRA_INCOGNITA", replace(domainbed.TERRA_INCOGNITA, archives=urls))
    assert len(load("terra-incognita", download=True).origins) == len(copies)


def test_a_fetched_variant_joins_a_local_imagenet(server, monkeypatch, tmp_path):
    root = draw(tmp_path / "local" / "imagenet", [*TRAINING, f"val/{SYNSETS[2]}/0.JPEG"])
    source = draw(tmp_path / "source", [f"imagenet-r/{SYNSETS[954]}/art_0.jpg"])
    variants, urls = imagenet.VARIANTS, publish(server, packed(source, "imagenet-r", "tar"))
    monkeypatch.setitem(variants, "r", replace(variants["r"], archives=urls))
    assert load("imagenet", root=root, variants="r", download=True).test.labels.tolist() == [954]


def test_a_zip_is_unpacked_inside_its_folder(server, tmp_path):
    download.fetch_unpacked(publish(server, zip_of("a/../../../../outside")), tmp_path / "sets" / "set", "")
    assert list(tmp_path.rglob("outside")) == [tmp_path / "sets/set/a/outside"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Sign in</html>", "not a zip or tar archive"),
        (tar_of("a", "b")[:512], "cut short"),
        (tar_of("a", "b", "c").replace(b"b\0", b"x\0", 1), "cut short or damaged"),
        (gzip.compress(tar_of("a"))[:-8] + bytes(8), "CRC check failed"),
        (gzip.compress(tar_of(*map(str, range(200))))[:-40], "ended before"),
        (zip_of("a").replace(b"pixels", b"pixies"), "Bad CRC"),
        (tar_of("a", "../outside"), "outside"),
        (tar_of("link", kind=tarfile.SYMTYPE), "not a plain file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_and_not_kept(content, message, server, tmp_path):
    with pytest.raises(InputError, match=message):
        download.fetch_unpacked(publish(server, content), tmp_path / "set", "")
    assert not (tmp_path / "set").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]
