"""Real processes, racing and being killed."""

import os
import signal
import time
from datetime import timedelta

import pytest
import zarr

import txstore
from tests.support import racers
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import array, commit, noise, stored

on_disk = pytest.mark.parametrize("location", ["local"], indirect=True)


@on_disk
def test_disjoint_commits_all_land_with_no_retry_code(location):
    repo = location.create()
    commit(repo, {"a/zarr.json": array([120])})
    racers.race(racers.commit_disjoint_chunks, 8, location)
    assert stored(repo) == {"a/zarr.json": array([120])} | {f"a/c/{chunk}": noise(chunk) for chunk in range(120)}
    assert len(list(repo.ancestry())) == 122
    assert repo.verify().ok


@pytest.mark.slow
@on_disk
def test_read_modify_write_with_retries_loses_nothing(location):
    repo = location.create()
    with repo.transaction("main", message="Create") as store:
        zarr.create_group(store, attributes={"items": []})
    racers.race(racers.add_to_a_list, 8, location)
    items = zarr.open_group(repo.readonly_session().store, mode="r").attrs["items"]
    assert sorted(items) == list(range(120))
    assert [snapshot.message for snapshot in repo.ancestry()][:-2] == [f"Item {item}" for item in reversed(items)]


@on_disk
def test_every_append_through_run_transaction_lands_once(location):
    repo = location.create()
    with repo.transaction("main", message="Create") as store:
        zarr.create_array(store, shape=(0,), chunks=(3,), dtype="i4")
    racers.race(racers.append_rows, 8, location)
    assert sorted(zarr.open_array(repo.readonly_session().store, mode="r")[:]) == list(range(1, 33))


@pytest.mark.slow
def test_many_workers_open_or_create_one_repository(tmp_path):
    racers.race(racers.open_or_create, 32, tmp_path / "repo")
    repo = txstore.Repository.open(tmp_path / "repo")
    assert len(repo.list_branches()) == 33
    assert repo.verify().ok


def test_killed_writers_lose_no_acknowledged_commit_and_collection_clears_up(repo):
    commit(repo, {"a/zarr.json": array([10**6]), "count": b"0"})
    for attempt in range(12):
        reports, acknowledged = racers.context.Pipe(duplex=False)
        writer = racers.context.Process(target=racers.count_for_ever, args=(repo.url, acknowledged))
        writer.start()
        last = reports.recv()
        time.sleep(attempt * 0.0007)
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        while reports.poll():
            last = reports.recv()
        found = stored(reopened(repo))
        count = int(found.pop("count"))
        assert count in (last, last + 1)
        assert found == {"a/zarr.json": array([10**6])} | {f"a/c/{n}": noise(n, 50_000) for n in range(1, count + 1)}
    repo.garbage_collect(grace=timedelta(0))
    repo.garbage_collect(grace=timedelta(0))
    assert len(files(folder_of(repo), "chunks")) == count
    assert not [name for name in files(folder_of(repo)) if name.endswith(".tmp")]
    assert repo.verify().ok


@pytest.mark.parametrize("location", ["local", "s3"], indirect=True)
def test_a_forked_child_can_commit_but_not_through_its_parents_session(location):
    repo = location.create()
    process = racers.context.Process(target=racers.write_after_fork, args=(location,))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert stored(repo)["child"] == noise("parent")
