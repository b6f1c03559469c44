"""Repacking sparse packs, and joining small objects."""

import pickle
import tracemalloc

import pytest
from zarr.core.buffer.cpu import Buffer

import txstore
from tests.support.folders import collect_everything, files, folder_of, reopened
from tests.support.keys import array, commit, get, noise, put, stored

ARRAY = {"a/zarr.json": array([100])}
NOTHING = (None, 0, 0, 0)


def fields(report):
    return report.snapshot_id, report.packs, report.bytes_copied, report.bytes_freed


def object_sizes(repo, area="chunks"):
    return sorted(map(len, files(folder_of(repo), area).values()))


def commit_one_by_one(repo, count, size=600):
    commit(repo, ARRAY)
    for number in range(count):
        commit(repo, {f"a/c/{number}": noise(number, size)})


@pytest.fixture
def sparse(repo):
    """A pack of which a tenth is live."""
    commit(repo, ARRAY | {f"a/c/{number}": noise(number, 2000) for number in range(100)})
    commit(repo, {f"a/c/{number}": None for number in range(10, 100)})
    return repo


def test_a_repack_changes_no_value_and_lets_dead_space_go(sparse):
    expected = stored(sparse)
    assert sparse.stats().repackable_bytes == sparse.repack("main", dry_run=True).bytes_freed == 180_000
    assert sparse.repack("main").snapshot_id == sparse.lookup_branch("main")
    assert not sparse.diff("main~1", "main")
    collect_everything(sparse)
    assert sum(map(len, files(folder_of(sparse), "chunks").values())) == 20_000
    assert (stored(reopened(sparse)), sparse.verify().ok, sparse.repack("main").snapshot_id) == (expected, True, None)


def test_a_repack_conflicts_with_no_writer_whichever_lands_first(sparse):
    expected = stored(sparse) | {"a/c/0": b"during", "a/c/1": b"after"}
    during, after = (
        put(sparse.writable_session(serializable=True), {key: expected[key]}) for key in ("a/c/0", "a/c/1")
    )
    get(after, "a/c/5")
    sparse.repack("main", progress=lambda *_: during.has_uncommitted_changes and during.commit("During"))
    after.commit("After")
    assert stored(sparse) == expected


def test_the_packs_of_small_commits_are_joined_once(repo):
    commit_one_by_one(repo, 20)
    commit(repo, {"key": noise("key"), "a/c/50": noise("large", 1 << 20)})
    expected = stored(repo)
    assert fields(repo.repack(dry_run=True)) == (None, 21, 21 * 600, 0)
    assert fields(repo.repack()) == (repo.lookup_branch("main"), 21, 21 * 600, 0)
    assert fields(repo.repack()) == NOTHING
    collect_everything(repo)
    assert object_sizes(repo) == [21 * 600, 1 << 20]
    assert (stored(reopened(repo)), repo.verify().ok) == (expected, True)


def test_staged_chunks_are_joined_into_full_packs(repo):
    session = put(repo.writable_session(), ARRAY)
    copy = pickle.loads(pickle.dumps(session.store))
    values = {f"a/c/{number}": noise(number, 300_000) for number in range(30)}
    for key, value in values.items():
        copy.set_sync(key, Buffer.from_bytes(value))
    session.commit("From a worker")
    repackable, report = repo.stats().repackable_bytes, repo.repack()
    assert (report.packs, report.bytes_copied, report.bytes_freed) == (30, 30 * 300_000, repackable)
    assert fields(repo.repack()) == NOTHING
    collect_everything(repo)
    assert (len(object_sizes(repo)), object_sizes(repo, "staging")) == (2, [])
    assert stored(reopened(repo)) == ARRAY | values


def test_a_single_small_object_is_left_alone(repo):
    commit_one_by_one(repo, 1)
    assert fields(repo.repack()) == NOTHING


def test_a_single_small_object_joins_what_is_left_of_a_large_pack(repo):
    commit(repo, ARRAY | {f"a/c/{number}": noise(number, 20_000) for number in range(100)})
    commit(repo, {f"a/c/{number}": None for number in range(1, 100)} | {"key": noise("key")})
    assert (repo.repack().packs, fields(repo.repack())) == (2, NOTHING)


def test_a_chunk_that_two_arrays_share_is_copied_and_counted_once(repo):
    commit_one_by_one(repo, 3)
    session = repo.writable_session()
    session.copy("a", "b")
    session.commit("Copy")
    expected = stored(repo)
    assert fields(repo.repack())[1:] == (3, 1800, 0)
    collect_everything(repo)
    assert (object_sizes(repo), stored(reopened(repo))) == ([1800], expected)


def test_chunks_that_come_back_during_a_repack_keep_their_values(sparse):
    expected, deletion = stored(sparse, "main~1"), sparse.lookup_branch("main")
    sparse.repack(progress=lambda *_: sparse.revert(deletion, branch="main"))
    collect_everything(sparse)
    assert stored(reopened(sparse)) == expected


def test_a_damaged_chunk_is_not_copied(repo):
    commit_one_by_one(repo, 3)
    name, tip = min(files(folder_of(repo), "chunks")), repo.lookup_branch("main")
    (folder_of(repo) / name).write_bytes(noise("other"))
    with pytest.raises(txstore.CorruptionError, match=name):
        reopened(repo).repack()
    assert repo.lookup_branch("main") == tip


def test_a_repack_does_not_hold_all_that_it_copies(repo, monkeypatch):
    monkeypatch.setattr("txstore._objects.writer.UPLOADING_BYTES", 0)  # so that a slow disk makes no difference
    commit_one_by_one(repo, 60, 800_000)
    tracemalloc.start()
    try:
        copied = repo.repack().bytes_copied
        assert tracemalloc.get_traced_memory()[1] < copied / 2
    finally:
        tracemalloc.stop()


def test_remote_objects_are_read_together_with_one_request_each(repo, proxied_s3, s3_proxy):
    commit(repo, ARRAY)
    for first in range(0, 60, 3):
        commit(repo, {f"a/c/{number}": noise(number) for number in range(first, first + 3)})
    repo.clone(proxied_s3.url, storage_options=proxied_s3.options)
    s3_proxy.delay = 0.15
    with s3_proxy.recording() as traffic:
        proxied_s3.open().repack()
    reads = [request for request in traffic.requests if request.method == "GET" and "/chunks/0/" in request.path]
    assert len(reads) == 20
    assert len({request.round_trip for request in reads}) <= 5, traffic
