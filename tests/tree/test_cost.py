"""Cost follows the change, not the repository. These count reads and bytes."""

import asyncio

import numpy as np
import pyarrow.compute as pc
import pytest
import zarr

import txstore
from tests.support.folders import files, folder_of
from tests.support.keys import GROUP, array, commit, get, noise, put, refer
from tests.support.metered import metered

MILLION = 1_000_000


@pytest.fixture
def large(repo):
    refer(put(repo.writable_session(), {"a/zarr.json": array([MILLION])}), "a", MILLION).commit("Import")
    return repo


def ten_chunks(first):
    return {f"a/c/{number}": noise(number) for number in range(first, first + 10)}


def test_a_million_references_take_under_three_bytes_each(large):
    assert sum(map(len, files(folder_of(large)).values())) < 3 * MILLION


def test_finding_one_chunk_reads_a_directory_and_a_page(large):
    with metered(large) as (repo, usage):
        assert asyncio.run(repo.readonly_session().store.exists("a/c/765432"))
    assert len(usage.reads_in("manifests")) == 2


def test_committing_one_chunk_reads_no_page_and_writes_little(large):
    with metered(large) as (repo, usage):
        commit(repo, {"a/c/500000": noise(0)})
    assert not usage.reads_in("manifests")
    assert usage.bytes_written < 3000


def test_sizes_read_no_page(large):
    with metered(large) as (repo, usage):
        assert repo.readonly_session().chunk_stats("a").virtual == MILLION
    assert not usage.reads_in("manifests")


def test_a_diff_of_ten_chunks_reads_a_handful_of_pages(large):
    commit(large, ten_chunks(500_000))
    with metered(large) as (repo, usage):
        difference = repo.diff("main~1", "main")
        assert difference.chunks("a").ravel().tolist() == list(range(500_000, 500_010))
    assert len(usage.reads_in("manifests")) <= 3


def test_a_merge_of_ten_chunks_reads_a_handful_of_pages_and_no_chunk(large):
    large.create_branch("side")
    commit(large, ten_chunks(100_000), "side")
    commit(large, ten_chunks(900_000))
    with metered(large) as (repo, usage):
        repo.merge_branch("side", into="main")
    assert len(usage.reads_in("manifests")) <= 5
    assert not usage.reads_in("chunks")
    assert usage.bytes_written < 3000
    assert [get(large.readonly_session(), f"a/c/{at}") for at in (100_000, 900_000)] == [noise(100_000), noise(900_000)]


def test_a_rebase_rewrites_no_large_page(large):
    session = refer(large.writable_session(), "a", 100_000, url="s3://archive/other")
    commit(large, ten_chunks(900_000))
    before = files(folder_of(large), "manifests")
    session.commit("Rebased")
    assert sum(len(data) for name, data in files(folder_of(large), "manifests").items() if name not in before) < 300_000


def test_moving_and_copying_an_array_move_a_pointer(large):
    with metered(large) as (repo, usage):
        session = repo.writable_session()
        session.copy("a", "b")
        session.move("a", "c")
        session.commit("Rearrange")
    assert not usage.reads_in("manifests")
    assert usage.bytes_written < 3000


def test_editing_one_of_many_nodes_rewrites_a_page(repo):
    commit(repo, {f"g{number}/zarr.json": array([number]) for number in range(5000)})
    with metered(repo) as (fresh, usage):
        commit(fresh, {"g2500/zarr.json": array([1])})
        assert list(fresh.diff("main~1", "main").changed) == ["g2500"]
    assert len(usage.reads_in("manifests")) <= 3
    assert usage.bytes_written < 10_000
    assert len(list(repo.readonly_session().nodes())) == 5000


def test_appends_along_the_last_axis_cost_about_what_they_add(repo):
    def write(session, columns):
        coords = np.stack(np.meshgrid(np.arange(500), columns, indexing="ij"), -1).reshape(-1, 2)
        lengths = np.random.default_rng(columns[0]).integers(1, 50_000, len(coords))
        session.set_virtual_refs("a", coords=coords, urls="s3://b/f", offsets=lengths.cumsum(), lengths=lengths)
        session.commit("Append")

    write(put(repo.writable_session(), {"a/zarr.json": array([500, 1000])}), np.arange(800))
    with metered(repo) as (fresh, usage):
        for column in range(800, 832):
            write(fresh.writable_session(), np.array([column]))
    assert usage.bytes_written < 32 * 500 * 30
    assert repo.readonly_session().chunk_stats("a").virtual == 500 * 832


def test_runs_of_any_size_stack_and_merge_to_the_newest_value(repo):
    size, random = 200_000, np.random.default_rng(0)
    session, expected = put(repo.writable_session(), {"a/zarr.json": array([size])}), np.zeros(size, np.int64)
    for step in range(1, 41):
        count = int(10 ** random.uniform(0, 5))
        start = random.integers(size - count)
        at = np.arange(start, start + count) if step % 2 else random.choice(size, count, replace=False)
        expected[at] = lengths = step * (random.random(count) < 0.8)
        session.set_virtual_refs("a", coords=at, urls=f"s3://b/{step}", offsets=at, lengths=lengths)
        if step % 3:
            session.commit("Write")
    table = session.references("a").read_all()
    present = np.flatnonzero(expected)
    assert np.array_equal(pc.list_flatten(table["coords"]), present)
    assert np.array_equal(table["size"], expected[present])
    assert table["path"].to_pylist() == [f"s3://b/{step}" for step in expected[present]]
    assert session.chunk_stats("a") == type(session.chunk_stats("a"))(
        virtual=len(present), virtual_bytes=expected.sum()
    )


def test_opening_reads_a_bounded_number_of_objects_with_or_without_the_hint(repo):
    session = repo.writable_session()
    for number in range(300):
        put(session, {"zarr.json": GROUP, "count": str(number).encode()}).commit(f"Commit {number}")
    for most in (4, 25):
        with metered(repo) as (fresh, usage):
            assert get(fresh.readonly_session(), "count") == b"299"
        assert len(usage.reads) <= most
        (folder_of(repo) / "latest").unlink(missing_ok=True)
    with metered(repo) as (fresh, usage):
        assert len(list(fresh.ancestry())) == 301
    assert len(usage.reads) < 40


def test_small_chunks_share_a_pack_and_only_a_scan_reads_ahead(repo):
    chunks = {f"a/c/{number}": noise(number, 4096) for number in range(500)}
    commit(repo, {"a/zarr.json": array([500]), **chunks})
    assert len(files(folder_of(repo), "chunks")) == 1
    with metered(repo) as (fresh, usage):
        session = fresh.readonly_session()
        get(session, "a/c/250")
        assert usage.reads_in("chunks") == [4096]
        assert {key: get(session, key) for key in chunks} == chunks
    assert len(usage.reads_in("chunks")) < 12


def test_each_large_chunk_is_uploaded_once_though_writers_wait_for_room(repo):
    with metered(repo) as (fresh, usage), fresh.transaction("main", message="Write") as store:
        zarr.create_array(store, data=np.ones((24, 1 << 19)), chunks=(1, 1 << 19), compressors=None)
    assert len([name for name, _ in usage.writes if name.startswith("chunks")]) == 24


def test_coordinates_and_offsets_need_not_fit_32_bits():
    session = txstore.Repository.create("memory://").writable_session()
    coords = [[0, 10**17 - 1, 5], [2**40, 0, 10**17 - 1], [10**17 - 1, 2**33, 0]]
    put(session, {"a/zarr.json": array([10**17] * 3)})
    session.set_virtual_refs("a", coords=coords, urls="s3://b/f", offsets=[2**61, 0, 2**33], lengths=[1, 2**39, 3])
    session.commit("Write")
    found = session.references("a").read_all().to_pydict()
    assert (found["coords"], found["offset"], found["size"]) == (coords, [2**61, 0, 2**33], [1, 2**39, 3])
