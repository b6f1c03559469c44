"""What a merge and a diff by label read. The long archive is references, whose reads can be counted exactly."""

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import on_two_branches
from tests.support.folders import files, folder_of
from tests.support.metered import metered
from txstore._objects.sources import Sources

DAYS, WIDTH = 100_000, 1000
LATE, CORRECTED = 500, 70_000


def dates(numbers):
    return np.datetime64("1900-01-01", "ns") + np.array(numbers, "m8[D]")


def day(number, value):
    air = np.random.default_rng(value).integers(0, 256, (1, WIDTH), "u1")
    return xr.Dataset({"air": (("time", "x"), air)}, {"time": dates([number])})


@pytest.fixture
def source_reads(monkeypatch):
    """The offset of each range that is read from a source."""
    offsets, read = [], Sources.read

    def counted(sources, source, offset, length, **options):
        offsets.extend(range(offset, offset + length, WIDTH))
        return read(sources, source, offset, length, **options)

    monkeypatch.setattr(Sources, "read", counted)
    return offsets


@pytest.fixture
def archive(tmp_path):
    """All the days but a late one, as references."""
    with (tmp_path / "days.bin").open("wb") as file:
        file.truncate(DAYS * WIDTH)
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path])
    numbers = np.delete(np.arange(DAYS), LATE)
    with repo.transaction(message="Create") as store:
        time = xr.Dataset(coords={"time": dates(numbers)})
        txstore.to_store(time, store, along="time")
        options = {"chunks": (1, WIDTH), "compressors": None, "dimension_names": ["time", "x"]}
        zarr.create_array(store, name="air", shape=(DAYS - 1, WIDTH), dtype="u1", **options)
        coords = np.stack([np.arange(DAYS - 1), np.zeros(DAYS - 1, int)], axis=1)
        url, lengths = str(tmp_path / "days.bin"), np.full(DAYS - 1, WIDTH)
        store.session.set_virtual_refs("air", coords=coords, urls=url, offsets=numbers * WIDTH, lengths=lengths)
    return repo


def insert_and_trim(store):
    txstore.to_store(day(LATE, 1), store, along="time")
    txstore.trim(store, "time", before=dates([30])[0])


def correct(store):
    txstore.to_store(day(CORRECTED, 2), store, along="time", existing="replace")


@pytest.mark.parametrize("order", [1, -1], ids=["into the trimmed side", "into the corrected side"])
def test_a_correction_crosses_an_insert_and_a_trim_unread(archive, tmp_path, source_reads, order):
    on_two_branches(archive, *(insert_and_trim, correct)[::order])
    source_reads.clear()
    archive.merge_branch("side", into="main")
    assert source_reads == []

    stats = archive.readonly_session().chunk_stats("air")
    assert (stats.virtual, stats.native) == (DAYS - 32, 2)
    found = archive.diff("main~2", "main").labels("air", "time")
    assert source_reads == [CORRECTED * WIDTH]
    for labels, numbers in ((found.added, [LATE]), (found.removed, range(30)), (found.changed, [CORRECTED])):
        np.testing.assert_array_equal(labels, dates(numbers))
    air = xr.open_dataset(archive, engine="txstore").air
    xr.testing.assert_equal(air.sel(time=dates([CORRECTED])), day(CORRECTED, 2).air)


def test_a_correction_brought_into_moved_labels_writes_little(archive):
    on_two_branches(archive, insert_and_trim, correct)
    with metered(archive) as (repo, usage):
        repo.merge_branch("side", into="main")
    assert usage.bytes_written < 5000


def test_a_correction_beside_an_append_reads_one_chunk_of_labels_on_each_side(archive):
    on_two_branches(archive, lambda store: txstore.to_store(day(DAYS, 1), store, along="time"), correct)
    with metered(archive) as (repo, usage):
        repo.merge_branch("side", into="main")
    assert len(usage.reads_in("chunks")) <= 2


@pytest.mark.parametrize(("coords", "chunks_read"), [({"x": np.arange(WIDTH)}, 12), ({}, 25)], ids=["x", "no x"])
def test_only_the_chunks_around_a_correction_are_read_after_an_insert_that_rewrote_them_all(repo, coords, chunks_read):
    """If x has no coordinate, a few more show that it was not reordered."""
    with repo.transaction(message="Create") as store:
        data = xr.concat([day(number, number) for number in range(1, 400)], "time").assign_coords(coords)
        txstore.to_store(data, store, along="time", encoding={"air": {"chunks": (4, WIDTH)}})
    on_two_branches(
        repo,
        lambda store: txstore.to_store(day(0, 0), store, along="time"),
        lambda store: txstore.to_store(day(200, 0), store, along="time", existing="replace"),
    )
    before = files(folder_of(repo))
    with metered(repo) as (fresh, usage):
        fresh.merge_branch("side", into="main", dry_run=True)
    assert files(folder_of(repo)) == before
    assert sum(usage.reads_in("chunks")) < chunks_read * 4 * WIDTH
