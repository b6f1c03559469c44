"""A reference set, a table or a Zarr store that is unchanged is refused where it would undo a correction."""

import contextlib
import json
import os
import random
from functools import partial

import numpy as np
import pytest
import xarray as xr
import zarr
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
    assert len([key for key in repo.readonly_session().list_keys() if ".imported" in key]) == 2  # one lists the arrays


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


def field(name, times, value):
    return xr.Dataset({name: (("time", "x"), np.full((len(times), 2), float(value)))}, {"time": times})


def first_column(session, name="v"):
    return np.nan_to_num(xr.open_dataset(session, engine="txstore")[name].values[:, 0], nan=-1).tolist()


@pytest.mark.parametrize("chunk", [1, 3], ids=["a chunk to a step", "steps share a chunk"])
@pytest.mark.parametrize("first", ["error", "skip", "replace"])
@pytest.mark.parametrize("existing", ["error", "skip", "replace"])
def test_an_unchanged_input_does_not_fill_a_step_that_was_blanked(session, tmp_path, chunk, first, existing):
    field("v", [0, 1, 2], 5).to_zarr(tmp_path / "input", consolidated=False, encoding={"v": {"chunks": (chunk, 2)}})
    load = partial(txstore.import_zarr, tmp_path / "input", session.store, along="time", allow_gaps=True)
    load(existing=first)
    txstore.to_store(field("v", [1], np.nan), session.store, along="time", existing="replace")
    with pytest.raises(txstore.AlreadyExistsError, match="gap for the step at 1.*leave this input out.*touch"):
        load(existing=existing)
    assert first_column(session) == [5, -1, 5]
    os.utime(tmp_path / "input" / "zarr.json", (1e9, 1e9))
    load(existing=existing)
    assert first_column(session) == [5, 5, 5]


@pytest.mark.parametrize("chunk", [1, 3])
@pytest.mark.parametrize("existing", ["error", "skip", "replace"])
def test_an_unchanged_input_may_have_gaps_of_its_own(session, tmp_path, chunk, existing):
    data = field("v", [0, 1, 2], 5).where(lambda data: data.time != 1)
    data.to_zarr(tmp_path / "input", consolidated=False, encoding={"v": {"chunks": (chunk, 2)}})
    load = partial(txstore.import_zarr, tmp_path / "input", session.store, along="time", allow_gaps=True)
    load(existing=existing)
    session.commit("Import")
    load(existing=existing)
    assert not session.has_uncommitted_changes


def test_an_input_that_was_only_found_equal_has_had_its_turn(tmp_path):
    feed = Feed("zarr", tmp_path)
    feed.publish([0, 1, 2])
    with feed.repo.transaction(message="Write") as store:
        txstore.to_store(days([0, 1, 2]), store, along="time")
    feed.load(existing="replace")
    with feed.repo.transaction(message="Correct") as store:
        txstore.to_store(days([0, 99]), store, along="time", existing="replace")
    with pytest.raises(txstore.AlreadyExistsError, match="has not changed since"):
        feed.load(existing="replace")


def test_an_input_that_gave_way_may_still_replace_once(tmp_path):
    feed = Feed("zarr", tmp_path)
    feed.publish([0, 1, 2])
    with feed.repo.transaction(message="Write") as store:
        txstore.to_store(days([9]), store, along="time")
    feed.load(existing="skip")
    assert feed.values() == [9, 1, 2]
    feed.load(existing="replace")
    assert feed.values() == [0, 1, 2]


@pytest.mark.parametrize("chunk", [1, 3])
def test_a_file_does_not_fill_a_step_that_was_blanked_as_its_dataset_was_saved_anew(session, tmp_path, chunk):
    field("v", [0, 1, 2], 5).to_netcdf(tmp_path / "a.nc")
    load = partial(txstore.import_files, tmp_path / "a.nc", session.store, along="time", allow_gaps=True)
    load()
    session.commit("Import")
    blanked = field("v", [0, 1, 2], 5).where(lambda data: data.time != 1)
    txstore.to_store(blanked, session.store, mode="w", encoding={"v": {"chunks": (chunk, 2)}})
    for existing in ("error", "replace"):
        with pytest.raises(txstore.AlreadyExistsError, match="gap for the step at 1.*existing='skip'"):
            load(existing=existing)
    for existing in ("skip", "error", "replace"):
        load(existing=existing)
        assert first_column(session) == [5, -1, 5]


@pytest.mark.parametrize("writer", ["to_store", "import_zarr"])
@pytest.mark.parametrize("group", ["", "inner"], ids=["the same group", "a group within the files"])
def test_a_file_fills_its_trimmed_step_when_another_writer_has_brought_that_back(session, tmp_path, writer, group):
    for day in range(3):
        field("v", [day], 5).to_netcdf(tmp_path / f"{day}.nc", group=group or None)
    options = {"along": "time", "allow_gaps": True}
    load = partial(txstore.import_files, str(tmp_path / "*.nc"), session.store, copy="all", **options)
    load()
    txstore.to_store(field("v", [2], np.nan), session.store, group=group, existing="replace", **options)
    txstore.trim(session.store, "time", before=1, group=group)
    if writer == "to_store":
        txstore.to_store(field("w", [0], 7), session.store, group=group, **options)
    else:
        field("w", [0], 7).to_zarr(tmp_path / "input", consolidated=False)
        txstore.import_zarr(tmp_path / "input", session.store, group=group, **options)
    load()
    found = xr.open_dataset(session, engine="txstore", group=group).fillna(-1).isel(x=0)
    assert (found.v.values.tolist(), found.w.values.tolist()) == ([5, 5, -1], [7, -1, -1])


def as_input(kind, folder, data):
    """Save a dataset, and return what imports it."""
    path = folder / f"{'-'.join(data)}{data.time.values[0]}"
    data.to_netcdf(path) if kind == "file" else data.to_zarr(path, consolidated=False)
    load = partial(txstore.import_files, copy="all") if kind == "file" else txstore.import_zarr
    return lambda session, **options: load(path, session.store, along="time", allow_gaps=True, **options)


@pytest.mark.parametrize("kind", ["file", "zarr"])
@pytest.mark.parametrize("existing", ["error", "skip", "replace"])
@pytest.mark.parametrize("loss", ["trimmed", "deleted", "saved shorter", "saved without one"])
def test_inputs_come_back_one_at_a_time_and_only_once(session, tmp_path, kind, existing, loss):
    inputs = [as_input(kind, tmp_path, field(name, [day], 5 + day)) for day in range(3) for name in "vw"]
    for load in inputs:
        load(session, existing=existing)
    session.commit("Import")
    stored = xr.load_dataset(session, engine="txstore")
    if loss == "trimmed":
        txstore.trim(session.store, "time", before=2)
    elif loss == "deleted":
        del zarr.open_group(session.store)["w"]
    else:
        txstore.to_store(stored.isel(time=[2]) if loss == "saved shorter" else stored[["v"]], session.store, mode="w")
    for number, load in enumerate(inputs):
        load(session, existing=existing)
        session.commit(f"Input {number}", allow_empty=True)
    assert first_column(session, "v") == first_column(session, "w") == [5, 6, 7]

    txstore.to_store(field("w", [1], np.nan).merge(field("v", [1], 6)), session.store, along="time", existing="replace")
    for load in inputs:
        with contextlib.suppress(txstore.AlreadyExistsError):
            load(session, existing=existing)
    assert first_column(session, "w") == [5, -1, 7]


def test_a_step_that_came_back_with_data_is_no_gap_for_its_old_file(session, tmp_path):
    inputs = [as_input("file", tmp_path, field("v", [day], 5)) for day in range(2)]
    for load in inputs:
        load(session)
    txstore.trim(session.store, "time", before=1)
    for value in (9, np.nan):
        txstore.to_store(field("v", [0], value), session.store, along="time", allow_gaps=True, existing="replace")
    inputs[0](session)
    assert first_column(session) == [-1, 5]


def test_an_input_is_remembered_for_as_long_as_its_own_steps_are_stored(session, tmp_path):
    early, later = (as_input("zarr", tmp_path, field("v", times, 5)) for times in ([0, 1], [2]))
    txstore.to_store(field("v", [9], 1), session.store, along="time")
    early(session)
    txstore.to_store(field("v", [1], np.nan), session.store, along="time", existing="replace")
    txstore.trim(session.store, "time", after=1)
    later(session)
    with pytest.raises(txstore.AlreadyExistsError, match="gap for the step at 1"):
        early(session)


@pytest.mark.parametrize("seed", [92, 93, 213, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(30))])
def test_unchanged_inputs_fill_all_that_is_lacking_and_undo_nothing(session, tmp_path, seed):
    """Inputs come again and again, between corrections and losses. `corrected` has the cells that they must leave."""
    rng, kind = random.Random(seed), ["file", "zarr"][seed % 2]
    spans = {(name, days): field(name, [*days], 5) for name in "vw" for days in [(0,), (1, 2), (3,), (4, 5)]}
    inputs = {span: as_input(kind, tmp_path, data) for span, data in spans.items()}
    keeper = field("u", [9], 1)
    options = {"along": "time", "allow_gaps": True}
    txstore.to_store(keeper, session.store, **options)
    existing, expected, corrected = rng.choice(["error", "replace"]), {}, set()

    def lose(is_lost):
        for cell in list(filter(is_lost, expected)):
            del expected[cell]
            corrected.discard(cell)

    for _ in range(30):
        action = rng.choice(["import"] * 6 + ["correct", "correct", "trim", "delete", "bring back", "commit"])
        if action == "import":
            name, days = span = rng.choice(list(inputs))
            try:
                inputs[span](session, existing=existing)
                expected = {(name, day): 5 for day in days} | expected
            except txstore.AlreadyExistsError:
                assert kind == "zarr" and any((name, day) in corrected for day in days)
        elif action == "correct" and expected:
            name, day = cell = rng.choice(sorted(expected))
            expected[cell] = rng.choice([np.nan, 7])
            corrected.add(cell)
            txstore.to_store(field(name, [day], expected[cell]), session.store, existing="replace", **options)
        elif action == "trim":
            txstore.trim(session.store, "time", before=rng.randrange(6))
            kept = xr.open_dataset(session, engine="txstore").time.values.tolist()
            lose(lambda cell, kept=kept: cell[1] not in kept)
        elif action == "delete" and "w" in (group := zarr.open_group(session.store)):
            del group["w"]
            lose(lambda cell: cell[0] == "w")
        elif action == "bring back":
            txstore.to_store(field("u", [rng.randrange(6)], 1), session.store, **options)
        elif action == "commit":
            session.commit("Go on", allow_empty=True)
        stored = xr.load_dataset(session, engine="txstore").isel(x=0)
        found = {
            (name, day): value
            for name in {"v", "w"} & {*stored}
            for day, value in stored[name].to_series().dropna().items()
        }
        assert found == {cell: value for cell, value in expected.items() if not np.isnan(value)}


@pytest.mark.parametrize("kind", ["file", "zarr"])
@pytest.mark.parametrize("times", [[0, 1, 2, 3, 4], list("abcde")], ids=["numbers", "text"])
def test_an_input_is_remembered_after_both_its_ends_were_trimmed(session, tmp_path, kind, times):
    txstore.to_store(field("v", times, 5), session.store, along="time", encoding={"v": {"chunks": (1, 2)}})
    long, later = (as_input(kind, tmp_path, field("v", each, 5)) for each in (times, [times[-1] * 2]))
    long(session, existing="replace")
    txstore.to_store(field("v", times[2:3], 99), session.store, along="time", existing="replace")
    txstore.trim(session.store, "time", before=times[1], after=times[3])
    later(session)
    with contextlib.suppress(txstore.AlreadyExistsError):
        long(session, existing="replace")
    assert first_column(session).count(99) == 1


@pytest.mark.parametrize("load", [partial(txstore.import_files, copy="all"), txstore.import_zarr], ids=["file", "zarr"])
@pytest.mark.parametrize("along", [["time"], ["x", "time"], ["x"]], ids=str)
def test_an_input_is_known_again_along_other_dimensions(session, tmp_path, load, along):
    data = field("v", [0, 1], 5).assign_coords(x=[10, 20])
    (data.to_zarr if load is txstore.import_zarr else data.to_netcdf)(tmp_path / "input")
    load(tmp_path / "input", session.store, along=["time", "x"])
    txstore.to_store(data.isel(time=[1]) + 94, session.store, along="time", existing="replace")
    with contextlib.suppress(txstore.AlreadyExistsError):
        load(tmp_path / "input", session.store, along=along, existing="replace")
    assert first_column(session) == [5, 99]


def test_trimmed_files_of_a_window_over_text_do_not_add_to_the_record_each_night(session, tmp_path):
    for night in range(1, 41):
        as_input("file", tmp_path, field("v", [f"{night:03}"], 5))(session)
        if night > 3:
            txstore.trim(session.store, "time", before=f"{night - 2:03}")
    keys = [key for key in session.list_keys() if ".imported" in key]
    assert sum(len(session.store.get_sync(key)) for key in keys) < 40 * 200
