"""Only what the receiver lacks is sent, and a transfer that is cut short goes on from where it was."""

import contextlib
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.folders import collect_everything, files, folder_of
from tests.support.keys import array, commit, noise, put, stored
from tests.support.metered import metered
from tests.support.transfers import assert_same, at_step, pushed


def chunk_bytes(repo):
    return sum(map(len, files(folder_of(repo), "chunks").values()))


def days(*numbers):
    values = np.stack([np.random.default_rng(number).random(500) for number in numbers])
    return xr.Dataset({"air": (("time", "x"), values)}, {"time": list(numbers)})


def edit(repo, change, branch="main"):
    with repo.transaction(branch, message="Edit") as store:
        change(store)


def undo(repo):
    commit(repo, {f"a/c/{number}": None for number in range(30)})
    repo.revert("main", branch="main")


def restore(repo):
    edit(repo, lambda store: zarr.open_group(store).__delitem__("a"))
    edit(repo, lambda store: store.session.restore("a", "main~1"))


def copy_and_edit(store):
    store.session.copy("a", "b")
    put(store.session, {"b/c/0": None})


def copy_over_another(repo):
    edit(repo, lambda store: zarr.create_array(store, name="b", data=np.arange(3)))
    with repo.transaction(message="Replace") as store:
        del zarr.open_group(store)["b"]
        store.session.copy("a", "b")


def undo_and_amend(repo):
    undo(repo)
    put(repo.writable_session(), {"notes": b"amended"}).amend()


def repack_and_trim(repo):
    assert repo.repack().snapshot_id
    edit(repo, lambda store: txstore.trim(store, "time", before=6))


REARRANGEMENTS = {
    "trim": lambda repo: edit(repo, lambda store: txstore.trim(store, "time", before=6)),
    "shift": lambda repo: edit(repo, lambda store: store.session.shift_array("a", [7])),
    "move": lambda repo: edit(repo, lambda store: store.session.move("air", "g/air")),
    "copy": lambda repo: edit(repo, copy_and_edit),
    "repack": repack_and_trim,
    "copy over another": copy_over_another,
    "revert": undo,
    "revert and amend": undo_and_amend,
    "restore": restore,
}


@pytest.mark.parametrize("expiry", ["none", "at the sender"])
@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_chunks_that_only_changed_places_are_not_sent_again(repo, tmp_path, name, expiry):
    edit(repo, lambda store: txstore.to_store(days(*range(0, 40, 2)), store, along="time", encoding=ONE_DAY))
    other = pushed(repo, tmp_path / "other")
    before = chunk_bytes(other)
    REARRANGEMENTS[name](repo)
    edit(repo, lambda store: txstore.to_store(days(9), store, group="" if name != "move" else "new", along="time"))
    if expiry != "none":
        collect_everything(repo)
    report = repo.push(other.url)
    assert 3000 < chunk_bytes(other) - before <= report.bytes_copied < 5000  # the one day that was inserted
    assert_same(repo, other)


ONE_DAY = {"air": {"chunks": (1, 500)}}


def test_a_commit_that_was_picked_or_squashed_from_a_shared_branch_brings_no_chunk(repo, other):
    repo.create_branch("side")
    commit(repo, {"a/c/100": noise(100), "notes": noise("notes")}, "side")
    commit(repo, {"a/c/101": noise(101)}, "side")
    repo.push(other.url, "side")
    repo.cherry_pick("side", onto="main")
    commit(repo, {"a/c/0": None}, "side")
    repo.merge_branch("side", into="main", squash=True)
    assert repo.push(other.url).bytes_copied == 0
    assert_same(repo, other)


@pytest.mark.parametrize("afterwards", ["expiry", "amend"])
def test_chunks_that_a_revert_brings_back_are_found_in_the_receivers_history(repo, other, afterwards):
    commit(repo, {f"a/c/{number}": None for number in range(30)})
    repo.push(other.url)
    repo.revert("main", branch="main")
    collect_everything(repo) if afterwards == "expiry" else repo.writable_session().amend("Reworded")
    assert repo.push(other.url).bytes_copied == 0
    assert_same(repo, other)


def test_a_history_that_is_handed_on_sends_each_chunk_once(repo, other, tmp_path):
    edit(repo, lambda store: store.session.shift_array("a", [3]))
    edit(repo, copy_and_edit)
    repo.push(other.url)
    assert other.push(tmp_path / "third").bytes_copied == 40 * 600


def test_a_part_of_a_pushed_shard_is_read_without_the_rest(repo, other):
    values = np.random.default_rng(0).random(40_000)
    edit(repo, lambda store: zarr.create_array(store, name="s", data=values, chunks=(100,), shards=(20_000,)))
    repo.push(other.url)
    with metered(other) as (reader, usage):
        assert zarr.open_array(reader.readonly_session().store, path="s", mode="r")[30_000] == values[30_000]
    assert sum(usage.reads_in("chunks")) < 20_000


def test_a_damaged_chunk_is_not_passed_on(repo, tmp_path):
    [pack] = (folder_of(repo) / "chunks").rglob("*-*")
    pack.chmod(0o644)
    pack.write_bytes(pack.read_bytes()[::-1])
    with pytest.raises(txstore.CorruptionError, match=pack.name):
        repo.push(tmp_path / "other")
    assert stored(txstore.Repository.open(tmp_path / "other")) == {}


def stop():
    raise KeyboardInterrupt


@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_transfer_that_is_killed_shows_nothing_and_the_next_sends_only_the_rest(repo, tmp_path, call):
    shared = repo.lookup_branch("main")
    for step in range(1, 10):
        other = pushed(repo, tmp_path / str(step))
        for commits in range(3):
            commit(repo, {f"a/c/{number}": noise((step, commits, number), 1 << 20) for number in range(2)})
        repo.create_tag(f"v{step}")
        transfer, url = (repo.push, other.url) if call == "push" else (other.pull, repo.url)
        with pytest.raises(KeyboardInterrupt):
            transfer(url, progress=at_step(step, stop))
        assert (other.list_branches(), other.list_tags(), other.lookup_branch("main")) == ({"main"}, set(), shared)
        other.garbage_collect()
        assert transfer(url, None if step % 2 else "main").bytes_copied <= max(6 - step, 0) << 20
        assert_same(repo, other)
        assert len([entry for entry in other.ops_log() if entry.operation == "receive"]) == 4
        repo.reset_branch("main", shared)
        repo.delete_tag(f"v{step}")


KILLED = """
import os, sys, txstore
txstore.Repository.open(sys.argv[1]).push(sys.argv[2], progress=lambda _, done, total: done > 8 << 20 and os._exit(9))
"""


def test_a_process_that_dies_within_a_commit_has_not_sent_in_vain(repo, other):
    before = stored(other)
    commit(repo, {f"a/c/{number}": noise(number, 1 << 20) for number in range(20)})
    assert subprocess.run([sys.executable, "-c", KILLED, repo.url, other.url]).returncode == 9
    assert stored(other) == before and other.verify().ok
    assert repo.push(other.url).bytes_copied <= 11 << 20
    assert_same(repo, other)


def test_a_days_push_takes_no_more_requests_as_the_history_grows(repo, proxied_s3, s3_proxy):
    def push_a_day(number):
        commit(repo, {f"a/c/{number}": noise(number, 50_000)})
        with s3_proxy.recording() as traffic:
            repo.push(proxied_s3.url, storage_options=proxied_s3.options)
        return [request for request in traffic.requests if not request.path.endswith("/latest")]

    early = [push_a_day(number) for number in range(100, 103)][-1]
    for number in range(103, 173):
        commit(repo, {f"a/c/{number}": noise(number)})
    late = min((push_a_day(number) for number in range(200, 204)), key=len)  # one may write a checkpoint
    assert len(late) <= len(early) + 5 <= 40  # a hint that is written late costs a few more
    assert sum(request.sent for request in late) < 55_000


@pytest.mark.parametrize("seed", range(6))
def test_three_repositories_that_do_all_things_at_random_agree_on_every_snapshot(tmp_path, seed):
    chance, first = random.Random(seed), txstore.Repository.create(f"memory://{tmp_path.name}/0")
    commit(first, {"a/zarr.json": array([30]), "a/c/0": noise(0)})
    repos = [first, *(pushed(first, f"memory://{tmp_path.name}/{number}") for number in (1, 2))]
    as_committed, transfers = {}, 0

    def value():
        return chance.choice([None, b"\1", noise(chance.randrange(5)), noise(chance.random())])

    def change(store):
        arrays = [node.path for node in store.session.nodes() if node.kind == "array"] or ["a"]
        path = chance.choice(arrays)
        match chance.randrange(8):
            case 0:
                store.session.shift_array(path, [chance.choice([-2, 3])])
            case 1:
                getattr(store.session, chance.choice(["move", "copy"]))(path, chance.choice("abcd"))
            case 2:
                put(store.session, {f"{path}/notes": value()})
            case _:
                count = chance.choice([1, 25])
                put(store.session, {f"{path}/c/{chance.randrange(30)}": value() for _ in range(count)})

    for _ in range(120):
        repo, other = chance.sample(repos, 2)
        branch = chance.choice(sorted(repo.list_branches()))
        with contextlib.suppress(txstore.ConflictError, txstore.NotFoundError, txstore.AlreadyExistsError):
            match chance.randrange(14):
                case 0 | 1 | 2:
                    repo.push(other.url, chance.choice([branch, None]))
                    transfers += 1
                case 3 | 4 | 5:
                    try:
                        repo.pull(other.url, branch, on_conflict="theirs")
                    except txstore.ConflictError as error:
                        repo.reset_branch(branch, re.search(r"are here, up to (\w+)", str(error))[1])
                    transfers += 1
                case 6:
                    collect_everything(repo)
                case 7:
                    repo.repack(branch)
                case 8:
                    repo.delete_branch("side") if branch == "side" else repo.create_branch("side")
                case _:
                    with contextlib.suppress(txstore.TxstoreError):
                        edit(repo, change, branch)
        for each in (repo, other):
            for name in each.list_branches():
                assert as_committed.setdefault(each.lookup_branch(name), stored(each, name)) == stored(each, name)
    assert transfers > 20
    for repo in repos:
        assert repo.verify().problems == []
        for snapshot in (each for name in repo.list_branches() for each in repo.ancestry(branch=name)):
            assert snapshot.expired or stored(repo, snapshot.id) == as_committed[snapshot.id]
