"""What racing processes run. A fork server imports this once, so that each of them starts at once."""

import itertools
import multiprocessing
import os

import zarr

import txstore
from tests.support.keys import commit, get, noise, put

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([__name__, "txstore._api.repository", "txstore._api.store"])


def race(work, count, *arguments):
    """Runs `work(number, *arguments)` in several processes, which start together and must all succeed."""
    start = context.Barrier(count)
    processes = [context.Process(target=_after, args=(start, work, number, *arguments)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def _after(start, work, *arguments):
    start.wait(120)
    work(*arguments)


def commit_disjoint_chunks(number, location):
    repo = location.open()
    for chunk in range(15 * number, 15 * number + 15):
        commit(repo, {f"a/c/{chunk}": noise(chunk)}, message=f"Chunk {chunk}")


def add_to_a_list(number, location):
    repo = location.open()
    for item in range(15 * number, 15 * number + 15):
        while True:
            try:
                with repo.transaction("main", message=f"Item {item}") as store:
                    group = zarr.open_group(store)
                    group.attrs["items"] = [*group.attrs["items"], item]
                break
            except txstore.ConflictError:
                continue


def append_rows(number, location):
    repo = location.open()
    for row in range(4 * number + 1, 4 * number + 5):
        repo.run_transaction("main", lambda store, row=row: zarr.open_array(store).append([row]), message="Append")


def open_or_create(number, url):
    txstore.Repository.open_or_create(url).create_branch(f"worker {number}")


def count_for_ever(url, acknowledged):
    repo = txstore.Repository.open(url)
    for count in itertools.count(int(get(repo.readonly_session(), "count")) + 1):
        commit(repo, {"count": str(count).encode(), f"a/c/{count}": noise(count, 50_000)})
        acknowledged.send(count)


def write_after_fork(location):
    """Uses a repository, forks, and uses it in the child. Exits with 0 if that worked."""
    repo = location.open()
    commit(repo, {"parent": noise("parent")})
    inherited = repo.writable_session()
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    commit(repo, {"child": get(location.open().readonly_session(), "parent")})
    try:
        put(inherited, {"lost": b""})
    except txstore.TxstoreError:
        os._exit(0)
    os._exit(1)
