import gzip
import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from driftline.models.errors import DriftlineError
from driftline.pipeline.datasets.builtin.downloads import Download

CONTENT = b"a,y\n1,0\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        body = gzip.compress(CONTENT) if self.path == "/zipped" else CONTENT
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:3] if self.path == "/cut" else body)


@pytest.fixture
def address():
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DRIFTLINE_DATA_DIR", str(tmp_path / "own"))
    monkeypatch.setattr(
        "driftline.pipeline.datasets.builtin.downloads.user_cache_path", lambda name: tmp_path
    )
    return tmp_path / "data"


def test_a_file_is_downloaded_once_with_progress(address, cache, capsys):
    assert Download("a.csv", f"{address}/a", SHA256).path().read_bytes() == CONTENT
    output = capsys.readouterr()
    assert (output.out, "100%" in output.err) == ("", True)
    assert Download("a.csv", f"{address}/gone", SHA256).path() == cache / "a.csv"
    assert list(cache.iterdir()) == [cache / "a.csv"]


def test_the_checksum_can_be_of_the_unzipped_bytes(address):
    path = Download("set/a.gz", f"{address}/zipped", SHA256, hash_unzipped=True).path()
    assert gzip.decompress(path.read_bytes()) == CONTENT
    with pytest.raises(DriftlineError, match="SHA256"):
        Download("set/b.gz", f"{address}/zipped", "0" * 64, hash_unzipped=True).path()
    assert list(path.parent.iterdir()) == [path]


def test_the_users_folder_comes_before_the_cache(address, cache):
    for folder in (cache, cache.with_name("own")):
        folder.mkdir()
        (folder / "a.csv").touch()
    assert Download("a.csv", f"{address}/gone").path() == cache.with_name("own") / "a.csv"


@pytest.mark.parametrize(
    ("path", "sha256", "cause"),
    [("a", "0" * 64, "SHA256"), ("cut", None, "3 bytes read, 5 more"), ("gone", SHA256, "Not Found")],
)
def test_a_failed_download_says_why_and_leaves_nothing(address, cache, path, sha256, cause):
    with pytest.raises(DriftlineError, match=f"{cause}.*DRIFTLINE_DATA_DIR"):
        Download("a.csv", f"{address}/{path}", sha256).path()
    assert list(cache.iterdir()) == []
