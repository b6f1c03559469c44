import datetime
import itertools

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import txstore
from txstore import import_files, to_store

ALONG = ["time", "step"]
NAN = np.nan
PACKED = {"dtype": "i2", "_FillValue": -1}


def test_a_gap_is_refused_by_its_labels_with_the_option_that_allows_it(session, refused, forecast, save):
    paths = [save(f"{run}-{lead}.nc", forecast(run, lead)) for run, lead in [(0, 0), (0, 6), (1, 0)]]
    with refused(r"no data at \(time 2025-01-01 12:00:00, step 6:00:00\).*1 gap.*allow_gaps=True"):
        import_files(paths, session.store, along=ALONG)


def test_a_late_file_fills_its_gap_and_is_no_correction(session, archive, forecast, save, opened):
    for run, lead in [(0, 0), (1, 6)]:
        save(f"{run}-{lead}.nc", forecast(run, lead))
    report = import_files(archive.folder, session.store, along=ALONG, allow_gaps=True)
    assert (report.gaps, report.bytes_copied) == (2, 0)
    assert "2 gaps" in str(report)
    stored = opened()
    assert_array_equal(stored.t2m[..., 0], [[0, NAN], [NAN, 1060]])
    assert_array_equal(stored.valid_time, stored.time + stored.step)

    save("0-6.nc", forecast(0, 6))
    report = import_files(archive.folder, session.store, along=ALONG, allow_gaps=True)
    assert (report.gaps, report.files_scanned) == (1, 1)
    assert import_files(archive.folder, session.store, along=ALONG, allow_gaps=True).files_scanned == 0
    to_store(forecast(1, 0), session.store, along=ALONG)  # it leaves no gap, so it needs no option
    assert_array_equal(opened().t2m[..., 0], [[0, 60], [1000, 1060]])


@pytest.mark.parametrize("way", ["files", "values"])
def test_a_variable_may_lack_a_lead_begin_later_and_end(session, refused, forecast, save, opened, way):
    numbers = itertools.count()

    def write(*pieces, **options):
        if way == "files":
            import_files([save(f"{next(numbers)}.nc", each) for each in pieces], session.store, along=ALONG, **options)
        for each in pieces if way == "values" else ():
            to_store(each, session.store, along=ALONG, **options)

    write(forecast(0, 0), forecast(0, 6, names=["t2m", "tp"]), allow_gaps=True)
    later = forecast(1, 6, names=["t2m", "gust"])
    with refused("allow_gaps"):
        write(later)
    write(later, allow_gaps=True)
    stored = opened().isel(x=0)
    assert_array_equal(stored.tp, [[NAN, 60], [NAN, NAN]])
    assert_array_equal(stored.gust, [[NAN, NAN], [NAN, 1060]])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{"_FillValue": None}, {"dtype": "i2", "_FillValue": -1}, {"dtype": "i2", "_FillValue": -1, "add_offset": 5}],
)
@pytest.mark.parametrize("first", [0, 3], ids=["with absent chunks", "with all chunks"])
def test_an_array_that_was_made_without_gaps_can_get_some(session, forecast, zarr_format, encoding, first):
    options = {"along": ALONG, "zarr_format": zarr_format}
    to_store(forecast(0, 0, value=first), session.store, encoding={"t2m": encoding | {"chunks": (2, 2, 3)}}, **options)
    to_store(forecast(1, 6), session.store, allow_gaps=True, **options)
    assert_array_equal(xr.open_zarr(session.store, consolidated=False).t2m[..., 0], [[first, NAN], [NAN, 1060]])


def test_references_stay_references_where_only_their_fill_value_would_not_do(session, forecast, save, opened):
    paths = [save(f"{run}.nc", forecast(run, 6 * run), encoding={"t2m": {"_FillValue": None}}) for run in range(2)]
    import_files(paths[0], session.store, along=ALONG)
    import_files(paths, session.store, along=ALONG, allow_gaps=True)
    assert session.chunk_stats("t2m").virtual == 2
    assert_array_equal(opened().t2m[..., 0], [[0, NAN], [NAN, 1060]])


@pytest.mark.parametrize("dtype", ["i4", "bool"])
def test_an_array_that_cannot_mark_a_gap_is_refused_one(session, refused, forecast, dtype):
    to_store(forecast(0, 0).astype(dtype), session.store, along=ALONG, allow_gaps=True)
    with refused("Cannot leave gaps in 't2m'.*_FillValue"):
        to_store(forecast(1, 6).astype(dtype), session.store, along=ALONG, allow_gaps=True)


def test_a_field_that_is_all_missing_is_data_and_a_blanked_one_stays_blank(
    session, refused, archive, forecast, save, opened
):
    options = {"along": ALONG, "allow_gaps": True}
    save("a.nc", forecast(0, 0, value=NAN))
    save("b.nc", forecast(1, 6))
    import_files(archive.folder, session.store, **options)
    with refused("other data", txstore.AlreadyExistsError):
        to_store(forecast(0, 0), session.store, **options)

    to_store(forecast(1, 6, value=NAN), session.store, existing="replace", **options)
    zarr.open_group(session.store).create_array("extra", shape=(1,), dtype="f4", dimension_names=["other"])
    txstore.trim(session.store, "time", before="2025-01-01T12")
    import_files(archive.folder, session.store, existing="replace", **options)
    assert opened().t2m.isnull().all()


def test_files_that_collide_are_never_dropped_in_silence(session, refused, forecast, save):
    paths = [save(f"{lead}.nc", forecast(0, lead)) for lead in (0, 6)]
    with refused(
        "0.nc has other data.*6.nc.*they differ in 'step' and 'valid_time'.*would drop", txstore.AlreadyExistsError
    ):
        import_files(paths, session.store, along="time")
    for existing, loser in [("replace", paths[0]), ("skip", paths[1])]:
        report = import_files(paths, session.store, along="time", existing=existing, group=existing)
        assert report.passed_over == (str(loser),)
        assert loser.name in str(report)


def test_what_lacks_the_first_dimension_is_never_replaced(session, refused, forecast):
    def run(number):
        return forecast(number, 0).expand_dims(ALONG).assign(weight=("step", [float(number)]))

    to_store(run(0), session.store, along=ALONG)
    with refused("'weight' differs.*does not have 'time'"):
        to_store(run(1), session.store, along=ALONG, existing="replace")


def test_two_jobs_that_fill_the_same_gap_differently_conflict(repo, forecast):
    with repo.transaction("main", message="Begin") as store:
        to_store(forecast(0, 0), store, along=ALONG, allow_gaps=True)
    one, other = repo.writable_session(), repo.writable_session()
    for value, session in enumerate([one, other]):
        to_store(forecast(1, 6, value=value), session.store, along=ALONG, allow_gaps=True)
    one.commit("One")
    with pytest.raises(txstore.ConflictError, match="t2m"):
        other.commit("Other")


@pytest.mark.parametrize("inserter", [None, 0, 1])
@pytest.mark.parametrize("chunks", ["referenced", (1, 1, 3), (2, 2, 3)])
def test_two_jobs_that_each_add_one_to_a_value_do_not_lose_one(repo, forecast, save, opened, inserter, chunks):
    first = xr.concat([forecast(1, 6), forecast(2, 6)], "time", coords="different", compat="equals").expand_dims("step")
    first = first.transpose("time", "step", "x").drop_vars("valid_time")
    with repo.transaction("main", message="Begin") as store:
        if chunks == "referenced":
            import_files(save("first.nc", first), store, along=ALONG, allow_gaps=True)
        else:
            to_store(first, store, along=ALONG, allow_gaps=True, encoding={"t2m": {"chunks": chunks}})

    def job(number):
        session = repo.writable_session()
        zarr.open_array(session.store, path="t2m")[-1, 0, 0] += 1
        if number == inserter:
            to_store(forecast(0, 6).drop_vars("valid_time"), session.store, along=ALONG, allow_gaps=True)
        return session

    one, other = job(0), job(1)
    one.commit("One")
    with pytest.raises(txstore.ConflictError, match="t2m"):
        other.commit("Other")
    job(1).commit("Other, again")
    assert opened(source=repo).t2m[-1, 0, 0] == 2062


@pytest.mark.parametrize("chunks", [(1, 1, 3), (2, 2, 3)])
def test_jobs_land_that_fill_the_same_gap_alike_and_correct_different_values(repo, forecast, opened, chunks):
    with repo.transaction("main", message="Begin") as store:
        to_store(forecast(0, 0), store, along=ALONG, allow_gaps=True, encoding={"t2m": {"chunks": chunks}})
        to_store(forecast(1, 6), store, along=ALONG, allow_gaps=True)
    jobs = [repo.writable_session(), repo.writable_session()]
    for number, session in enumerate(jobs):
        to_store(forecast(0, 6), session.store, along=ALONG, allow_gaps=True)
        zarr.open_array(session.store, path="t2m")[0, 0, number] += 1
    for session in jobs:
        session.commit("Fill and correct")
    assert_array_equal(opened(source=repo).t2m[0], [[1, 1, 0], [60, 60, 60]])


def test_branches_that_add_a_run_and_a_lead_merge_with_a_gap_in_the_corner(repo, forecast, opened):
    def add(branch, *place):
        with repo.transaction(branch, message="Add") as store:
            to_store(forecast(*place), store, along=ALONG, allow_gaps=True)

    add("main", 1, 0)
    repo.create_branch("leads")
    add("main", 0, 0)
    add("leads", 1, 6)
    repo.merge_branch("leads", into="main")
    stored = opened(source=repo)
    assert_array_equal(stored.t2m[..., 0], [[0, NAN], [1000, 1060]])
    assert_array_equal(stored.valid_time, stored.time + stored.step)


@pytest.mark.parametrize("kind", ["zarr 2", "zarr 3", "shards", "kerchunk", "table"])
def test_other_importers_build_a_cube_from_scalars(session, tmp_path, forecast, opened, kind):
    for run, lead in [(1, 6), (0, 0), (1, 0)]:
        data, path = forecast(run, lead), tmp_path / f"{run}-{lead}"
        encoding = {"t2m": {"chunks": (1,), "shards": (3,)}} if kind == "shards" else None
        data.to_zarr(
            path, zarr_format=2 if kind in ("zarr 2", "kerchunk") else 3, encoding=encoding, consolidated=False
        )
        files = {str(each.relative_to(path)): each for each in path.rglob("*") if each.is_file()}
        importer, source = txstore.import_zarr, path
        if kind == "kerchunk":
            importer, source = txstore.import_kerchunk, {key: each.read_bytes() for key, each in files.items()}
        elif kind == "table":
            rows = [
                {"key": key, "path": "", "offset": 0, "size": 0, "raw": each.read_bytes()}
                for key, each in files.items()
            ]
            importer, source = txstore.import_manifest, pa.Table.from_pylist(rows)
        report = importer(source, session.store, along=ALONG, allow_gaps=True)
    stored = opened()
    assert_array_equal(stored.t2m[..., 0], [[0, NAN], [1000, 1060]])
    assert_array_equal(stored.valid_time, stored.time + stored.step)
    assert report.gaps == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"along": []}, "along must"), ({"along": ["time", "time"]}, "different"), ({"allow_gaps": True}, "needs along")],
)
def test_options_that_make_no_sense_are_refused(session, refused, forecast, options, message):
    with refused(message):
        to_store(forecast(0, 0), session.store, **options)


@pytest.mark.parametrize("existing", ["error", "skip"])
@pytest.mark.parametrize("encoding", [{"_FillValue": -9.0}, {"dtype": "i2", "_FillValue": -9}])
def test_missing_values_are_gaps_in_whatever_way_they_were_stored(session, forecast, opened, encoding, existing):
    padded = xr.concat([forecast(0, 0), forecast(0, 6, value=NAN)], "step", coords=["valid_time"], compat="equals")
    to_store(padded.expand_dims("time"), session.store, encoding={"t2m": encoding | {"chunks": (1, 1, 3)}})
    to_store(forecast(0, 6), session.store, along=ALONG, allow_gaps=True, existing=existing)
    assert_array_equal(opened().t2m[..., 0], [[0, 60]])


def test_dates_in_a_models_calendar_are_worked_out_or_refused_a_gap(repo, session, refused, forecast, opened):
    def piece(run, lead, **more):
        start = xr.date_range("2024-02-28", periods=3, calendar="noleap")[run]
        return forecast(run, lead).assign_coords(time=start, valid_time=start + datetime.timedelta(hours=lead), **more)

    with repo.transaction("main", message="Begin") as store:
        to_store(piece(0, 0), store, along=ALONG, allow_gaps=True)
    jobs = [repo.writable_session() for _ in range(2)]
    for job, place in zip(jobs, [(1, 0), (0, 24)], strict=True):
        to_store(piece(*place), job.store, along=ALONG, allow_gaps=True)
    for job in jobs:
        job.commit("Add")
    assert opened(source=repo).valid_time.dt.day.values.tolist() == [[28, 1], [1, 2]]

    issued = piece(0, 0).time.item()
    to_store(piece(0, 0, issued=issued), session.store, along=ALONG, allow_gaps=True)
    with refused("Cannot leave gaps in 'issued'.*noleap"):
        to_store(piece(1, 6, issued=issued), session.store, along=ALONG, allow_gaps=True)


@pytest.mark.parametrize("names", [["t2m"], ["gust"]])
def test_a_revert_does_not_take_with_it_what_later_filled_its_run(repo, forecast, opened, names):
    commits = []
    for data in (forecast(0, 0), forecast(1, 0), forecast(1, 6, names=names)):
        session = repo.writable_session()
        to_store(data, session.store, along=ALONG, allow_gaps=True)
        commits.append(session.commit("Add"))
    with pytest.raises(txstore.ConflictError, match=f"{names[0]}.*removed the step"):
        repo.revert(commits[1], branch="main")
    repo.revert(commits[2], branch="main")
    assert_array_equal(opened(source=repo).t2m[..., 0], [[0], [1000]])


def test_an_export_has_the_gaps_and_not_their_mark(session, tmp_path, forecast):
    for place in [(0, 0), (1, 6)]:
        to_store(forecast(*place), session.store, along=ALONG, allow_gaps=True, encoding={"t2m": PACKED})
    session.commit("Add")
    txstore.export_zarr(session.store, tmp_path / "out.zarr")
    assert "t2m/.gaps" in session.list_keys() and not list(tmp_path.glob("out.zarr/*/.gaps"))
    assert_array_equal(xr.open_zarr(tmp_path / "out.zarr", consolidated=False).t2m[..., 0], [[0, NAN], [NAN, 1060]])


@pytest.mark.parametrize("way", ["files", "values"])
def test_jobs_land_though_the_first_run_and_lead_were_whole_days(repo, forecast, save, opened, way):
    def job(*place):
        session, data = repo.writable_session(), forecast(*place)
        write, source = (import_files, save(f"{place}.nc", data)) if way == "files" else (to_store, data)
        write(source, session.store, along=ALONG, allow_gaps=True)
        return session

    job(0, 0).commit("Begin")
    for session in [job(1, 6), job(1, 12)]:
        session.commit("Add")
    assert_array_equal(opened(source=repo).t2m[..., 0], [[0, NAN, NAN], [NAN, 1060, 1120]])
