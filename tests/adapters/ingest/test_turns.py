"""A reference set, a table or a Zarr store that is unchanged never undoes a correction. One that changed is taken."""

import json
import os

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from kerchunk.hdf import SingleHdf5ToZarr

import txstore
from txstore._cli import main

KINDS = ["zarr", "virtual zarr", "kerchunk", "table"]


def days(values):
    return xr.Dataset({"v": ("time", np.array(values, float))}, {"time": np.arange(len(values))})


class Feed:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        self.repo = txstore.Repository.create(folder / "repo", allow_virtual=[folder])

    def publish(self, values):
        """The references are made once. The data file is rewritten in place, with its chunks where they were."""
        if "zarr" in self.kind:
            days(values).to_zarr(self.folder / "input", mode="w", consolidated=False, encoding={"v": {"chunks": (1,)}})
            return
        days(values).to_netcdf(self.folder / "a.nc", encoding={"v": {"chunksizes": (1,)}})
        os.utime(self.folder / "a.nc", (1e9 + values[-1],) * 2)
        if not (self.folder / "input").exists():
            references = SingleHdf5ToZarr(str(self.folder / "a.nc"), inline_threshold=0).translate()
            if self.kind == "kerchunk":
                (self.folder / "input").write_text(json.dumps(references))
            else:
                session = txstore.Repository.create("memory://", allow_virtual=[self.folder]).writable_session()
                txstore.import_kerchunk(references, session.store)
                txstore.export_manifest(session.store, self.folder / "input.parquet")
                (self.folder / "input.parquet").rename(self.folder / "input")

    def load(self, **options):
        load = {"kerchunk": txstore.import_kerchunk, "table": txstore.import_manifest}.get(
            self.kind, txstore.import_zarr
        )
        options |= {"virtual": True} if self.kind == "virtual zarr" else {}
        with self.repo.transaction(message="Import") as store:
            load(self.folder / "input", store, along="time", **options)

    def correct(self):
        with self.repo.transaction(message="Correct") as store:
            txstore.to_store(days([0, 99]), store, along="time", existing="replace")

    def values(self):
        return xr.open_dataset(self.repo, engine="txstore").v.values.tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", ["error", "replace"])
def test_an_unchanged_input_leaves_a_correction_alone(tmp_path, kind, first):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    feed.load(existing=first)
    feed.correct()
    tip = feed.repo.lookup_branch("main")
    feed.load(existing="replace")
    assert (feed.values(), feed.repo.lookup_branch("main")) == ([0, 99, 2], tip)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_changed_input_replaces_once(tmp_path, kind, is_copied):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    feed.load()
    if is_copied:
        with feed.repo.transaction(message="Copy") as store:
            store.session.materialize()
    feed.publish([0, 1, 7])
    feed.load(existing="replace")
    assert feed.values() == [0, 1, 7]
    feed.correct()
    feed.load(existing="replace")
    assert feed.values() == [0, 99, 7]


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_replaces_only_once_too(tmp_path, kind):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    options = [
        "--along",
        "time",
        "--existing",
        "replace",
        "--allow",
        tmp_path,
        *["--virtual"] * (kind == "virtual zarr"),
    ]
    for is_corrected in (False, True):
        if is_corrected:
            feed.correct()
        result = CliRunner().invoke(main, [*map(str, ["import", tmp_path / "repo", tmp_path / "input", *options])])
        assert result.exit_code == 0, result.output
    assert "has not changed since it was imported" in result.output
    assert feed.values() == [0, 99, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_from_before_the_dataset_was_saved_anew_must_be_skipped_once(tmp_path, kind):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    feed.load()
    with feed.repo.transaction(message="Save anew") as store:
        txstore.to_store(days([0, 99, 2]), store, mode="w")
    with pytest.raises(txstore.AlreadyExistsError, match="saved anew"):
        feed.load(existing="replace")
    for existing in ("skip", "replace"):
        feed.load(existing=existing)
    assert feed.values() == [0, 99, 2]


def test_two_sessions_import_a_variable_each(tmp_path):
    feed = Feed("zarr", tmp_path)
    feed.publish([0, 1, 2])
    feed.load()
    sessions = {name: feed.repo.writable_session() for name in "ab"}
    for name, session in sessions.items():
        days([3, 4, 5]).rename(v=name).to_zarr(tmp_path / name, consolidated=False)
        txstore.import_zarr(tmp_path / name, session.store, along="time")
    for name, session in sessions.items():
        session.commit(name)
    assert set(xr.open_dataset(feed.repo, engine="txstore")) == {"a", "b", "v"}


def test_an_array_that_was_made_again_with_no_data_is_filled(tmp_path):
    feed = Feed("zarr", tmp_path)
    feed.publish([0, 1, 2])
    feed.load()
    with feed.repo.transaction(message="Empty") as store:
        txstore.to_store(days([np.nan] * 3), store, mode="a", encoding={"v": {"chunks": (3,)}})
    feed.load(existing="replace")
    assert feed.values() == [0, 1, 2]
