"""A reference set, a table or a Zarr store that is unchanged is refused where it would undo a correction."""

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

    def values(self):
        return xr.open_dataset(self.repo, engine="txstore").v.values.tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", ["error", "replace"])
@pytest.mark.parametrize("is_saved_anew", [False, True])
def test_an_unchanged_input_is_refused_over_a_correction_and_both_ways_out_work(tmp_path, kind, first, is_saved_anew):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    feed.load(existing=first)
    tip = feed.repo.lookup_branch("main")
    feed.load(existing="replace")
    assert feed.repo.lookup_branch("main") == tip

    options = {"mode": "w"} if is_saved_anew else {"along": "time", "existing": "replace"}
    with feed.repo.transaction(message="Correct") as store:
        txstore.to_store(days([0, 99, 2]), store, **options)
    for existing in ("error", "replace"):
        with pytest.raises(txstore.AlreadyExistsError, match="has not changed since.*existing='skip'.*touch"):
            feed.load(existing=existing)
    feed.load(existing="skip")
    assert feed.values() == [0, 99, 2]
    os.utime(tmp_path / "input" / "zarr.json" if "zarr" in kind else tmp_path / "input", (1e9, 1e9))
    feed.load(existing="replace")
    assert feed.values() == [0, 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_replaces_when_it_or_its_source_has_changed(tmp_path, kind):
    feed = Feed(kind, tmp_path)
    for values in ([0, 1, 2], [0, 1, 7]):
        feed.publish(values)
        feed.load(existing="replace")
        assert feed.values() == values


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_knows_an_input_again_too(tmp_path, kind):
    feed = Feed(kind, tmp_path)
    feed.publish([0, 1, 2])
    options = ["--along", "time", "--existing", "replace", "--allow", tmp_path]
    command = [*map(str, ["import", tmp_path / "repo", tmp_path / "input", *options])]
    assert CliRunner().invoke(main, command).exit_code == 0
    with feed.repo.transaction(message="Correct") as store:
        txstore.to_store(days([0, 99]), store, along="time", existing="replace")
    assert "--existing skip" in CliRunner().invoke(main, command).output
    assert feed.values() == [0, 99, 2]


def test_the_record_of_a_rolling_archive_stays_small(tmp_path):
    repo = txstore.Repository.create(tmp_path / "repo")
    for day in range(1, 9):
        days([day]).assign_coords(time=[day]).to_zarr(tmp_path / str(day), consolidated=False)
        with repo.transaction(message="Import") as store:
            txstore.import_zarr(tmp_path / str(day), store, along="time")
            txstore.trim(store, "time", before=day - 2)
    assert [key for key in repo.readonly_session().list_keys() if ".imported" in key] == ["time/.imported/0"]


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
