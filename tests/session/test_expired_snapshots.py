"""A snapshot that has been collected is reported as expired, whichever way it is read."""

import asyncio
import pickle

import pytest
from zarr.abc.store import RangeByteRequest
from zarr.buffer import default_buffer_prototype

import txstore
from tests.support.folders import collect_everything, reopened
from tests.support.keys import array, commit, get, noise, put

VALUES = {f"n{number}/zarr.json": array([4], attributes={"text": noise(number).hex()}) for number in range(200)}
VALUES |= {"a/zarr.json": array([400])} | {f"a/c/{number}": noise(number) for number in range(400)}


async def listed(names):
    return [name async for name in names]


READS = {
    "get": lambda session: get(session, "a/c/1"),
    "ranges": lambda session: session.store.get_ranges_sync(
        "a/c/1", [RangeByteRequest(0, 1)], prototype=default_buffer_prototype()
    ),
    "exists": lambda session: asyncio.run(session.store.exists("a/c/1")),
    "size": lambda session: asyncio.run(session.store.getsize_prefix("a")),
    "list_dir": lambda session: asyncio.run(listed(session.store.list_dir(""))),
    "list_prefix": lambda session: asyncio.run(listed(session.store.list_prefix("a"))),
    "list_keys": lambda session: list(session.list_keys()),
    "nodes": lambda session: list(session.nodes()),
    "references": lambda session: session.references("a").read_all(),
    "chunk_stats": lambda session: session.chunk_stats("a"),
    "a copy": lambda session: get(pickle.loads(pickle.dumps(session)), "a/c/1"),
    "export": lambda session: txstore.export_zarr(session.store, "memory://"),
}
WRITES = {
    "set": lambda session: put(session, {"a/c/1": b""}),
    "async set": lambda session: asyncio.run(session.store.delete("a/c/1")),
    "delete_dir": lambda session: session.store.delete_dir_sync("a"),
    "move": lambda session: session.move("a", "b"),
    "shift": lambda session: session.shift_array("a", [1]),
    "set_chunks": lambda session: session.set_chunks("a", coords=[1], values=[b""]),
    "materialize": lambda session: session.materialize("a"),
    "a fork": lambda session: get(session.fork(), "a/c/1"),
    "commit": lambda session: session.commit("Late", allow_empty=True),
}


def replace_and_collect(repo):
    with repo.transaction(message="Clear") as store:
        store.delete_dir_sync("")
    collect_everything(repo)


def test_every_use_of_a_session_says_that_it_has_expired(repo):
    commit(repo, VALUES)
    uses = [(use, reopened(repo).readonly_session()) for use in READS.values()]
    uses += [(use, reopened(repo).writable_session()) for use in (READS | WRITES).values()]
    replace_and_collect(repo)
    for use, session in uses:
        with pytest.raises(txstore.SessionExpiredError):
            use(session)


def test_so_do_an_iterator_and_a_diff_that_were_made_before(repo):
    commit(repo, VALUES)
    keys, references = reopened(repo).readonly_session().list_keys(), reopened(repo).readonly_session().references("a")
    diff = reopened(repo).diff("main~1", "main")
    replace_and_collect(repo)
    for use in (lambda: list(keys), references.read_all, lambda: diff.chunks("a")):
        with pytest.raises(txstore.SessionExpiredError):
            use()
