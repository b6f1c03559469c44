"""Throttling, outages and stalls. Where a test would have to wait one out, the limit is shortened."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from datetime import timedelta

import numpy as np
import obstore
import pytest
import zarr

import txstore
from tests.support.counters import counters, create_counters, messages, session_that_sets
from txstore._log.log import Log
from txstore._storage import clients, cloud
from txstore._storage.locations import open_storage

MIB = 2**20


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(clients, "_LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(clients, "_QUICK_RETRIES", {"max_retries": 0})


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def refusing(status, times, matches=lambda request: True):
    count = itertools.count()
    return lambda request: matches(request) and next(count) < times and request.refuse(status)


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("status", [429, 500, 502, 503])
def test_a_spell_of_refusals_is_waited_out(proxied_s3, s3_proxy, short_pauses, status, caplog):
    create_counters(proxied_s3.create())
    s3_proxy.quirk = refusing(status, 40)
    with caplog.at_level("INFO", "txstore"):
        session = session_that_sets(proxied_s3.open(), 0, 1)
    s3_proxy.quirk = refusing(status, 40, lambda request: request.command == "PUT")
    session.commit("Through")
    assert messages(proxied_s3.open()) == ["Create", "Through"]
    assert "Trying again" in caplog.text


def test_patience_ends(proxied_s3, s3_proxy, monkeypatch):
    monkeypatch.setitem(clients.SECONDS_OF_TROUBLE, clients.Trouble.OVERLOAD, 0.2)
    s3_proxy.quirk = lambda request: request.refuse(503)
    with pytest.raises(txstore.StorageError, match="overloaded"):
        proxied_s3.open()


@pytest.mark.slow
def test_a_listing_goes_on_where_it_was_refused(s3_server, proxied_s3, s3_proxy, short_pauses):
    names = [f"{number:04}" for number in range(1100)]
    direct = s3_server.location()
    storage = open_storage(proxied_s3.url, direct.options)
    list(storage.map(lambda name: storage.put(name, b"x"), names))
    s3_proxy.quirk = refusing(503, 1, lambda request: "continuation-token" in request.path)
    assert [name for name, _ in open_storage(proxied_s3.url, proxied_s3.options).list()] == names


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize(("method", "name"), [("GET", "txstore.json"), ("PUT", "/log/"), ("PUT", "/snapshots/")])
def test_a_stalled_request_is_made_again(proxied_s3, s3_proxy, monkeypatch, released, method, name):
    create_counters(proxied_s3.create())
    monkeypatch.setattr(clients, "SILENT_SECONDS", (1.2, 60, 60))
    stalls = iter([True])
    s3_proxy.quirk = lambda request: (
        request.command == method and name in request.path and next(stalls, False) and released.wait()
    )
    session_that_sets(proxied_s3.open(), 0, 1).commit("Through")
    assert next(stalls, None) is None
    assert messages(proxied_s3.open()) == ["Create", "Through"]


@pytest.mark.slow
@pytest.mark.parametrize("stalled", ["txstore.json", "/log/"])
def test_ctrl_c_ends_a_program_in_a_stalled_request(proxied_s3, s3_proxy, released, stalled):
    create_counters(proxied_s3.create())
    arrived = threading.Event()
    s3_proxy.quirk = lambda request: stalled in request.path and (arrived.set() or released.wait())
    opening = f"txstore.Repository.open({proxied_s3.url!r}, storage_options={proxied_s3.options!r})"
    program = f"import txstore; {opening}.list_tags()"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert arrived.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=25)[1]  # before the request would time out
        finally:
            process.kill()


def test_a_slow_hint_holds_one_thread_and_ends_up_current(gcs_server, released, monkeypatch):
    location, writes, caught_up = gcs_server.location(), [], threading.Event()
    busy_threads, original = set(), Log._write_hint

    def write_hint(log):
        busy_threads.add(threading.get_ident())
        original(log)
        busy_threads.discard(threading.get_ident())

    monkeypatch.setattr(Log, "_write_hint", write_hint)
    repo = create_counters(location.create())

    def hold(request):
        if request.command == "PUT" and request.path.endswith("latest"):
            writes.append(request)
            if released.is_set():
                caught_up.set()
            released.wait()

    gcs_server.quirk = hold
    for number in range(20):
        repo.create_tag(f"tag{number}")
    assert 1 <= len(busy_threads) <= 2
    assert len(writes) == 1
    released.set()
    assert caught_up.wait(60)


def test_a_worker_sends_a_large_chunk_in_parts_which_collection_keeps(proxied_s3, s3_proxy):
    repo = proxied_s3.create()
    session, values = repo.writable_session(), np.random.default_rng(0).integers(256, size=17 * MIB, dtype="u1")
    zarr.create_array(session.store, name="a", shape=values.shape, chunks=values.shape, dtype="u1", compressors=None)
    copy = zarr.open_array(pickle.loads(pickle.dumps(session.store)), path="a")
    copy[:] = values[::-1]
    copy[:] = values
    assert np.array_equal(copy[:], values)
    assert sorted(session.list_keys("a/")) == ["a/c/0", "a/zarr.json"]
    session.commit("Large")
    assert max(each.sent for each in s3_proxy.traffic.requests) <= 8 * MIB
    repo.garbage_collect(grace=timedelta(0))
    assert sum(size > MIB for size in proxied_s3.sizes().values()) == 1
    assert np.array_equal(zarr.open_array(proxied_s3.open().readonly_session().store, path="a", mode="r")[:], values)


def test_parts_grow_so_that_there_are_never_too_many(proxied_s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(cloud, "_MOST_PARTS", 2)
    open_storage(proxied_s3.url, proxied_s3.options).put("large", bytes(20 * MIB + 1))
    assert sum("partNumber" in each.path for each in s3_proxy.traffic.requests) == 2
    assert obstore.head(proxied_s3.objects(), "large")["size"] == 20 * MIB + 1


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="only Linux tells that a process was forked")
@pytest.mark.parametrize("before", ["store.head('txstore.json')", "pass"])
def test_a_forked_child_reads_whether_or_not_another_library_has_used_obstore(s3, before):
    assert counters(create_counters(s3.create()))[0] == 0
    program = f"""
import os, signal, obstore.store
store = obstore.store.from_url({s3.url!r}, **{s3.options!r})
{before}
if os.fork() == 0:
    signal.alarm(60)
    import txstore
    from tests.support.counters import counters
    try:
        print(counters(txstore.Repository.open({s3.url!r}, storage_options={s3.options!r})), flush=True)
    except txstore.TxstoreError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
store.head("txstore.json")
"""
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert (
        "[0, 0,"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, cwd=root).stdout
    )


@pytest.mark.slow
def test_a_hint_that_is_refused_is_not_waited_for(proxied_s3, s3_proxy):
    create_counters(proxied_s3.create())
    asked = []
    s3_proxy.quirk = lambda request: request.path.endswith("latest") and not asked.append(1) and request.refuse(503)
    assert messages(proxied_s3.open()) == ["Create"]
    assert len(asked) < 10
