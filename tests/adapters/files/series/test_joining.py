"""Folders of netCDF files as one dataset, which reads as the files do."""

import os
import random
import shutil

import distributed
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_equal, assert_identical

import txstore
from tests.support.archive import packed, weather, with_bounds
from txstore._formats.files import workers as scanning

MONTHS = [(0, 31), (31, 28), (59, 31)]
LAYOUTS = {
    "netCDF3 records": {"format": "NETCDF3_CLASSIC", "unlimited_dims": ["time"]},
    "netCDF3, fixed": {"format": "NETCDF3_64BIT"},
    "contiguous": {},
    "uncompressed chunks of 10": {"encoding": {"air": {"chunksizes": (10, 2, 2)}}},
    "compressed steps": {
        "encoding": {"air": {"chunksizes": (1, 2, 2), "zlib": True, "fletcher32": True, "dtype": "f4"}}
    },
}


def chunks(repo, name="air"):
    counts = repo.readonly_session().chunk_stats(name)
    return {"referenced": counts.virtual, "copied": counts.inline + counts.native}


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_months_of_unequal_length_join_with_nothing_copied(repo, save, add, stored, layout, one_by_one):
    paths = [save(with_bounds(weather(*month)).assign_attrs(history=str(month)), **LAYOUTS[layout]) for month in MONTHS]
    for some in [[paths[2]], [paths[0]], [paths[1]]] if one_by_one else [paths[::-1]]:
        assert add(some).bytes_copied == 0
    assert_equal(stored(), xr.concat(map(xr.load_dataset, paths), "time"))
    assert chunks(repo)["copied"] == 0
    assert [name for name in stored().variables if chunks(repo, name)["referenced"]] == ["air"]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_compressed_chunks_that_do_not_line_up_are_copied_and_the_report_says_so(repo, save, add, stored, one_by_one):
    compressed = {"air": {"chunksizes": (4, 2, 3), "zlib": True}}
    paths = [save(weather(*part), encoding=dict(compressed)) for part in [(0, 6), (6, 6), (12, 5)]]
    reports = [add(some) for some in ([paths[:1], paths[2:], paths[1:2]] if one_by_one else [paths])]
    assert_identical(stored(), weather(0, 17))
    assert "of '/air' is copied, since" in reports[-1].notes[0]
    if not one_by_one:
        assert (chunks(repo), reports[0].bytes_copied) == ({"referenced": 3, "copied": 2}, 8 * 6 * 8)


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("second", [packed(0.01), packed(add_offset=260.0), {}], ids=str)
def test_a_variable_that_is_packed_differently_is_stored_decoded(save, add, stored, second, one_by_one):
    first = weather(0).where(lambda data: data.air > 250)
    paths = [save(first, encoding={"air": packed()}), save(weather(4) + 0.01, encoding={"air": second})]
    for some in [paths[:1], paths[1:]] if one_by_one else [paths]:
        report = add(some)
    assert_equal(stored(), xr.concat(map(xr.load_dataset, paths), "time"))
    assert report.notes == (
        "384 B of '/air' is copied, since the files pack it differently, so it is stored as decoded values.",
    )


def test_a_file_with_a_wider_type_or_another_mask_spoils_no_value(save, add, stored):
    paths = [
        save(weather(0, 8).where(lambda data: data.air > 250), encoding={"air": {"dtype": "f4", "_FillValue": 258}}),
        save(weather(8), encoding={"air": {"_FillValue": -1.0}}),
    ]
    add(paths)
    assert_equal(stored(), xr.concat(map(xr.load_dataset, paths), "time"))


def test_copy_never_refuses_and_copy_all_needs_no_file(repo, save, add, archive):
    paths = [
        save(weather(*part), encoding={"air": {"chunksizes": (2, 2, 3), "zlib": True}}) for part in [(0, 3), (3, 2)]
    ]
    with pytest.raises(txstore.TxstoreError, match="'air' cannot be referenced, since.*line up"):
        add(paths, copy="never")
    assert add(paths, copy="all").prefixes == ()
    shutil.rmtree(archive.folder)
    assert_identical(xr.load_dataset(repo, engine="txstore"), weather(0, 5))


def test_a_dry_run_reports_the_same_and_writes_nothing(repo, save, add, tmp_path):
    paths = [save(weather(start), encoding={"air": packed(scale)}) for start, scale in [(0, 0.1), (4, 0.01)]]
    before = sorted((tmp_path / "repo").rglob("*"))
    rehearsed = add(paths, dry_run=True)
    assert sorted((tmp_path / "repo").rglob("*")) == before
    assert rehearsed == add(paths)


def test_a_scalar_time_becomes_a_step(save, add, stored):
    whole = with_bounds(weather(0, 3)).assign_coords(height=2.0, issued=("time", pd.date_range("2019", periods=3)))
    whole = whole.assign(crs=((), 0, {"grid_mapping_name": "latitude_longitude"}))
    whole.air.attrs["grid_mapping"] = "crs"
    add([save(whole.isel(time=day)) for day in (2, 0, 1)])
    assert_equal(stored(), whole)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020", periods=2),
        ["b", "much longer"],
        [1.5, 2],
        xr.date_range("2020", periods=2, calendar="360_day"),
    ],
    ids=["times", "text", "numbers", "360_day"],
)
def test_files_with_no_label_take_the_given_ones(save, add, stored, labels):
    paths = [save(weather(day, 1).squeeze(drop=True)) for day in (0, 1)]
    with pytest.raises(txstore.TxstoreError, match="no coordinate 'time'.*give labels"):
        add(paths)
    add(paths[1:], labels=labels[1:])
    add(paths, labels=labels)
    assert_equal(stored(), weather(0, 2).assign_coords(time=labels))


def test_each_variable_may_have_files_of_its_own(save, add, stored):
    paths = [save(weather(start).rename(air=name)) for name in ("air", "rain") for start in (0, 4)]
    add(paths)
    assert_equal(stored(), weather(0, 8).assign(rain=weather(0, 8).air))


def test_groups_are_kept_and_variables_can_be_chosen(repo, archive, add):
    def tree(start, days):
        data, names = weather(start, days), ["a/b", "c"]
        return xr.DataTree.from_dict(
            {"/": data.drop_vars("air"), **{name: data.assign(wind=data.air) for name in names}}
        )

    for start in (0, 4):
        tree(start, 4).to_netcdf(archive.folder / f"{start}.nc")
    report = add(archive.folder, group="all")
    add(archive.folder, group="some", variables=["a"])
    add(archive.folder, group="one", variables="wind")
    assert_identical(eval(report.opening_line).load(), tree(0, 8))
    paths = {node.path for node in repo.readonly_session().nodes() if node.kind == "array"}
    assert {"some/a/b/air", "some/time", "one/c/wind", "one/lat"} <= paths
    assert not {"some/c/air", "one/c/air"} & paths
    with pytest.raises(txstore.TxstoreError, match="No file has a variable or group 'snow'"):
        add(archive.folder, group="none", variables=["air", "snow"])


def test_without_along_files_bring_their_own_variables(save, add, stored):
    paths = [save(weather()), save(weather().rename(air="rain"))]
    add(paths, along=None)
    add(paths, along=None)
    assert_equal(stored(), weather().assign(rain=weather().air))
    later = save(weather(4))
    with pytest.raises(txstore.TxstoreError, match="name it with along") as refusal:
        add(later, along=None)
    assert "overwrite" not in str(refusal.value)
    add([later, save(weather(4).rename(air="rain"))], along=None, overwrite=True)
    assert_equal(stored().air, weather(4).air)


def test_overlapping_files_must_agree_unless_told_which_holds(save, add, stored):
    paths = [save(weather(0)), save(weather(3) + 100)]
    with pytest.raises(txstore.AlreadyExistsError, match="2020-01-04 than .*001.nc"):
        add(paths)
    for existing, kept in (("skip", 253), ("replace", 353)):
        add(paths, existing=existing, group=existing)
        assert stored(group=existing).air[3, 0, 0] == kept


def test_all_bad_files_are_named_at_once_and_nothing_is_imported(repo, save, archive):
    for start in range(3):
        save(weather(start, 1))
    bad = {
        "a-flipped.nc": (weather(3, 1).isel(lat=[1, 0]), "'lat' differs.*another grid"),
        "smaller.nc": (weather(4, 1).isel(lon=[0]), "length 1 along 'lon'"),
        "celsius.nc": (weather(5, 1).assign(air=lambda data: data.air.assign_attrs(units="degC")), "'degC', not 'K'"),
        "noleap.nc": (weather(6, 1).convert_calendar("noleap"), "calendar"),
        "twice.nc": (weather(7, 1).isel(time=[0, 0]), "repeat"),
        "no-air.nc": (weather(8, 1).drop_vars("air"), "lacks 'air'"),
        "cut3.nc": (weather(9, 1), "truncated"),
        "cut4.nc": (weather(10, 1), "truncated"),
    }
    for name, (data, _) in bad.items():
        path = save(data, name, format="NETCDF3_CLASSIC" if "3" in name else "NETCDF4")
        if name.startswith("cut"):
            os.truncate(path, path.stat().st_size - 20)
    for name, content, reason in [
        ("empty.nc", b"", "empty"),
        ("page.nc", b"<html>", "web page"),
        ("other.nc", b"x", "not netCDF"),
    ]:
        (archive.folder / name).write_bytes(content)
        bad[name] = None, reason
    (archive.folder / "README").write_text("Not data")
    session = repo.writable_session()
    with pytest.raises(txstore.TxstoreError, match=f"these {len(bad) + 1} files") as refusal:
        txstore.import_files([archive.folder, archive.folder / "gone.nc"], session.store, along="time")
    for name, (_, reason) in (bad | {"gone.nc": (None, "no such file")}).items():
        refusal.match(f"{name}: .*{reason}")
    assert not session.has_uncommitted_changes


def test_a_file_that_changes_during_the_import_is_refused(repo, save):
    path = save(weather())

    def rewrite(stage, done, total):
        if stage == "Scanning files" and done:
            save(weather().assign_attrs(history="longer" * 1000), path.name)

    with pytest.raises(txstore.TxstoreError, match="changed during the import"):
        txstore.import_files(path, repo.writable_session().store, along="time", progress=rewrite)


def test_overwriting_never_relabels_the_variables_that_stay(save, add, stored):
    add(save(weather(0)), along=None)
    with pytest.raises(txstore.TxstoreError, match="coordinates of 'air'"):
        add(save(weather(4).rename(air="rain")), along=None, overwrite=True)
    assert_equal(stored(), weather(0))


def test_naming_a_file_allows_its_series_for_that_call_and_nothing_else(repo, save, add, archive, monkeypatch):
    report = add(save(weather()))
    with pytest.raises(txstore.VirtualAccessError):
        xr.load_dataset(repo, engine="txstore")
    assert repo.list_sources()[0].stamped
    assert_identical(eval(report.opening_line).load(), weather())
    assert str(report).endswith(report.opening_line)
    monkeypatch.setenv("TXSTORE_ALLOW_VIRTUAL", f"s3://elsewhere/, {archive.folder}")
    assert_identical(xr.load_dataset(repo.url, engine="txstore"), weather())
    assert not txstore.Repository.open(repo.url, allow_virtual=[]).allows(archive.folder)
    monkeypatch.delenv("TXSTORE_ALLOW_VIRTUAL")

    (archive.folder / "secret").write_bytes(bytes(1000))
    with repo.transaction(message="Point elsewhere") as store:
        store.session.set_virtual_ref("air/c/0/0/0", archive.folder / "secret", 0, 48)
    with pytest.raises(txstore.VirtualAccessError, match="secret"):
        add(save(weather(0, 1)))


def test_readers_are_told_where_links_lead(save, add, tmp_path):
    (tmp_path / "latest").mkdir()
    (tmp_path / "latest/day.nc").symlink_to(save(weather()))
    assert_identical(eval(add(tmp_path / "latest").opening_line).load(), weather())


@pytest.mark.parametrize("form", ["", "/", "/*.nc", "/**/0*.nc"])
def test_a_folder_or_pattern_in_a_bucket(save, add, repo, s3, form):
    for start, format in [(0, "NETCDF4"), (4, "NETCDF3_CLASSIC")]:
        path = save(weather(start), format=format)
        s3.objects().put(path.name, path)
    s3.objects().put("notes.txt", b"Not data")
    assert add(s3.url + form, storage_options=s3.options).prefixes == (f"{s3.url}/",)
    assert add(s3.url + form, storage_options=s3.options).files_unchanged == 2
    assert_identical(xr.load_dataset(repo.url, engine="txstore", allow_virtual={s3.url: s3.options}), weather(0, 8))


def test_files_on_a_web_server(save, add, archive, http_server):
    url = http_server(archive.folder)
    report = add([f"{url}/{save(weather(start)).name}" for start in (0, 4)])
    assert_identical(eval(report.opening_line).load(), weather(0, 8))


@pytest.mark.parametrize("where", ["processes", "dask"])
def test_scanning_in_parallel(save, add, stored, monkeypatch, where):
    paths = [save(weather(start, 1)) for start in random.Random(0).sample(range(6), 6)]
    monkeypatch.setattr(scanning, "_LOCAL_FILES_A_WORKER", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    calls = []
    if where == "dask":
        with (
            distributed.Client(processes=False, dashboard_address=None) as client,
            distributed.get_task_stream(client) as tasks,
        ):
            add(paths, progress=lambda *call: calls.append(call))
        assert len(tasks.data) == 6
    else:
        add(paths, progress=lambda *call: calls.append(call))
    assert ("Scanning files", 6, 6) in calls
    assert_allclose(stored(), weather(0, 6))


def test_a_given_label_is_never_ignored(save, add):
    with pytest.raises(txstore.TxstoreError, match="coordinate 'time' of its own"):
        add(save(weather(0, 1)), labels=[pd.Timestamp("2024")], existing="replace")


@pytest.mark.parametrize("first", [1, 2])
@pytest.mark.parametrize("start", [pd.Timedelta(0), pd.Timestamp("2020")], ids=["lead time", "reference time"])
def test_the_times_of_a_forecast_are_stored_for_each_step_whatever_their_units(save, add, stored, start, first):
    steps = [weather(day, 1).squeeze().assign_coords(step=start + pd.Timedelta(hours=25 * day)) for day in range(3)]
    paths = [save(step) for step in steps]
    add(paths[:first])
    add(paths)
    assert_equal(stored(), xr.concat(steps, "time", coords="different", compat="equals"))


def test_a_scalar_experiment_version_is_kept_for_each_step(save, add, stored):
    add([save(weather(day, 1).assign_coords(expver=version)) for day, version in enumerate(["0001", "0005"])])
    assert stored().expver.values.tolist() == ["0001", "0005"]
