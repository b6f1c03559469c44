"""Rolling windows over files that stay where they are."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import txstore
from txstore import import_files

ALONG = ["time", "step"]


def days(first, count=1):
    times = pd.date_range("2025-01-01", periods=first + count)[first:]
    return xr.Dataset({"air": ("time", np.arange(first, first + count, dtype="f8"))}, {"time": times})


@pytest.mark.parametrize("keep", ["1d", datetime.timedelta(hours=24)])
def test_a_window_includes_its_start_and_scans_no_file_twice(repo, archive, forecast, save, opened, keep):
    def run(age=keep):
        session = repo.writable_session()
        report = import_files(archive.folder, session.store, along=ALONG, keep=age)
        is_changed = session.has_uncommitted_changes and bool(session.commit("Import"))
        return (
            report.files_scanned,
            report.labels_dropped,
            is_changed,
            (opened(source=repo).t2m[:, 1, 0] // 1000).values.tolist(),
        )

    def arrive(*runs):
        for number in runs:
            for lead in (0, 6):
                save(f"{number}/{lead}.nc", forecast(number, lead))

    arrive(1, 2, 3, 4)
    assert run() == (8, 0, True, [2, 3, 4])
    assert run() == (0, 0, False, [2, 3, 4])
    arrive(0, 5)
    assert run() == (4, 1, True, [3, 4, 5])
    assert run() == (0, 0, False, [3, 4, 5])
    assert run("12h") == (0, 1, True, [4, 5])
    assert run("2d") == (6, 0, True, [1, 2, 3, 4, 5])
    stored = opened(source=repo)
    assert_array_equal(stored.valid_time, stored.time + stored.step)


def test_a_file_that_the_window_cuts_is_not_taken_again(session, archive, save, opened):
    for first in (0, 5):
        save(f"{first}.nc", days(first, 5))
    for keep, scanned, oldest in [("6d", 2, 3), ("6d", 0, 3), ("5d", 0, 4), ("8d", 1, 1)]:
        assert import_files(archive.folder, session.store, along="time", keep=keep).files_scanned == scanned
        assert_array_equal(opened().air, np.arange(oldest, 10))


def test_a_window_holds_in_every_group_of_the_files_and_in_no_other(session, archive, save, opened):
    txstore.to_store(days(0, 2), session.store, along="time", group="climate")
    for day in range(4):
        save(f"{day}.nc", xr.DataTree.from_dict({name: days(day) for name in ("a", "b")[: 1 if day == 3 else 2]}))
        import_files(archive.folder, session.store, along="time", keep="1d")
    assert [opened(group).air.values.tolist() for group in ("a", "b", "climate")] == [[2, 3], [2], [0, 1]]


def test_a_file_whose_path_is_too_old_is_never_opened(session, archive, save, opened):
    (archive.folder / "20240101.nc").write_bytes(b"not even netCDF")
    save("20250101.nc", xr.Dataset({"air": 1.0}))
    report = import_files(archive.folder, session.store, along="time", label_pattern="{time:%Y%m%d}.nc", keep="30d")
    assert (report.files_scanned, opened().air.shape) == (1, (1,))
    assert "20240101.nc" in str(report)


def test_a_run_that_comes_back_piece_by_piece_is_whole_in_the_end(session, forecast, save, opened):
    paths = [save(f"{run}-{lead}.nc", forecast(run, lead)) for run in range(2) for lead in (0, 6)]
    for named, keep in [(paths, None), (paths, "0s"), (paths[0], None), (paths, None)]:
        import_files(named, session.store, along=ALONG, allow_gaps=True, keep=keep)
    assert_array_equal(opened().t2m[..., 0], [[0, 60], [1000, 1060]])


def test_trim_takes_durations_and_an_import_brings_the_leads_back(session, archive, forecast, save, opened):
    for run, lead in np.ndindex(3, 3):
        save(f"{run}-{lead}.nc", forecast(run, 6 * lead))
    import_files(archive.folder, session.store, along=ALONG)
    assert txstore.trim(session.store, "step", after="6h") == 1
    assert txstore.trim(session.store, "time", before="12h") == 1
    stored = opened()
    assert_array_equal(stored.t2m[..., 0], [[1000, 1060], [2000, 2060]])
    assert_array_equal(stored.valid_time, stored.time + stored.step)
    assert import_files(archive.folder, session.store, along=ALONG).files_scanned == 5
    assert opened().t2m.shape == (3, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"along": "time", "keep": "a month"}, "age such as"),
        ({"keep": "1d"}, "along"),
        ({"along": "number", "keep": "1d"}, "not times"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(session, refused, forecast, save, options, message):
    with refused(message):
        import_files(save("a.nc", forecast(0, 0)), session.store, **options)


@pytest.mark.parametrize("ending", ["", "/**/*.f0*"], ids=["folder", "pattern"])
def test_an_import_with_nothing_new_only_lists_the_bucket(session, forecast, save, proxied_s3, s3_proxy, ending):
    for run, lead in np.ndindex(5, 2):
        path = save("file.nc", forecast(run, 6 * lead, names=["t2m"]))
        proxied_s3.objects().put(f"runs/{run}/model.f00{6 * lead}", path)
    proxied_s3.objects().put("runs/4/model.f012", save("file.nc", forecast(4, 12, names=["other"])))
    options = {"along": ALONG, "keep": "1d", "variables": "t2m", "storage_options": proxied_s3.options}
    import_files(f"{proxied_s3.url}/runs{ending or '/'}", session.store, **options)
    with s3_proxy.recording() as traffic:
        report = import_files(f"{proxied_s3.url}/runs{ending or '/'}", session.store, **options)
    assert (report.files_scanned, len(traffic)) == (0, 1)


def test_a_wider_window_brings_back_the_labels_of_an_uneven_file(session, save, opened):
    path = save("a.nc", days(0, 13).isel(time=[0, 9, 10, 11, 12]))
    for keep, expected in [("1d", [11, 12]), ("3d", [9, 10, 11, 12])]:
        import_files(path, session.store, along="time", keep=keep)
        assert_array_equal(opened().air, expected)


@pytest.mark.parametrize(("encoding", "oldest"), [({}, 3), ({"zlib": True, "chunksizes": [2]}, 2)])
def test_what_lies_before_the_window_need_not_be_whole(session, archive, save, opened, encoding, oldest):
    save("air.nc", days(0, 6), encoding={"air": encoding})
    for day in range(6):
        save(f"rain{day}.nc", days(day).rename(air="rain"))
    import_files(archive.folder, session.store, along="time", keep="2d")
    import_files(save("corrected.nc", days(0, 6) + 1), session.store, along="time", keep="2d", existing="replace")
    assert_array_equal(opened().to_dataarray(), [np.arange(oldest, 6) + 1, np.arange(oldest, 6)])


def test_a_window_leaves_alone_the_groups_of_other_files(session, save, opened):
    import_files(save("a.nc", xr.DataTree.from_dict({"history": days(0, 2)})), session.store, along="time")
    import_files(save("b.nc", xr.DataTree.from_dict({"live": days(9)})), session.store, along="time", keep="1d")
    assert opened("history").sizes["time"] == 2


def test_a_file_that_returns_fills_its_gaps_and_undoes_no_correction(session, forecast, save, opened):
    def run(number):
        leads = xr.concat([forecast(number, lead) for lead in (0, 6)], "step", coords=["valid_time"], compat="equals")
        return save(f"{number}.nc", xr.DataTree.from_dict({"a": leads, "b": leads}))

    options, first = {"along": ALONG, "allow_gaps": True, "existing": "replace"}, run(0)
    import_files(first, session.store, **options)
    txstore.to_store(forecast(0, 0, value=7), session.store, group="a", **options)
    txstore.trim(session.store, "step", after="0s", group="a")
    for path in (run(1), first):
        import_files(path, session.store, **options)
    assert_array_equal(opened("a").t2m[..., 0], [[7, 60], [1000, 1060]])


@pytest.mark.parametrize("leads_a_chunk", [1, 3])
def test_a_file_that_returns_does_not_fill_a_step_that_was_blanked(session, forecast, save, opened, leads_a_chunk):
    def run(number):
        leads = [forecast(number, lead) for lead in (0, 6, 12)]
        data = xr.concat(leads, "step", coords=["valid_time"], compat="equals")
        return save(f"{number}.nc", data, encoding={"t2m": {"zlib": True, "chunksizes": (leads_a_chunk, 3)}})

    options, first = {"along": ALONG, "allow_gaps": True}, run(0)
    import_files(first, session.store, **options)
    txstore.to_store(forecast(0, 0, value=np.nan), session.store, existing="replace", **options)
    txstore.trim(session.store, "step", after="6h")
    for path in (run(1), first):
        import_files(path, session.store, **options)
    assert_array_equal(opened().t2m[..., 0], [[np.nan, 60, 120], [1000, 1060, 1120]])


@pytest.mark.parametrize("members", [[1, 2, 3], [-2.5, -1.5, 0.5], ["a", "b", "c"]])
@pytest.mark.parametrize("brought_back", [[1], [1, 2], [2, 1]])
def test_a_file_fills_whichever_of_its_labels_others_have_brought_back(session, save, opened, members, brought_back):
    def saved(day, places):
        data = days(day).air.expand_dims(member=members, axis=1) + np.array([[10, 20, 30]])
        return save(f"{day}-{places[0]}.nc", data[:, places].to_dataset())

    options, first = {"along": ["time", "member"], "allow_gaps": True}, saved(0, [0, 1, 2])
    import_files(first, session.store, **options)
    txstore.trim(session.store, "member", after=members[0])
    for path in [*(saved(1, [place]) for place in brought_back), first]:
        import_files(path, session.store, **options)
    assert_array_equal(opened().air[0], [10, 20, 30])


def test_a_file_and_its_correction_that_both_return_must_be_chosen_between(session, refused, archive, save, opened):
    for name, data in [("0.nc", days(0)), ("0_v2.nc", days(0) + 9), ("5.nc", days(5))]:
        import_files(save(name, data), session.store, along="time", existing="replace", keep="1d")
    with refused("0.nc has other data.*0_v2.nc", txstore.AlreadyExistsError):
        import_files(archive.folder, session.store, along="time")
    report = import_files(archive.folder, session.store, along="time", existing="replace")
    assert (opened().air.values.tolist(), report.passed_over) == ([9, 5], (str(archive.folder / "0.nc"),))


def test_a_bare_number_is_no_duration(session, refused, forecast):
    txstore.to_store(forecast(0, 6), session.store, along=ALONG)
    with refused("Write 12h"):
        txstore.trim(session.store, "step", after="12")


def test_paths_label_a_window_in_a_models_calendar(session, archive, save, opened):
    for day in xr.date_range("2025-01-01", periods=3, calendar="noleap"):
        save(f"{day.strftime('%Y%m%d')}.nc", xr.Dataset({"air": ("time", [1.0])}, {"time": [day]}))
    import_files(archive.folder, session.store, along="time", label_pattern="{time:%Y%m%d}.nc", keep="1d")
    assert opened().time.dt.day.values.tolist() == [2, 3]


def test_a_file_with_nothing_wanted_does_not_move_the_window(session, archive, save, opened):
    for name in ("20250101_air", "20250102_air", "20250110_rain"):
        save(f"{name}.nc", xr.Dataset({name[9:]: 1.0}))
        import_files(
            archive.folder, session.store, along="time", label_pattern="{time:%Y%m%d}_*.nc", variables="air", keep="1d"
        )
    save("20250103_air.nc", xr.Dataset({"air": 1.0}))
    import_files(
        archive.folder, session.store, along="time", label_pattern="{time:%Y%m%d}_*.nc", variables="air", keep="1d"
    )
    assert opened().time.dt.day.values.tolist() == [2, 3]
