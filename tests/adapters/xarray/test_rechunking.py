"""Chunks that run across a Dask array's blocks are written by way of a temporary file."""

import tempfile

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import txstore


@pytest.fixture
def temporary_files(monkeypatch):
    """Makes a small array count as large, and gives the temporary files that are then opened."""
    opened, real = [], tempfile.TemporaryFile
    for module in ("batches", "spill"):
        monkeypatch.setattr(f"txstore._xarray.{module}.BATCH_BYTES", 100)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: opened.append(real(**options)) or opened[-1])
    return opened


@pytest.mark.parametrize("dtype", ["f4", ">i2", "M8[ns]", "c8", "?"])
@pytest.mark.parametrize("blocks", [(1, 7, 9), ((3, 1, 2) * 10, 4, 9)], ids=str)
def test_maps_become_time_series(repo, temporary_files, dtype, blocks):
    values = np.random.default_rng(0).integers(0, 99, (60, 7, 9)).astype(dtype)
    data = xr.Dataset({"a": (("t", "y", "x"), da.from_array(values, blocks)), "b": ("t", da.arange(60, chunks=7))})
    session = repo.writable_session()
    txstore.to_store(data, session.store, encoding={"a": {"chunks": (60, 1, 2)}})
    xr.testing.assert_equal(xr.open_dataset(session, engine="txstore"), data.compute())
    assert [file.closed for file in temporary_files] == [True]


def test_blocks_need_not_have_the_type_that_dask_was_told(repo, temporary_files):
    values = np.arange(60 * 63, dtype="f4").reshape(60, 63)
    wider = da.from_array(values, (1, 63)).map_blocks(lambda block: block * np.float64(2), dtype="f4")
    session = repo.writable_session()
    txstore.to_store(xr.Dataset({"a": (("t", "x"), wider)}), session.store, encoding={"a": {"chunks": (60, 1)}})
    assert np.array_equal(xr.open_dataset(session, engine="txstore").a, 2 * values) and temporary_files


def test_chunks_that_follow_the_blocks_need_no_file(repo, temporary_files):
    data = xr.Dataset({"a": (("t", "x"), da.ones((60, 63), chunks=(2, 63)))})
    txstore.to_store(data, repo.writable_session().store, encoding={"a": {"chunks": (3, 63)}})
    assert not temporary_files


def test_a_temporary_folder_that_fails_is_named_and_nothing_is_written(repo, temporary_files, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    data, session = xr.Dataset({"a": (("t", "x"), da.ones((60, 63), chunks=(1, 63)))}), repo.writable_session()
    with pytest.raises(txstore.StorageError, match="TMPDIR"):
        txstore.to_store(data, session.store, encoding={"a": {"chunks": (60, 1)}})
    assert not session.has_uncommitted_changes
