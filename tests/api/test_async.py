"""The async calls leave the event loop free, and can be cancelled at any point."""

import asyncio
import gc
import subprocess
import sys
import threading

import pytest
from zarr.core.buffer import cpu

import txstore
from txstore._storage.local import LocalStorage

VALUE = cpu.Buffer.from_bytes(b"value")


class Watched(LocalStorage):
    """A disk that notes which threads use it, and can hold up or fail the write of a log entry."""

    def __init__(self, root):
        super().__init__(str(root), confined=True)
        self.threads, self.failures = set(), 0
        self.reached, self.free = threading.Event(), threading.Event()
        self.free.set()

    def fetch(self, *arguments):
        self.threads.add(threading.current_thread())
        return super().fetch(*arguments)

    def put(self, *arguments, **options):
        self.threads.add(threading.current_thread())
        super().put(*arguments, **options)

    def create(self, name, data):
        self.threads.add(threading.current_thread())
        if name.startswith("log/"):
            self.reached.set()
            assert self.free.wait(60)
            if self.failures:
                self.failures -= 1
                raise txstore.StorageError("The disk is full.")
        return super().create(name, data)

    async def cancel_while_committing(self, work):
        self.reached.clear()
        self.free.clear()
        task = asyncio.create_task(work)
        assert await asyncio.to_thread(self.reached.wait, 60)
        await cancel(task)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.fixture
def disk(repo):
    disk = Watched(repo.url.removeprefix("file://"))
    yield disk
    disk.free.set()


@pytest.fixture
def watched(disk):
    return txstore.Repository.open(disk)


def messages(repo):
    return [commit.message for commit in repo.ancestry()][:-1]


async def test_the_disk_is_never_used_from_the_event_loop(disk):
    repo = await txstore.Repository.open_async(disk)
    session = await repo.writable_session_async("main")
    await session.store.set("a", VALUE)
    first = await session.commit_async("First")
    async with repo.transaction(message="Second") as store:
        await store.set("b", VALUE)
    async with repo.transaction(message="Nothing"):
        pass
    with pytest.raises(ZeroDivisionError):
        async with repo.transaction(message="Failed") as store:
            await store.set("c", VALUE)
            raise ZeroDivisionError
    for options, keys in (({}, ["a", "b"]), ({"snapshot_id": first}, ["a"])):
        reader = await repo.readonly_session_async(**options)
        assert [key async for key in reader.store.list()] == keys
    assert disk.threads and threading.current_thread() not in disk.threads
    assert messages(repo) == ["Second", "First"]


def test_zarr_is_not_imported_on_the_event_loop(repo):
    script = """
import asyncio, sys, threading
from txstore import Repository
on_loop = []
class Watcher:
    def find_spec(self, name, *rest):
        if threading.current_thread() is threading.main_thread():
            on_loop.append(name)
async def main():
    sys.meta_path.insert(0, Watcher())
    repo = await Repository.open_async(sys.argv[1])
    sessions = await asyncio.gather(*(repo.readonly_session_async() for _ in range(32)))
    assert not await sessions[0].store.exists("zarr.json")
    assert "zarr" in sys.modules and not on_loop, on_loop
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", script, repo.url], check=True)


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("failures", [0, 1], ids=["lands", "fails"])
@pytest.mark.parametrize("allow_empty", [False, True])
@pytest.mark.parametrize("again", ["async", "sync"])
async def test_committing_again_after_a_cancellation_lands_once(disk, watched, caplog, failures, allow_empty, again):
    session = await watched.writable_session_async()
    await session.store.set("a", VALUE)
    disk.failures = failures
    await disk.cancel_while_committing(session.commit_async("Once", allow_empty=allow_empty))
    disk.free.set()
    if again == "async":
        snapshot_id = await session.commit_async("Once", allow_empty=allow_empty)
    else:
        snapshot_id = session.commit("Once", allow_empty=allow_empty)
    assert (messages(watched), watched.lookup_branch("main")) == (["Once"], snapshot_id)
    with pytest.raises(txstore.TxstoreError, match="nothing to commit"):
        await session.commit_async("Twice")
    gc.collect()
    assert not caplog.records


async def test_a_commit_that_is_cancelled_before_its_turn_never_happens(disk, watched):
    session = await watched.writable_session_async()
    await disk.cancel_while_committing(session.commit_async("First", allow_empty=True))
    waiting = asyncio.create_task(session.commit_async("Never", allow_empty=True))
    await asyncio.sleep(0)
    await cancel(waiting)
    disk.free.set()
    await session.store.set("a", VALUE)
    await session.commit_async("Second")
    assert messages(watched) == ["Second", "First"]


@pytest.mark.parametrize("cancellations", [1, 2])
async def test_a_cancelled_body_commits_nothing_and_its_late_writes_are_refused(repo, cancellations):
    entered = asyncio.get_running_loop().create_future()

    async def handler():
        async with repo.transaction(message="Never") as store:
            await store.set("early", VALUE)
            entered.set_result(store)
            await asyncio.Event().wait()

    task = asyncio.create_task(handler())
    store = await entered
    if cancellations == 2:
        task.cancel()
        await asyncio.sleep(0)
    await cancel(task)
    for late in (store.set("late", VALUE), store.session.commit_async("Late", allow_empty=True)):
        with pytest.raises(txstore.TxstoreError, match="failed or was cancelled"):
            await late
    assert messages(repo) == []


async def test_a_transaction_that_is_cancelled_while_committing_can_be_settled(disk, watched):
    stores = []

    async def handler():
        async with watched.transaction(message="Once") as store:
            stores.append(store)
            await store.set("a", VALUE)

    await disk.cancel_while_committing(handler())
    disk.free.set()
    assert await stores[0].session.commit_async("Again") == watched.lookup_branch("main")
    assert messages(watched) == ["Once"]


async def test_many_handlers_commit_at_once(repo):
    async def handler(name):
        async with repo.transaction(message=name) as store:
            await store.set(name, VALUE)

    names = [f"key{number:02}" for number in range(32)]
    await asyncio.gather(*map(handler, names))
    assert sorted(messages(repo)) == list(repo.readonly_session().list_keys()) == names


def test_a_transaction_is_still_a_decorator_that_opens_a_session_at_each_call(repo):
    @repo.transaction("later", message="Nothing")
    def double(number):
        return 2 * number

    with pytest.raises(txstore.NotFoundError):
        double(1)
    repo.create_branch("later")
    assert [double(1), double(2)] == [2, 4]
