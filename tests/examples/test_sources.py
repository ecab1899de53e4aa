"""Fetching public data, from a server on loopback that stands for the publisher's."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pooch
import pytest

from greyscape.examples import sources
from greyscape.study.errors import StudyError

pytestmark = pytest.mark.quick

FILE = "theophylline/Theoph.csv"
PUBLISHED = b"Time,conc\n0,1\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.status, running.body = [], 200, PUBLISHED
        monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setitem(sources.SHA256, FILE, hashlib.sha256(PUBLISHED).hexdigest())
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.delenv("GREYSCAPE_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_a_file_is_downloaded_once_from_its_pinned_commit(server):
    assert [sources.fetch(FILE).read_bytes() for _ in range(2)] == [PUBLISHED, PUBLISHED]
    commit = "1dcc2bf5f955cc1224a3e1307256e1fe86b68dae"
    assert server.asked == [f"/vincentarelbundock/Rdatasets/{commit}/csv/datasets/Theoph.csv"]


@pytest.mark.parametrize(("status", "body"), [(404, b""), (200, b"something else")])
def test_a_bad_download_names_the_remedy_and_is_not_kept(server, tmp_path, status, body):
    server.status, server.body = status, body
    with pytest.raises(StudyError, match="GREYSCAPE_DATA"):
        sources.fetch(FILE)
    assert not list(tmp_path.rglob("*.csv"))


def test_a_local_folder_is_checked_and_never_backed_by_a_download(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GREYSCAPE_DATA", str(tmp_path))
    with pytest.raises(StudyError, match="missing"):
        sources.fetch(FILE)
    (tmp_path / FILE).parent.mkdir()
    (tmp_path / FILE).write_bytes(b"edited")
    with pytest.raises(StudyError, match="not the published file"):
        sources.fetch(FILE)
    (tmp_path / FILE).write_bytes(PUBLISHED)
    assert sources.fetch(FILE) == tmp_path / FILE
    assert server.asked == []
