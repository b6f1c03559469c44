"""Importing a folder again: what is new, corrected or already known."""

import itertools
import os
import struct
from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray as xr
import xxhash
import zarr
from xarray.testing import assert_equal, assert_identical
from zarr.core.buffer import default_buffer_prototype

import txstore
from tests.support.archive import Archive, packed, read, weather
from txstore._api.source_access import SourceAccess


def test_the_daily_run_scans_only_what_is_new(repo, save, add, archive, stored):
    def counts(**options):
        report = add(archive.folder, **options)
        return report.files_scanned, report.files_unchanged, report.labels_added

    for start in (0, 8):
        save(weather(start))
    assert counts() == (2, 0, 8)
    tip = repo.lookup_branch("main")
    assert counts() == counts(existing="replace") == (0, 2, 0)
    assert repo.lookup_branch("main") == tip
    save(weather(4))
    assert counts() == (1, 2, 4)
    assert_identical(stored(), weather(0, 12))
    assert set(zarr.open_group(repo.readonly_session().store, mode="r").array_keys()) == {"air", "lat", "lon", "time"}


def test_a_corrected_file_is_taken_on_request_also_if_it_was_rewritten_in_place(save, add, archive, stored):
    for start in (0, 4):
        save(weather(start).assign(height=("lat", [1.0, 2.0])), f"{start}.nc")
    add(archive.folder)
    corrected = (weather(0) + 1).assign(height=("lat", [1.0, 2.0]))
    save(corrected.assign_attrs(history="Corrected"), "0.nc")
    with pytest.raises(txstore.TxstoreError, match="existing='replace'"):
        add(archive.folder)
    assert add(archive.folder, existing="replace").files_scanned == 1
    assert_equal(stored().air, xr.concat([corrected.air, weather(4).air], "time"))


@pytest.fixture
def correct(repo):
    def correct(day, branch="main"):
        with repo.transaction(branch, message="Correct") as store:
            txstore.to_store(weather(day, 1) + 100, store, along="time", existing="replace")

    return correct


def corrected(data, *days):
    return data + 100 * data.time.isin([weather(day, 1).time.values[0] for day in days])


@pytest.mark.parametrize("first", ["error", "skip", "replace"])
@pytest.mark.parametrize("copy", ["needed", "all"])
def test_a_file_that_has_not_changed_never_undoes_a_correction(repo, save, add, archive, stored, correct, first, copy):
    for start in (0, 4):
        save(weather(start))
    add(archive.folder, existing=first, copy=copy)
    correct(2)
    save(weather(8))
    assert add(archive.folder, existing="replace", copy=copy).files_scanned == 1
    assert_equal(stored(), corrected(weather(0, 12), 2))

    with repo.transaction(message="Trim") as store:
        txstore.trim(store, "time", before="2020-01-02")
    assert add(archive.folder, existing=first, copy=copy).files_scanned == 1
    assert_equal(stored(), corrected(weather(0, 12), 2))


def test_a_file_that_has_replaced_data_does_so_only_once(repo, save, add, archive, stored, correct):
    save(weather(0) - 1, "day.nc")
    add(archive.folder)
    save(weather(0).assign_attrs(history="Again"), "day.nc")
    add(archive.folder, existing="replace")
    correct(2)
    assert add(archive.folder, existing="replace").files_scanned == 0
    assert_equal(stored(), corrected(weather(0), 2))


def test_a_correction_outlives_a_new_variable_and_an_earlier_file_that_overlaps(save, add, archive, stored, correct):
    save(weather(2), "b.nc")
    add(archive.folder)
    correct(4)
    save(weather(0, 3) + xr.DataArray([0, 0, 50], dims="time"), "a.nc")
    add(archive.folder, existing="replace")
    assert_equal(stored(), corrected(weather(0, 6), 4))
    save(weather(0, 6).rename(air="rain"), "rain.nc")
    add(archive.folder, existing="replace")
    assert_equal(stored().air, corrected(weather(0, 6), 4).air)


@pytest.mark.parametrize("comes_later", [False, True])
@pytest.mark.parametrize(("days", "scanned_each_night"), [(4, 0), (2, 2)])
def test_a_file_that_lost_every_step_to_a_later_name_replaces_when_named_alone(
    repo, save, add, archive, stored, correct, comes_later, days, scanned_each_night
):
    save(weather(0), "jan.nc")
    if comes_later:
        add(archive.folder)
    fixed = save(weather(0, days) + 1, "jan-fixed.nc")
    assert len(add(archive.folder, existing="replace").passed_over) == 1
    correct(0)
    tip = repo.lookup_branch("main")
    assert add(archive.folder, existing="replace").files_scanned == scanned_each_night
    assert repo.lookup_branch("main") == tip

    add(fixed, existing="replace")
    expected = xr.concat([weather(0, days) + 1, weather(0).isel(time=slice(days, None))], "time")
    assert_equal(stored(), expected)
    correct(1)
    for named in (archive.folder, fixed):
        assert add(named, existing="replace").files_scanned == 0
    expected["air"][1] = weather(1, 1).air[0] + 100
    assert_equal(stored(), expected)


def test_a_file_that_lost_only_some_steps_has_had_its_turn(save, add, archive, stored, correct):
    early = save(weather(0), "a.nc")
    save(weather(2), "b.nc")
    add(archive.folder, existing="replace")
    correct(0)
    assert add(early, existing="replace").files_scanned == 0
    assert_equal(stored(), corrected(weather(0, 6), 0))


def test_a_file_that_was_skipped_may_still_replace(save, add, archive, stored):
    save(weather(0, 2) + 1, "early.nc")
    save(weather(1, 2), "final.nc")
    add(archive.folder, existing="skip")
    assert add(archive.folder, existing="skip").files_scanned == 0
    add(archive.folder, existing="replace")
    assert_equal(stored(), xr.concat([weather(0, 1) + 1, weather(1, 2)], "time"))


def test_replacements_of_different_days_merge(repo, save, add, stored):
    add(save(weather(0)))
    repo.create_branch("other")
    for branch, day in (("main", 1), ("other", 3)):
        with repo.transaction(branch, message="Replace") as store:
            txstore.import_files(save(weather(day, 1) + 100), store, along="time", existing="replace")
    repo.merge_branch("other", into="main")
    assert_equal(stored(), corrected(weather(0), 1, 3))


def test_files_that_two_branches_import_are_all_known_and_referenced_after_a_merge(repo, archive, save, add, stored):
    add(save(weather(2, 1)))
    repo.create_branch("other")
    for branch, days in (("main", (3, 5)), ("other", (0, 1, 4))):
        with repo.transaction(branch, message="Import") as store:
            txstore.import_files([save(weather(day, 1)) for day in days], store, along="time")
    repo.merge_branch("other", into="main")
    assert_equal(stored(), weather(0, 6))
    session = repo.writable_session()
    assert session.chunk_stats("air").virtual == 6
    assert txstore.import_files(f"{archive.folder}/*.nc", session.store, along="time").files_scanned == 0


def test_a_replacing_file_that_also_inserts_clears_a_step_that_it_lacks(add, archive, stored):
    for name, labels in {"old.nc": [2], "new.nc": [1, 2]}.items():
        with netCDF4.Dataset(archive.folder / name, "w") as file:
            file.createDimension("t", len(labels))
            file.createDimension("x", 2)
            file.createVariable("t", "i4", ("t",))[:] = labels
            file.createVariable("a", "f4", ("t", "x"), chunksizes=(1, 2), fill_value=-99)[0] = 11 * labels[0]
        add(archive.folder / name, along="t", existing="replace")
    assert stored().a.fillna(0).values.tolist() == [[11, 11], [0, 0]]


def test_the_record_of_known_files_stays_out_of_exports(repo, archive, save, add, tmp_path):
    data = weather(0, 3)
    add(save(data))
    store = txstore.Repository.open(repo.url, allow_virtual=[archive.folder]).readonly_session().store
    assert "time/.imported/0" in store.session.list_keys()
    txstore.export_kerchunk(store, tmp_path / "refs.parq")
    txstore.export_zarr(store, tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr" / "time" / ".imported").exists()
    assert_equal(xr.load_dataset(str(tmp_path / "refs.parq"), engine="kerchunk"), data)


def test_of_overlapping_files_the_last_holds_however_often_the_job_runs(repo, save, add, archive, stored):
    save(weather(0, 2) + 1, "early.nc")
    save(weather(1, 2), "final.nc")
    for _ in range(3):
        add(archive.folder, existing="replace")
        assert_equal(stored(), xr.concat([weather(0, 1) + 1, weather(1, 2)], "time"))
    session = repo.writable_session("main")
    txstore.import_files(archive.folder, session.store, along="time", existing="replace")
    assert not session.has_uncommitted_changes


def test_replace_mends_a_file_that_grew_in_place_and_was_skipped(save, add, stored):
    add(save(weather(0, 2), "month.nc"))
    path = save(weather(0, 4), "month.nc")
    add(path, existing="skip")
    add(path, existing="replace")
    assert_equal(stored(), weather(0, 4))


@pytest.mark.parametrize("days", [2, 3])
def test_a_file_may_be_rewritten_in_place_with_other_packing(save, add, archive, stored, days):
    paths = [save(weather(start, 2), f"{start}.nc", encoding={"air": packed()}) for start in (0, 2, 6)]
    add(archive.folder)
    save(weather(2, days) + 0.01, "2.nc", encoding={"air": packed(0.01)})
    add(paths[1], existing="replace")
    assert_equal(stored(), xr.concat(map(xr.load_dataset, paths), "time"))


def test_copy_all_says_that_earlier_imports_still_need_their_files(save, add):
    path = save(weather())
    add(path)
    assert "still refers to its files" in add(path, copy="all").notes[-1]


@pytest.mark.parametrize("existing", ["replace", "skip"])
def test_steps_that_a_rewritten_file_leaves_unreadable_are_reported(save, add, existing):
    add(save(weather(0, 3), "a.nc"))
    assert "a.nc has changed" in " ".join(add(save(weather(1, 4), "a.nc"), existing=existing).notes)
    assert "has changed" not in " ".join(add(save(weather(0, 6), "a.nc"), existing="replace").notes)


def test_a_correction_outlives_labels_that_are_stored_anew(save, add, archive, stored, correct):
    save(weather(0))
    add(archive.folder)
    correct(2)
    at_noon = weather(4, 1).assign_coords(time=lambda data: data.time + np.timedelta64(12, "h"))  # days cannot hold it
    save(at_noon)
    for _ in range(2):
        add(archive.folder, existing="replace")
        assert_equal(stored(), xr.concat([corrected(weather(0), 2), at_noon], "time"))


@pytest.mark.parametrize("cause", ["an insert", "another packing"])
def test_a_dry_run_says_what_the_real_one_does_where_stored_steps_are_rewritten(save, add, archive, cause):
    encoding = {"chunksizes": (2, 2, 3), "zlib": True} | (packed() if cause == "another packing" else {})
    add(save(weather(1), encoding={"air": dict(encoding)}))
    again = save(weather(1), encoding={"air": dict(encoding)})
    new = save(weather(0, 1), encoding={"air": packed(0.05)})
    other = save(weather(1) + 1, encoding={"air": dict(encoding)})
    with pytest.raises(txstore.AlreadyExistsError, match="2020-01-02"):
        add([other, new], dry_run=True)
    report = add([again, new], dry_run=True)
    assert (report.labels_added, report.bytes_copied) == (1, add([again, new]).bytes_copied)


def test_a_dry_run_counts_the_steps_that_would_replace_stored_ones(save, add):
    add(save(weather(0), encoding={"air": packed()}))
    correction = save(weather(2) + 1, encoding={"air": packed(0.05)})
    counted = [add(correction, existing="replace", dry_run=dry_run).bytes_copied for dry_run in (True, False)]
    assert counted == [6 * 6 * 8] * 2


def test_files_that_disagree_cannot_give_a_stored_dimension_a_second_length(save, add, stored):
    two, three = (save(xr.Dataset({name: ("y", np.ones(length))})) for name, length in [("a", 2), ("b", 3)])
    add(two, along=None)
    with pytest.raises(txstore.TxstoreError, match="'y' would have length 2 in 'a' but 3 in 'b'"):
        add([two, three], along=None)
    assert list(stored()) == ["a"]


def record_with_no_footprint(repo, path, arrays, chunks):
    """Its entry has the digest of the file and of the arrays, two labels, and counts of steps and chunks."""
    url = path.as_uri()
    state = SourceAccess(txstore.Repository.open(repo.url, allow_virtual=[path])).stat(url)
    identity = f"{[url, tuple(state)[:4], 'time', None, None]} {arrays}"
    labels = weather(0, 2).time.values.astype("M8[us]").astype("i8")
    entry = struct.pack("<QqqII", xxhash.xxh3_64_intdigest(identity.encode()), *labels, 2, chunks)
    with repo.transaction("main", message="As it was once stored") as store:
        store.delete_dir_sync("time/.imported")
        store.set_sync("time/.imported/0", default_buffer_prototype().buffer.from_bytes(entry))


@pytest.mark.parametrize("has_later_files", [False, True])
def test_a_file_with_no_footprint_returns_and_undoes_no_correction(repo, save, add, stored, has_later_files):
    def with_rain(data):
        return data.assign(rain=data.air + 100)

    add(path := save(with_rain(weather(0, 2))))
    record_with_no_footprint(repo, path, ["air", "rain", "time"], chunks=2)
    if has_later_files:
        add(save(with_rain(weather(2, 1))))
    with repo.transaction("main", message="Correct and trim") as store:
        txstore.to_store(with_rain(weather(1, 1) + 5), store, along="time", existing="replace")
        txstore.trim(store, "time", before="2020-01-02")
    for each in (save(weather(0, 1)), path):
        add(each, existing="replace", allow_gaps=True)
    assert_equal(stored().isel(time=[0, 1]).rain, with_rain(xr.concat([weather(0, 1), weather(1, 1) + 5], "time")).rain)


@pytest.mark.parametrize("chunks", [1, 2, 900])
def test_a_record_with_no_footprints_still_counts(repo, save, add, archive, stored, chunks):
    add(path := save(weather(0, 2)))
    record_with_no_footprint(repo, path, ["air", "time"], chunks)
    with repo.transaction("main", message="Correct") as store:
        txstore.to_store(weather(1, 1) + 5, store, along="time", existing="replace")
    assert add(path, existing="replace").files_scanned == 0

    add([path, save(weather(1, 1).rename(air="wind"))], allow_gaps=True)
    with repo.transaction("main", message="Trim") as store:
        txstore.trim(store, "time", before="2020-01-02")
    add(path, existing="replace", allow_gaps=True)
    assert_equal(stored().air, xr.concat([weather(0, 1), weather(1, 1) + 5], "time").air)


@pytest.mark.parametrize(
    "change", ["one more variable", "a pattern", "a link", "a moved folder", "other units of time"]
)
def test_an_unchanged_file_undoes_no_correction_when_the_import_is_asked_otherwise(tmp_path, repo, archive, change):
    session = txstore.Repository.open(repo.url, allow_virtual=[tmp_path]).writable_session()
    days = [weather(number, 1).assign(wind=weather(number, 1).air) for number in range(3)]
    for number, data in enumerate(days):
        archive.save(data, name=f"2020010{number + 1}.nc", chunk=1)
    folder, options = archive.folder, {"along": "time", "existing": "replace", "variables": ["air"]}
    txstore.import_files(folder, session.store, **options)
    txstore.to_store(days[1][["air"]] + 5, session.store, along="time", existing="replace")
    if change == "one more variable":
        options["variables"] = ["air", "wind"]
    elif change == "a pattern":
        options["label_pattern"] = "%Y%m%d.nc"
    elif change == "a link":
        (folder := tmp_path / "link").symlink_to(archive.folder)
    elif change == "a moved folder":
        session.commit("Correct")
        session.repository.relocate_sources(archive.folder, folder := archive.folder.rename(tmp_path / "moved"))
    else:
        txstore.to_store(read(session), session.store, mode="a", encoding={"time": {"units": "hours since 2000-01-01"}})
    txstore.import_files(folder, session.store, **options)
    assert read(session).air[:, 0, 0].values.tolist() == [250, 256, 252]
    assert change != "one more variable" or read(session).wind[:, 0, 0].values.tolist() == [250, 251, 252]


def test_another_folders_file_of_the_same_name_size_and_time_is_another_file(tmp_path, repo):
    session = txstore.Repository.open(repo.url, allow_virtual=[tmp_path]).writable_session()
    for value, folder in enumerate(["early", "final"]):
        path = Archive(tmp_path / folder).save(weather(0, 1) + value, format="NETCDF3_CLASSIC")
        os.utime(path, (1_700_000_000,) * 2)
        txstore.import_files(path, session.store, along="time", existing="replace")
    assert read(session).air[0, 0, 0] == 251


@pytest.mark.parametrize("loss", ["a trim", "a trim that to_store undoes", "a deletion"])
def test_what_was_removed_comes_back_piece_by_piece_with_other_options(tmp_path, repo, archive, loss):
    session = txstore.Repository.open(repo.url, allow_virtual=[tmp_path]).writable_session()
    paths = [archive.save(weather(number, 1).assign(wind=weather(number, 1).air), chunk=1) for number in range(2)]
    options = {"along": "time", "allow_gaps": True}
    txstore.import_files(paths, session.store, **options)
    if loss == "a deletion":
        session.store.delete_dir_sync("wind")
    else:
        txstore.trim(session.store, "time", before="2020-01-02")
    if "to_store" in loss:
        txstore.to_store(weather(0, 1), session.store, **options)
    for variable, path in itertools.product(["air", "wind"], paths):
        txstore.import_files(path, session.store, variables=[variable], **options)
    assert read(session).wind[:, 0, 0].values.tolist() == [250, 251]


@pytest.mark.parametrize(
    "writer", [txstore.to_store, partial(xr.Dataset.to_zarr, consolidated=False)], ids=["to_store", "to_zarr"]
)
@pytest.mark.parametrize("commits_between", [False, True])
def test_a_correction_outlives_saving_the_dataset_anew(repo, save, add, archive, stored, writer, commits_between):
    for start in (0, 4):
        save(weather(start))
    add(archive.folder)
    session = repo.writable_session()
    writer(corrected(stored(), 2).drop_encoding(), session.store, mode="w")
    if commits_between:
        session.commit("Correct")
    save(weather(8))
    with pytest.raises(txstore.AlreadyExistsError, match="2020-01-03.*saved anew.*import with existing='skip'"):
        txstore.import_files(archive.folder, session.store, along="time", existing="replace")
    txstore.import_files(archive.folder, session.store, along="time", existing="skip")
    session.commit("Import")
    assert add(archive.folder, existing="replace").files_scanned == 0
    assert_equal(stored(), corrected(weather(0, 12), 2))


def test_files_that_a_session_imports_and_then_saves_anew_undo_no_correction(repo, save, add, archive):
    save(weather(0))
    with repo.transaction(message="Import and correct") as store:
        txstore.import_files(archive.folder, store, along="time")
        txstore.to_store(corrected(weather(0), 2), store, mode="w")
    with pytest.raises(txstore.AlreadyExistsError, match="saved anew"):
        add(archive.folder, existing="replace")


def test_saving_the_same_data_anew_stops_no_import_and_leaves_no_keys_behind(repo, save, add, archive, stored):
    counts = []
    for start in (0, 4, 8, 12):
        save(weather(start))
        add(archive.folder, existing="replace")
        counts.append(len([key for key in repo.readonly_session().list_keys() if "/.imported/" in key]))
        with repo.transaction(message="Save anew") as store:
            txstore.to_store(stored().drop_encoding(), store, mode="w")
    assert_equal(stored(), weather(0, 16))
    assert counts[-1] == counts[0]


def test_a_fresh_start_with_other_data_is_not_taken_for_a_correction_in_silence(repo, save, add, archive, stored):
    path = save(weather(0))
    add(archive.folder)
    with repo.transaction(message="Start afresh") as store:
        txstore.to_store(weather(0) * 0 + 1, store, mode="w")
    with pytest.raises(txstore.AlreadyExistsError, match="touch the file"):
        add(archive.folder, existing="replace")
    os.utime(path, (1e9, 1e9))
    add(archive.folder, existing="replace")
    assert_equal(stored(), weather(0))


def test_a_dataset_that_is_saved_anew_with_no_data_is_filled_again(repo, save, add, archive, stored):
    save(weather(0))
    add(archive.folder)
    with repo.transaction(message="Start afresh") as store:
        txstore.to_store(weather(0) * np.nan, store, mode="w")
    add(archive.folder, existing="replace")
    assert_equal(stored(), weather(0))


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(("highest", "kept"), [(400, [0, 400]), (300, [0, 400]), (1000, None)])
def test_a_valid_range_is_kept_only_if_it_holds_for_all_files(save, add, archive, stored, at_once, highest, kept):
    for start, limit in ((0, 400), (4, highest)):
        save(weather(start).assign(air=weather(start).air.assign_attrs(valid_range=[0, limit])))
        if start or not at_once:
            add(archive.folder)
    assert_equal(stored(), weather(0, 8))
    assert stored().air.attrs.get("valid_range") == kept
