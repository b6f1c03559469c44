"""The ways in which models, and the paths of their files, say where data belongs."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import txstore
from txstore import import_files, to_store

HOURS = pd.date_range("2025-01-01", periods=6, freq="h")


@pytest.fixture(params=["files", "values"])
def join(request, session, save, opened):
    """Writes some datasets, last first, and returns what is then stored."""

    def write(pieces, along):
        for number, data in reversed(list(enumerate(pieces))):
            if request.param == "files":
                import_files(save(f"{number}.nc", data), session.store, along=along)
            else:
                to_store(data, session.store, along=along, allow_gaps=not isinstance(along, str))
        return opened()

    return write


def test_times_in_an_auxiliary_coordinate_label_their_dimension(join):
    whole = xr.Dataset({"T2": (("Time", "x"), np.arange(12.0).reshape(6, 2))}, {"XTIME": ("Time", HOURS)})
    xr.testing.assert_equal(
        join([whole.isel(Time=slice(3)), whole.isel(Time=slice(3, 6))], "XTIME"), whole.swap_dims(Time="XTIME")
    )


def test_a_dimension_without_labels_is_refused_with_the_coordinate_that_has_them(session, refused, save):
    path = save("a.nc", xr.Dataset({"T2": ("Time", np.arange(6.0))}, {"XTIME": ("Time", HOURS)}))
    with refused("along='XTIME'"):
        import_files(path, session.store, along="Time")


def test_a_time_that_the_data_lacks_and_a_reference_time_that_changes(join):
    pieces = [
        xr.Dataset({"flow": ("reach", [hour, 9.0])}, {"time": [HOURS[hour + 1]], "reference_time": [HOURS[hour]]})
        for hour in range(3)
    ]
    stored = join(pieces, "time")
    assert_array_equal(stored.flow[:, 0], [0, 1, 2])
    assert stored.coords["reference_time"].dims == ("time",)
    assert_array_equal(stored.reference_time, HOURS[:3])


@pytest.mark.parametrize("is_scalar", [True, False])
def test_runs_with_a_valid_time_for_each_step(join, forecast, is_scalar):
    runs = [
        xr.concat([forecast(run, lead) for lead in (0, 6)], "step", coords=["valid_time"], compat="equals")
        for run in range(3)
    ]
    stored = join([run if is_scalar else run.expand_dims("time") for run in runs], "time")
    assert stored.t2m.dims == ("time", "step", "x")
    assert_array_equal(stored.valid_time, stored.time + stored.step)


def test_a_valid_time_follows_the_run_and_the_lead_and_not_the_member(session, forecast, save, opened):
    places = [(run, lead, member) for run in range(2) for lead in (0, 6) for member in range(3)]
    paths = [save(f"{place}.nc", forecast(*place)) for place in places]
    import_files(paths[::-1], session.store, along=["number", "time", "step"], copy="never")
    stored = opened()
    assert (stored.t2m.dims, stored.valid_time.dims) == (("number", "time", "step", "x"), ("time", "step"))
    assert_array_equal(
        stored.t2m.transpose("time", "step", ...)[..., 0].values.ravel(), [1000 * r + 10 * s + m for r, s, m in places]
    )


def test_files_may_have_a_dimension_where_others_have_a_scalar(session, forecast, save, opened):
    both = xr.concat([forecast(0, 0), forecast(1, 0)], "time", coords=["valid_time"], compat="equals")
    paths = [save("a.nc", forecast(0, 6)), save("b.nc", forecast(1, 6)), save("c.nc", both)]
    import_files(paths, session.store, along=["time", "step"], copy="never")
    assert_array_equal(opened().t2m[..., 0], [[0, 60], [1000, 1060]])


# Labels from paths


def field(value):
    return xr.Dataset({"data": ("x", [float(value)])})


def test_a_pattern_gives_times_numbers_text_and_the_name_of_the_variable(session, archive, save, opened):
    for day, model, member, name in np.ndindex(2, 2, 2, 2):
        path = f"2025/01/0{day + 1}/{'ab'[model] * (model + 1)}/any-{member + 9}/{'uv'[name]}_06z.nc"
        save(path, field(f"{day}{model}{member}{name}"))
    pattern = "{time:%Y/%m/%d}/{model}/*{member:d}/{variable}_{time:%H}z.nc"
    import_files(archive.folder, session.store, along=["time", "model", "member"], label_pattern=pattern, copy="never")
    stored = opened()
    assert_array_equal(stored.time, pd.to_datetime(["2025-01-01T06", "2025-01-02T06"]))
    assert (stored.model.values.tolist(), stored.member.values.tolist()) == (["a", "bb"], [9, 10])
    assert stored.v.sel(time="2025-01-02T06", model="a", member=10).item() == 1011
    assert list(stored.data_vars) == ["u", "v"]


def test_a_pattern_gives_a_duration_and_chooses_variables_without_a_scan(session, archive, save, opened):
    for name in ("u_f006", "u_f120", "v_f006"):
        save(f"{name}.nc", field(1))
    report = import_files(
        archive.folder, session.store, along="step", label_pattern="{variable}_f{step:hours}.nc", variables="u"
    )
    assert (report.files_scanned, len(report.passed_over)) == (2, 1)
    assert_array_equal(opened().step, pd.to_timedelta([6, 120], unit="h"))


def test_a_path_may_repeat_the_label_of_its_file_but_not_contradict_it(session, refused, forecast, save):
    options = {"along": "time", "label_pattern": "{time:%Y%m%d%H}.nc"}
    import_files(save("run2025010112.nc", forecast(1, 0)), session.store, **options)
    with refused("coordinate 'time' of its own"):
        import_files(save("run2025010200.nc", forecast(3, 0)), session.store, **options)


def test_labels_for_several_dimensions_are_a_dictionary(session, save, opened):
    paths = [save(f"{member}.nc", field(member)) for member in range(2)]
    labels = [{"time": datetime.date(2025, 1, 1), "member": member} for member in (5, 3)]
    import_files(paths, session.store, along=["time", "member"], labels=labels)
    assert opened().data.sel(member=3).item() == 1


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{time:%Y%m%d}.tif", "20250230.nc.*does not fit the pattern"),
        ("{time:%Y%m%d}.nc", "20250230.nc.*does not fit.*day"),
        ("{time:%Y%m}.nc", "another form"),
        ("{time:%Y%U}30.nc", "no day"),
        ("{time:%m%d}.nc", "no year"),
        ("{time:%Y%m%d.nc", "Cannot use the pattern"),
        ("{time:?}.nc", "Cannot use the pattern"),
        ("{date:%Y%m%d}.nc", "no field for any of"),
        ("{time:%Y}{variable}.nc", "could be any of 2"),
    ],
)
def test_a_pattern_that_will_not_do_is_refused(session, refused, save, pattern, message):
    path = save("20250230.nc", field(1).assign(more=("x", [2.0])))
    with refused(message):
        import_files(path, session.store, along="time", label_pattern=pattern)


def test_valid_times_that_may_not_be_read_stay_references(tmp_path, forecast):
    run = xr.concat([forecast(0, lead) for lead in (0, 6)], "step", coords=["valid_time"], compat="equals")
    run.expand_dims("time").assign_coords(valid_time=run.valid_time.expand_dims("time")).to_zarr(
        tmp_path / "run", zarr_format=2, consolidated=False
    )
    files = {str(each.relative_to(tmp_path / "run")): each for each in (tmp_path / "run").rglob("*") if each.is_file()}
    references = {key: [str(each)] if key == "valid_time/0.0" else each.read_bytes() for key, each in files.items()}
    session = txstore.Repository.create(tmp_path / "closed").writable_session()
    txstore.import_kerchunk(references, session.store, along="time")
    assert session.chunk_stats("valid_time").virtual == 1


@pytest.mark.parametrize("is_scalar", [True, False])
def test_text_labels_that_netcdf3_spells_out(session, forecast, save, opened, is_scalar):
    pieces = [forecast(0, 0, value=at).assign_coords(number=name) for at, name in enumerate(["ctl", "r10i1p1"])]
    pieces = pieces if is_scalar else [each.expand_dims("number") for each in pieces]
    paths = [save(f"{at}.nc", each, format="NETCDF3_CLASSIC") for at, each in enumerate(pieces)]
    import_files(paths, session.store, along=["time", "number"])
    assert opened().t2m.sel(number="r10i1p1").values.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(("dimension", "name"), [("Time", "XTIME"), ("time", "time")])
def test_a_lone_time_becomes_the_valid_time_of_its_run_and_lead(session, archive, save, opened, dimension, name):
    for run, lead in [(0, 0), (0, 1), (2, 1)]:
        data = xr.Dataset({"T2": ((dimension, "x"), [[10.0 * run + lead]])}, {name: (dimension, [HOURS[run + lead]])})
        save(f"202501010{run}/{lead}.nc", data)
    options = {"along": ["run", "lead"], "label_pattern": "{run:%Y%m%d%H}/{lead:hours}.nc", "allow_gaps": True}
    import_files(archive.folder, session.store, copy="never", **options)
    stored = opened()
    assert_array_equal(stored.T2[..., 0], [[0, 1], [np.nan, 21]])
    assert_array_equal(stored.coords[name], stored.run + stored.lead)


def test_a_scalar_that_differs_with_one_label_gains_its_dimension(session, forecast, save, opened):
    for run in range(2):
        pieces = [
            forecast(run, 0, member).assign_coords(kind=kind, height=2) for member, kind in enumerate(["cf", "pf"])
        ]
        import_files(
            [save(f"{run}-{at}.nc", each) for at, each in enumerate(pieces)], session.store, along=["time", "number"]
        )
    stored = opened()
    assert (stored.kind.dims, stored.kind.values.tolist(), stored.height.dims) == (("number",), ["cf", "pf"], ())


def test_labels_may_outgrow_their_type_while_gaps_are_allowed(session, forecast, save, opened):
    for member in (np.int8(1), np.int16(300)):
        path = save(f"{member}.nc", forecast(0, 0, value=member).assign_coords(number=member))
        import_files(path, session.store, along=["time", "number"], allow_gaps=True)
    assert_array_equal(opened().t2m[0, :, 0], [1, 300])
