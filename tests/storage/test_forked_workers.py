"""A data loader's workers are forked from a process that has already read from the bucket."""

import multiprocessing
import os
import signal
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support import servers
from tests.support.static_host import StaticHost

pytestmark = [
    pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="workers are forked on Linux"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

VALUES = np.random.default_rng(0).random((40, 500))


def create(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=VALUES, chunks=(1, 500), dimension_names=["t", "x"])


def array_in(repo):
    return zarr.open_array(repo.readonly_session().store, path="a")


def in_a_fork(work):
    """Returns what `work` returns in a forked worker, or raises what it raises."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send((work(), None))
        except Exception as error:
            theirs.send((None, error))

    worker = context.Process(target=run, daemon=True)
    worker.start()
    try:
        assert ours.poll(60), "The worker hangs."
        result, error = ours.recv()
        worker.join(60)
        assert worker.exitcode == 0
    finally:
        worker.kill()
    if error:
        raise error
    return result


def own_children():
    return [int(pid) for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]


def is_running(pid):
    path = Path(f"/proc/{pid}/stat")
    return path.exists() and path.read_text().rpartition(") ")[2][0] != "Z"


@pytest.mark.parametrize("location", ["s3", "azure", "gcs"], indirect=True)
def test_a_worker_reads_an_inherited_array_and_a_reopened_repository(location):
    create(location.create())
    repo = location.open()
    array, lazy = array_in(repo), xr.open_dataset(repo, engine="txstore").a
    array[0]
    found = in_a_fork(lambda: (array[5], lazy[7:30].values, array_in(location.open())[:]))
    for values, expected in zip(found, (VALUES[5], VALUES[7:30], VALUES), strict=True):
        assert np.array_equal(values, expected)
    assert np.array_equal(array[9], VALUES[9])


def test_a_worker_reads_sources_on_a_web_server_and_gets_the_usual_errors(tmp_path, http_server):
    url = http_server(tmp_path)
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * 4)
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[url])
    with repo.transaction(message="Refer") as store:
        zarr.create_array(store, name="a", shape=(8,), chunks=(4,), dtype="u1", compressors=None)
        for number, name in enumerate("ab"):
            store.session.set_virtual_ref(f"a/c/{number}", f"{url}/{name}", 0, 4)
    (tmp_path / "b").unlink()
    assert in_a_fork(lambda: array_in(repo)[:4].tobytes()) == b"aaaa"
    with pytest.raises(txstore.VirtualSourceError, match="is missing"):
        in_a_fork(lambda: array_in(repo)[4:])


def test_a_fork_in_the_middle_of_a_request_does_not_wait_for_it(tmp_path, serve):
    create(txstore.Repository.create(tmp_path / "repo"))
    began, may_answer = threading.Event(), threading.Event()

    class Stalling(StaticHost):
        def answer(self, request):
            if "/snapshots/" in request.path and not began.is_set():
                began.set()
                may_answer.wait(60)
            return super().answer(request)

    repo = txstore.Repository.open(f"{serve(Stalling(tmp_path)).url}/repo", max_requests=1)
    reading = threading.Thread(target=lambda: array_in(repo)[3])
    reading.start()
    try:
        assert began.wait(60)
        assert np.array_equal(in_a_fork(lambda: array_in(repo)[3]), VALUES[3])
    finally:
        may_answer.set()
        reading.join()


def test_a_credential_provider_need_not_be_picklable_and_is_asked_again_when_its_keys_expire(minio_server):
    location, calls = minio_server.location(), []
    create(location.create())

    def provide():
        calls.append(None)
        expires_at = datetime.now(UTC) + timedelta(hours=1 if len(calls) > 1 else -1)
        return {"access_key_id": servers.ACCESS_KEY, "secret_access_key": servers.SECRET_KEY, "expires_at": expires_at}

    def work():
        options = {"endpoint": location.options["endpoint"], "credential_provider": provide}
        return array_in(txstore.Repository.open(location.url, storage_options=options))[:], len(calls)

    values, asked = in_a_fork(work)
    assert np.array_equal(values, VALUES) and asked == 2


def test_a_worker_lists_collects_and_forks_again(s3):
    create(repo := s3.create())

    def work():
        multiprocessing.current_process().daemon = False
        repo.garbage_collect()
        return repo.verify().ok, in_a_fork(lambda: array_in(s3.open())[2]), array_in(s3.open())[3]

    is_sound, *rows = in_a_fork(work)
    assert is_sound and np.array_equal(rows, VALUES[2:4])


def test_the_courier_is_replaced_if_it_dies_and_does_not_outlive_its_worker(s3):
    create(s3.create())

    def work():
        array = array_in(s3.open())
        [first] = own_children()
        os.kill(first, signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        return array[4], own_children()

    values, [second] = in_a_fork(work)
    assert np.array_equal(values, VALUES[4]) and not Path(f"/proc/{second}").exists()


def test_the_courier_ends_when_its_worker_is_killed(s3):
    create(s3.create())
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    worker = context.Process(target=lambda: (s3.open(), theirs.send(own_children()), time.sleep(60)), daemon=True)
    worker.start()
    assert ours.poll(60)
    [courier] = ours.recv()
    worker.kill()
    deadline = time.monotonic() + 60
    while is_running(courier):
        assert time.monotonic() < deadline
        time.sleep(0.01)
