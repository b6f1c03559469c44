"""Forecasts that come as many GRIB files, some of them with an index."""

import itertools
import os

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from tests.support.grib import GRID, as_one_message, decoded
from txstore import import_files

CUBE = ["reference_time", "step", "number"]
PRESSURE = {"typeOfLevel": "isobaricInhPa"}
RAIN = {"productDefinitionTemplateNumber": 11, "shortName": "tp", "stepType": "accum"}


@pytest.mark.parametrize("along", [CUBE, "reference_time"])
def test_runs_leads_and_members_in_files_of_their_own(session, archive, message, write, opened, along):
    expected = np.full((2, 2, 2, 12), np.nan)
    for run, lead, member in list(np.ndindex(2, 2, 2))[:-1]:
        keys = {"dataTime": 600 * run, "number": member}
        fields = [message(productDefinitionTemplateNumber=1, step=6 * lead, **keys)]
        fields += [message(**RAIN, stepRange="0-6", **keys)] if lead else []
        write(f"{run}-{lead}-{member}.grib2", *fields)
        expected[run, lead, member] = decoded(fields[0])
    assert import_files(archive.folder, session.store, along=along, allow_gaps=True, copy="never").gaps == 2
    stored, rain = opened(), opened("surface/accum")
    assert_array_equal(stored.t.values.reshape(expected.shape), expected)
    assert_array_equal(stored.time, stored.reference_time + stored.step)
    assert rain.tp.shape[:3] == (2, 1, 2)
    assert import_files(archive.folder, session.store, along=along, allow_gaps=True).files_scanned == 0


def test_a_mean_that_has_no_member_joins_its_ensemble(session, message, write, variables):
    import_files(write("a.grib2", message(productDefinitionTemplateNumber=1, number=1)), session.store, along=CUBE)
    import_files(
        write("b.grib2", message(productDefinitionTemplateNumber=2, derivedForecast=0)), session.store, along=CUBE
    )
    assert variables() == ["surface/instant/t", "surface/instant_mean/t"]


def test_levels_in_files_of_their_own_are_one_variable_and_a_late_one_joins_it(
    session, refused, message, write, opened
):
    fields = {(step, level): message(**PRESSURE, level=level, step=step) for step in (0, 6) for level in (500, 850)}
    paths = [write(f"{step}-{level}.grib2", each) for (step, level), each in fields.items()]
    with refused("isobaricInhPa 850.*allow_gaps"):
        import_files(paths[:3], session.store, along="time")
    import_files(paths[:3], session.store, along="time", allow_gaps=True)
    import_files(paths[3], session.store, along="time")
    assert_array_equal(opened("isobaricInhPa/instant").t.values.reshape(4, -1), list(map(decoded, fields.values())))


def test_a_field_that_one_file_lacks_may_come_in_another_and_outlasts_a_correction(session, message, write, opened):
    def most():
        places = [("t", 500), ("t", 850), ("u", 500), ("u", 700)]
        return write("a.grib2", *(message(**PRESSURE, shortName=name, level=level) for name, level in places))

    import_files(most(), session.store, along="time")
    late = message(**PRESSURE, shortName="u", level=850)
    import_files(write("b.grib2", late), session.store, along="time")
    os.utime(most(), (1, 1))
    import_files(most(), session.store, along="time", existing="replace")
    assert_array_equal(opened("isobaricInhPa/instant").u.sel(isobaricInhPa=850).values.ravel(), decoded(late))


def test_two_runs_for_one_time_are_refused_with_what_tells_them_apart(session, refused, message, write):
    paths = [write("a.grib2", message(step=6)), write("b.grib2", message(dataTime=600))]
    with refused("they differ in 'reference_time' and 'step'"):
        import_files(paths, session.store, along="time")


def test_two_jobs_that_bring_different_leads_both_land(repo, archive, message, write):
    def job(name, **keys):
        session = repo.writable_session()
        import_files(write(name, message(**keys)), session.store, along=CUBE[:2], allow_gaps=True)
        return session

    job("first.grib2").commit("Begin")
    for session in [job(f"{step}.grib2", dataTime=600, step=step) for step in (6, 12)]:
        session.commit("Add")
    assert repo.readonly_session().chunk_stats("surface/instant/t").virtual == 3
    assert import_files(archive.folder, repo.writable_session().store, along=CUBE[:2]).files_scanned == 0


def test_a_variable_has_one_name_whatever_else_is_in_its_file(session, message, write, variables):
    def gas(kind, step):
        return message(
            productDefinitionTemplateNumber=40,
            parameterCategory=20,
            parameterNumber=59,
            constituentType=kind,
            step=step,
        )

    import_files([write(f"{kind}.grib2", gas(kind, 0)) for kind in (0, 5)], session.store, along="time")
    names = variables()
    import_files(write("later.grib2", gas(0, 6)), session.store, along="time", allow_gaps=True)
    assert variables() == names and len(names) == 2


def test_a_named_variable_may_be_yet_to_come(session, refused, message, write):
    path, options = write("a.grib2", message()), {"along": "time", "allow_gaps": True}
    with refused("No file has a variable or group 'tp'"):
        import_files(path, session.store, variables="tp", **options)
    assert "'tp' yet" in str(import_files(path, session.store, variables=["t", "tp"], **options))


def test_a_first_period_that_came_alone_joins_its_row_later(session, archive, message, write, opened):
    fields = [message(**RAIN, number=0, stepRange=period) for period in ("0-6", "6-12")]
    for at, each in enumerate(fields):
        write(f"{at}.grib2", each)
        import_files(archive.folder, session.store, along=CUBE)
    assert [import_files(archive.folder, session.store, along=CUBE).files_scanned for _ in range(2)] == [1, 0]
    assert_array_equal(opened("surface/accum6h").tp.values.reshape(2, -1), list(map(decoded, fields)))


# Indexes

NAMES = {"t": "TMP", "u": "UGRD", "v": "VGRD", "q": "SPFH", "r": "RH", "w": "VVEL"}
LARGE = GRID | {"Ni": 200, "Nj": 100, "latitudeOfLastGridPointInDegrees": -49, "longitudeOfLastGridPointInDegrees": 199}


def index_of(fields, step=0):
    offsets = itertools.accumulate(map(len, fields.values()), initial=0)
    lines = (
        f"{at}:{offset}:d=2024010100:{NAMES[name]}:500 mb:{step} hour fcst:\n"
        for at, (name, offset) in enumerate(zip(fields, offsets, strict=False), 1)
    )
    return "".join(lines).encode()


@pytest.mark.parametrize("packing", ["grid_simple", "grid_ccsds", "grid_complex_spatial_differencing"])
def test_an_index_spares_all_but_the_headers_of_what_is_wanted(session, message, proxied_s3, s3_proxy, packing):
    size, wanted = 0, []
    for step in range(3):
        fields = {
            name: message(packing=packing, **LARGE, **PRESSURE, level=500, shortName=name, step=step) for name in NAMES
        }
        proxied_s3.objects().put(f"run/model.f00{step}", b"".join(fields.values()))
        proxied_s3.objects().put(f"run/model.f00{step}.idx", index_of(fields, step))
        size, wanted = size + sum(map(len, fields.values())), [*wanted, decoded(fields["v"])]
    with s3_proxy.recording() as traffic:
        report = import_files(
            f"{proxied_s3.url}/run/*", session.store, along="time", variables="v", storage_options=proxied_s3.options
        )
    assert traffic.received < size / 20
    # Of the later files, only the wanted message and the last are looked at. Each takes two reads, for its bitmap.
    assert sum(request.method == "GET" and request.path.endswith("f002") for request in traffic.requests) <= 2 * 2
    assert report.passed_over == ()
    session.commit("Import")
    allowed = {f"{proxied_s3.url}/": proxied_s3.options}
    stored = xr.load_dataset(
        session.repository.url, engine="txstore", group="isobaricInhPa_500/instant", allow_virtual=allowed
    )
    assert_array_equal(stored.v.values.reshape(3, -1), wanted)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda index: index,
        lambda index: index.replace(b"\n", b"\r\n"),
        lambda index: b"".join(index.splitlines(keepends=True)[:2]),
        lambda index: index.replace(b"\n2:", b"\n2:1"),
        lambda index: index.replace(b"TMP", b"WIND"),
        lambda index: index.replace(b"d=2024", b"d=2023"),
        lambda index: index[:-20] + b"\xff\n<html>",
        lambda index: b"",
    ],
)
def test_an_index_changes_no_result_whatever_it_says(session, archive, message, write, opened, spoil):
    fields = {name: message(**PRESSURE, level=500, shortName=name) for name in NAMES}
    write("a.grib2", *fields.values())
    write("a.grib2.idx", spoil(index_of(fields)))
    assert import_files(archive.folder, session.store, along="time").passed_over == ()
    for name, each in fields.items():
        assert_array_equal(opened("isobaricInhPa_500/instant")[name].values.ravel(), decoded(each))


def test_an_index_hides_neither_a_cut_file_nor_the_fields_of_a_message(
    session, refused, archive, message, write, variables
):
    fields = {
        "t": as_one_message(
            archive.folder / "a.grib2", *(message(**PRESSURE, level=500, shortName=name) for name in "tu")
        )
    }
    write("a.grib2.idx", index_of(fields))
    with refused("truncated"):
        import_files(write("a.grib2", fields["t"][:-9]), session.store)
    import_files(write("a.grib2", fields["t"]), session.store)
    assert variables() == ["isobaricInhPa_500/instant/t", "isobaricInhPa_500/instant/u"]


def test_an_index_tells_periods_of_different_lengths_apart(session, archive, message, write, variables):
    keys = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 2, "typeOfFirstFixedSurface": 103}
    keys |= {"scaleFactorOfFirstFixedSurface": 0, "scaledValueOfFirstFixedSurface": 2}
    for end in (9, 12):
        first = message(**keys, stepRange=f"6-{end}")
        write(f"{end:02}.grib2", first, message(step=end))
        lines = f"1:0:d=2024010100:TMAX:2 m above ground:6-{end} hour max fcst:\n"
        lines += f"2:{len(first)}:d=2024010100:TMP:surface:{end} hour fcst:\n"
        write(f"{end:02}.grib2.idx", lines.encode())
    import_files(archive.folder, session.store, along="time", variables="mx2t6")
    assert variables() == ["heightAboveGround_2/max6h/mx2t6"]
