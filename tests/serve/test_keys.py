"""The Zarr routes, through a real server."""

import http.client
import logging
import re
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from urllib.parse import urlsplit

import numpy as np
import pytest
import zarr
from starlette.applications import Starlette
from starlette.routing import Mount

import txstore
from tests.support.serving import served
from txstore._serve import keys, snapshots

ROWS = np.random.default_rng(0).integers(1, 256, (2, 4000), np.uint8)
CHUNK, KEY = ROWS[0].tobytes(), "/stored/main/a/c/0/0"


def ask(url, path, method="GET", **headers):
    """It sends the path as it is, `..` and all."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        reply = connection.getresponse()
        reply.body = reply.read()
        return reply
    finally:
        connection.close()


@pytest.fixture
def repo(repo):
    with repo.transaction(message="Two rows of three") as store:
        zarr.create_array(store, name="a", shape=(3, 4000), chunks=(1, 4000), dtype="u1", compressors=None)[:2] = ROWS
    return repo


@pytest.fixture
def start(repo, serve):
    return lambda repo=repo, **options: serve(served(txstore.asgi_app(repo, **options)))


@pytest.fixture
def url(start, monkeypatch):
    monkeypatch.setattr(snapshots, "_FRESH_SECONDS", 1e-9)
    monkeypatch.setattr(snapshots, "_ID_FRESH_SECONDS", 1e-9)
    return start()


def test_ranges(url):
    parts = {"10-19": slice(10, 20), "3990-": slice(3990, None), "-7": slice(-7, None), "-9999": slice(None)}
    for spelled, part in (parts | {"3999-9999": slice(3999, None)}).items():
        reply, (start, stop, _) = ask(url, KEY, Range=f"bytes={spelled}"), part.indices(4000)
        assert (reply.status, reply.body) == (206, CHUNK[part])
        assert reply.headers["Content-Range"] == f"bytes {start}-{stop - 1}/4000"
    for spelled in ("4000-", "-0"):
        reply = ask(url, KEY, Range=f"bytes={spelled}")
        assert (reply.status, reply.headers["Content-Range"]) == (416, "bytes */4000")
    for spelled in ("bytes=9-1", "bytes=0-1,5-6", "rows=1-2", "bytes=-"):
        reply = ask(url, KEY, Range=spelled)
        assert (reply.status, reply.body) == (200, CHUNK)
    for spelled in ("bytes=0-1", "bytes=5000-"):
        head = ask(url, KEY, "HEAD", Range=spelled)
        assert (head.status, head.headers["Content-Length"], head.headers["Content-Range"]) == (200, "4000", None)
    head = ask(url, KEY, "HEAD")
    assert (head.status, head.headers["Content-Length"], head.body) == (200, "4000", b"")


def test_a_tag_changes_only_with_the_bytes(repo, url):
    first, second = (ask(url, f"/stored/main/a/c/{row}/0").headers["ETag"] for row in (0, 1))
    with repo.transaction(message="Edit") as store:
        zarr.open_array(store, path="a")[0] = 7
    assert ask(url, "/stored/main/a/c/1/0", If_None_Match=f'"x", W/{second}').status == 304
    assert ask(url, KEY, If_None_Match=first).body == b"\7" * 4000
    assert ask(url, KEY, If_Match=first, Range="bytes=0-1").status == 412
    assert ask(url, KEY, If_Range=first, Range="bytes=0-1").body == b"\7" * 4000


def test_only_a_whole_id_is_cached_for_ever(repo, url):
    tip = repo.lookup_branch("main")
    repo.create_tag("v1")
    for rev in (tip, tip[:8], "main", "v1", "main~0"):
        reply = ask(url, f"/stored/{rev}/a/c/0/0")
        assert (reply.body, reply.headers["Txstore-Snapshot"]) == (CHUNK, tip)
        assert ("immutable" in reply.headers["Cache-Control"]) == (rev == tip)


def test_a_branch_shows_a_new_commit_within_a_second(repo, start):
    url = start()
    assert ask(url, KEY).body == CHUNK
    with repo.transaction(message="Edit") as store:
        zarr.open_array(store, path="a")[0] = 7
    time.sleep(1)
    assert ask(url, KEY).body == b"\7" * 4000


@pytest.mark.parametrize("view", ["stored", "v2", "plain"])
def test_what_is_absent_or_outside_is_404(url, view):
    absent = ["a/c/2/0", "a/2.0", "a/c/9/0", "b/zarr.json", "", "a/", "a//zarr.json", "%00", "%ff"]
    outside = ["../txstore.json", "%2e%2e/%2e%2e/txstore.json", "..%2F..%2Ftxstore.json", "/etc/passwd", "txstore.json"]
    assert {key: ask(url, f"/{view}/main/{key}").status for key in absent + outside} == dict.fromkeys(
        absent + outside, 404
    )
    assert ask(url, f"/{view}/main/{'zarr.json' if view == 'v2' else '.zgroup'}").status == 404
    assert ask(url, f"/{view}/").status == 404


def test_chunks_of_a_branch_or_snapshot_that_has_gone_do_not_read_as_fill(repo, url):
    repo.create_branch("old")
    old = repo.lookup_branch("old")
    array = zarr.open_array(f"{url}/stored/old/a", mode="r")
    repo.delete_branch("old")
    with pytest.raises(Exception, match="410"):
        array[0]
    assert ask(url, "/stored/old/zarr.json").status == 404
    with repo.transaction(message="Edit") as store:
        zarr.open_array(store, path="a")[0] = 7
    repo.expire_snapshots(datetime.now(UTC))
    assert ask(url, f"/stored/{old}/a/c/0/0").status == 410


def test_a_source_that_fails_is_logged_and_its_signature_stays_out_of_replies(
    repo, start, http_server, tmp_path, caplog
):
    host, session = http_server(tmp_path), repo.writable_session()
    session.set_virtual_ref("a/c/2/0", f"{host}/data/gone.bin?signature=hush", 0, 4000)
    session.commit("A reference")
    for allowed in ([], [host]):
        caplog.clear()
        url = start(txstore.Repository.open(repo.url, allow_virtual=allowed))
        assert (f"{host}/data/ cannot be served" in caplog.text) == (not allowed)
        reply = ask(url, "/stored/main/a/c/2/0")
        assert reply.status == 502
        assert "hush" not in f"{reply.body} {reply.headers} {ask(url, '/stored/main/a/c/2/0', 'HEAD').headers}"
        assert [record.levelno for record in caplog.records if "gone.bin" in record.getMessage()] == [logging.ERROR]


@pytest.mark.parametrize("piece_bytes", [1 << 20, 1500])
def test_damage_is_never_served_whole(repo, start, monkeypatch, piece_bytes):
    monkeypatch.setattr(keys, "_PIECE_BYTES", piece_bytes)
    assert ask(start(), KEY).body == CHUNK
    row = repo.readonly_session().references("a").read_all().to_pylist()[0]
    with open(row["path"].removeprefix("file://"), "r+b") as pack:
        pack.seek(row["offset"] + 5)
        pack.write(b"\0")
    url = start(txstore.Repository.open(repo.url))
    assert ask(url, KEY).status == ask(url, KEY, Range="bytes=0-9").status == 500


def test_it_is_read_only(url):
    assert {ask(url, KEY, method).status for method in ("PUT", "POST", "DELETE")} == {405}


def test_foreign_hosts_are_refused(start):
    url = start(allowed_hosts=["data.example.org"])
    statuses = {"localhost:1": 200, "[::1]:80": 200, "data.example.org": 200, "localhost.example.org": 403}
    assert {host: ask(url, KEY, Host=host).status for host in statuses} == statuses
    assert ask(url, "/", Host="example.org").status == 403


def test_cors_is_only_on_request(start):
    origin, allowed = "https://viewer.example.org", "Access-Control-Allow-Origin"
    assert allowed not in ask(start(), KEY, Origin=origin).headers
    url = start(cors=origin)
    assert ask(url, "/stored/main/absent", Origin=origin).headers[allowed] == origin
    assert allowed not in ask(url, KEY, Origin="https://example.org").headers
    assert ask(url, KEY).headers["Vary"] == "Origin"
    preflight = {"Access_Control_Request_Method": "GET", "Access_Control_Request_Headers": "range"}
    assert ask(url, KEY, "OPTIONS", Origin=origin, **preflight).status == 200


def test_it_can_be_mounted_and_a_rev_can_hold_a_slash(repo, serve):
    repo.create_branch("team/é 50%")
    url = serve(served(Starlette(routes=[Mount("/data/x", txstore.asgi_app(repo))])))
    for slash in ("%2F", "/"):
        assert ask(url, f"/data/x/stored/team{slash}%C3%A9%2050%25/a/c/0/0").body == CHUNK


@pytest.mark.slow
def test_the_command(repo):
    command = [sys.executable, "-m", "txstore", "serve", repo.url, "--port"]
    with subprocess.Popen([*command, "0"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127.0.0.1:(\d+)", line := process.stdout.readline())
            assert ask(url[0], KEY).body == CHUNK
            assert line.endswith(f"{url[0]}/stored/{repo.lookup_branch('main')}\n")
            assert ask(url[0], KEY, Host="example.org").status == 403
            second = subprocess.run([*command, url[1]], capture_output=True, text=True)
            assert second.returncode == 1 and "Choose another --port" in second.stderr
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "")
