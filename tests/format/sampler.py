"""Writes repositories that use every kind of record.

`python -m tests.format.sampler FOLDER` made those in golden/. They stand for what users have stored, so they are never
written again: a new format gets a new folder beside them.
"""

import hashlib
import json
import os
import pickle
import sys
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import zarr
from obstore.store import MemoryStore

import txstore
from tests.support.folders import collect_everything
from tests.support.keys import GROUP, array, commit, contents, noise, put

ARCHIVE = "s3://archive/"


@cache
def archive():
    """The sources. A MemoryStore counts its ETags from 0, so these have the same ones in every process.

    They are made once, since a later copy would be newer than the time that an unstamped reference is held to.
    """
    store = MemoryStore()
    for name in ("old/day.nc", "new/day.nc", "other.nc"):
        store.put(name, noise(name.rpartition("/")[2], 400))
    return store


def digest(values):
    described = [[key, hashlib.sha256(values[key]).hexdigest()] for key in sorted(values)]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def describe(repo):
    """All that a user can learn of a repository, in a form that JSON can hold."""
    entries = list(repo.ops_log())
    snapshots = {entry.snapshot_id: repo.lookup_snapshot(entry.snapshot_id) for entry in entries if entry.snapshot_id}
    described = {
        "refs": {name: repo.lookup_snapshot(name).id for name in sorted(repo.list_branches() | repo.list_tags())},
        "log": [f"{entry.written_at.isoformat()} {entry.operation} {entry.name}" for entry in entries],
        "snapshots": {
            name: {
                "description": [each.message, each.author, each.metadata, *each.parent_ids],
                "contents": None if each.expired else digest(contents(repo.readonly_session(snapshot_id=name))),
            }
            for name, each in snapshots.items()
        },
    }
    return json.loads(json.dumps(described))


def write(folder):
    repo = txstore.Repository.create(folder / "history", allow_virtual={ARCHIVE: archive()})
    commit(
        repo, {"zarr.json": GROUP, "native/zarr.json": array([60]), **{f"native/c/{n}": noise(n) for n in range(50)}}
    )
    commit(repo, {f"native/c/{number}": None for number in range(8, 50)})
    repo.repack("main")
    collect_everything(repo)
    _write_every_kind_of_value(repo)
    repo.create_tag("v1")
    repo.relocate_sources(f"{ARCHIVE}old", f"{ARCHIVE}new")
    _branch_and_merge(repo)
    for number in range(4):
        repo.create_tag(f"scrap-{number}")
        repo.delete_tag(f"scrap-{number}")
    repo.lease(timedelta(seconds=1)).release()
    repo.lease(timedelta(seconds=1)).renew()
    _write_large_tables(repo)
    repo.clone(folder / "snapshot", rev="v1")


def _write_every_kind_of_value(repo):
    session = repo.writable_session()
    for zarr_format, name, separator in [(3, "default", "."), (3, "v2", "/"), (2, "v2", ".")]:
        options = {"zarr_format": zarr_format, "chunk_key_encoding": {"name": name, "separator": separator}}
        zarr.create_array(session.store, name=f"v{zarr_format}/{name}", data=np.eye(3), chunks=(2, 2), **options)
        zarr.create_array(session.store, name=f"v{zarr_format}/{name}-scalar", data=np.array(1.5), **options)
    put(session, {"empty": b"", "OME/METADATA.ome.xml": noise("xml"), "broken/zarr.json": b"{", "ünï/c/0": b"stray"})
    put(session, {"virtual/zarr.json": array([6, 6])})
    coords, numbers = np.indices((5, 5)).reshape(2, -1).T, np.arange(25)
    urls = [f"{ARCHIVE}old/day.nc", f"{ARCHIVE}other.nc"] * 13
    session.set_virtual_refs("virtual", coords=coords, urls=urls[:25], offsets=300 - 7 * numbers, lengths=numbers % 9)
    session.set_virtual_ref("whole file", f"{ARCHIVE}old/day.nc")
    session.commit("Every kind of value", {"run": [1, "two"]})

    unstamped = txstore.Repository.open(repo.url).writable_session()
    unstamped.set_virtual_ref("virtual/c/5/5", f"{ARCHIVE}old/day.nc", 390)
    unstamped.set_virtual_refs("virtual", coords=[[5, 0]], urls=f"{ARCHIVE}other.nc", offsets=[395], lengths=[-1])
    unstamped.commit("References with no stamp or length")
    staged = txstore.Repository.open(repo.url).writable_session()
    put(pickle.loads(pickle.dumps(staged.store)).session, {"native/c/20": noise("staged"), "native/c/0": None})
    staged.commit("From another process")


def _branch_and_merge(repo):
    repo.create_branch("side")
    session = repo.writable_session("side")
    session.move("v3", "moved/v3")
    session.shift_array("native", [1])
    session.set_virtual_ref("virtual/c/5/1", f"{ARCHIVE}old/day.nc", 0, 5)
    session.commit("Typo")
    session.amend("Move and shift")
    picked = commit(repo, {"notes": b"picked"})
    repo.revert(picked, branch="main")
    repo.merge_branch("side", into="main")
    repo.merge_branch("main", into="side")
    repo.cherry_pick(picked, onto="side")
    repo.create_branch("deleted")
    repo.reset_branch("deleted", "v1")
    repo.delete_branch("deleted")


def _write_large_tables(repo):
    """Enough for directories and for tables of several pages, though it all compresses to very little."""
    session = put(repo.writable_session(), {"inline/zarr.json": array([5000])})
    session.set_chunks("inline", coords=np.arange(5000), values=[bytes([n % 7]) * 500 for n in range(5000)])
    put(session, {f"padded/{number}/zarr.json": GROUP + b" " * 5000 for number in range(20)})
    put(session, {f"keys/{number}": b"k" * 500 for number in range(150)}).commit("Large tables")
    commit(repo, {"inline/c/7": None, "inline/zarr.json": array([4999], attributes={"title": "Shrunk"})})


if __name__ == "__main__":
    target = Path(sys.argv[1])
    os.environ["TXSTORE_AUTHOR"] = "sampler"
    write(target)
    for name in ("history", "snapshot"):
        written = txstore.Repository.open(target / name, allow_virtual={ARCHIVE: archive()})
        (target / f"{name}.json").write_text(json.dumps(describe(written), indent=1) + "\n")
