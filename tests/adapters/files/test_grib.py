import sys

import numpy as np
import pytest
import xarray as xr

import txstore
from txstore import import_files

GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 50,
    "latitudeOfLastGridPointInDegrees": 48,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 3,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}
MIDNIGHT = np.datetime64("2024-01-01T00", "h")
MISSING = 9999


@pytest.fixture
def eccodes():
    pytest.importorskip("gribberish.zarr")
    return pytest.importorskip("eccodes")


@pytest.fixture
def message(eccodes):
    """`message(**keys)` makes one with random values, of which the second is missing."""
    random = np.random.default_rng(0)

    def make(sample="regular_ll_sfc_grib2", packing="grid_simple", bitmap=1, **keys):
        handle = eccodes.codes_grib_new_from_samples(sample)
        for key, value in (
            (GRID if "regular_ll" in sample else {}) | {"dataDate": 20240101, "dataTime": 0} | keys
        ).items():
            eccodes.codes_set(handle, key, value)
        values = 270 + 30 * random.random(eccodes.codes_get(handle, "Ni") * eccodes.codes_get(handle, "Nj"))
        values[1] = MISSING
        eccodes.codes_set(handle, "packingType", packing)
        eccodes.codes_set(handle, "bitsPerValue", 16)
        eccodes.codes_set(handle, "bitmapPresent", bitmap)
        eccodes.codes_set_values(handle, values)
        return eccodes.codes_get_message(handle)

    return make


@pytest.fixture
def decoded(eccodes):
    def decode(message, key="values"):
        handle = eccodes.codes_new_from_message(message)
        values = eccodes.codes_get_array(handle, key).reshape(eccodes.codes_get(handle, "Nj"), -1)
        return np.where(values == MISSING, np.nan, values)

    return decode


@pytest.fixture
def write(archive):
    def save(name, *messages):
        archive.folder.mkdir(exist_ok=True)
        (archive.folder / name).write_bytes(b"".join(messages))
        return archive.folder / name

    return save


def opened(session, group="sfc/instant"):
    return xr.open_zarr(session.store, group=group, consolidated=False, chunks=None)


@pytest.mark.parametrize(
    "options",
    [
        *({"packing": f"grid_{name}"} for name in ("simple", "ccsds", "jpeg", "complex")),
        {"packing": "grid_complex_spatial_differencing"},
        {"packing": "grid_complex_spatial_differencing", "bitmap": 0},
        {"packing": "grid_complex", "bitmap": 0},
    ],
    ids=str,
)
def test_values_are_those_of_eccodes(session, message, decoded, write, options):
    one = message(**options)
    report = import_files(write("a.grib2", one), session.store)
    assert "need the package gribberish" in " ".join(report.notes)
    data = opened(session).tmp
    assert (data.dims, data.units) == (("time", "latitude", "longitude"), "K")
    assert np.isnan(data[0, 0, 1])
    np.testing.assert_array_equal(data[0], decoded(one))
    assert (data.latitude.values.tolist(), data.longitude.values.tolist()) == ([50, 49, 48], [0, 1, 2, 3])


def test_a_forecast_joins_along_time(session, message, decoded, write):
    heat = [message(shortName="2t", step=step) for step in (0, 6, 12)]
    wind = [message(shortName="10u", step=step) for step in (0, 6, 12)]
    aloft = [[message("regular_ll_pl_grib2", level=level, step=step) for level in (500, 850)] for step in (0, 6, 12)]
    paths = [
        write("b.grib2", heat[0], wind[0], b"\0" * 21, *aloft[0]),
        write("a.grib2", *aloft[2][::-1], *aloft[1], *heat[:0:-1], *wind[1:]),
    ]
    import_files(paths, session.store, along="time")
    near, above = opened(session, "hag/instant"), opened(session, "isobar/instant")
    np.testing.assert_array_equal(near.time, MIDNIGHT + np.array([0, 6, 12]))
    np.testing.assert_array_equal(near.reference_time, [MIDNIGHT] * 3)
    np.testing.assert_array_equal([near.tmp, near.ugrd], [[*map(decoded, heat)], [*map(decoded, wind)]])
    assert (near.tmp_hag, near.ugrd_hag, above.isobar.values.tolist()) == (2, 10, [50000, 85000])
    np.testing.assert_array_equal(above.tmp, [[*map(decoded, step)] for step in aloft])


def test_an_accumulation_is_labelled_with_its_end_and_local_codes_get_no_foreign_name(session, message, decoded, write):
    rain = [message(shortName="tp", stepRange=steps) for steps in ("0-6", "6-12")]
    unknown = message(parameterNumber=190)
    import_files(write("a.grib2", *rain, unknown), session.store, along="time")
    data = opened(session, "sfc/acc6h").var0_1_193
    np.testing.assert_array_equal(data.time, MIDNIGHT + np.array([6, 12]))
    np.testing.assert_array_equal(data, [*map(decoded, rain)])
    np.testing.assert_array_equal(opened(session).var0_0_190[0], decoded(unknown))


def test_members_are_a_dimension_and_absent_messages_are_nan(session, message, decoded, write):
    one, two, late = (
        message(productDefinitionTemplateNumber=1, number=number, step=step)
        for number, step in [(1, 0), (2, 0), (2, 6)]
    )
    import_files(write("a.grib2", late, two, one, one), session.store)
    data = opened(session).tmp
    assert data.number.values.tolist() == [1, 2]
    np.testing.assert_array_equal(data, [[decoded(one), decoded(two)], [np.full((3, 4), np.nan), decoded(late)]])


def test_layers_from_one_level_are_told_apart(session, message, decoded, write):
    low, deep = (message(typeOfLevel="heightAboveGroundLayer", topLevel=0, bottomLevel=end) for end in (1000, 6000))
    import_files(write("a.grib2", low, deep), session.store)
    data = opened(session, "hag/instant")
    np.testing.assert_array_equal([data.tmp_to_1000[0], data.tmp_to_6000[0]], [decoded(low), decoded(deep)])


def test_a_projected_grid_has_latitudes_and_longitudes(session, message, decoded, write):
    steps = [message("polar_stereographic_sfc_grib2", step=step) for step in (0, 6)]
    import_files([write(f"{n}.grib2", step) for n, step in enumerate(steps)], session.store, along="time")
    data = opened(session).tmp
    np.testing.assert_array_equal(data, [*map(decoded, steps)])
    np.testing.assert_allclose(data.latitude, decoded(steps[0], "latitudes"))
    np.testing.assert_allclose(data.longitude % 360, decoded(steps[0], "longitudes") % 360)


def test_a_copy_needs_no_grib_codec(session, message, decoded, write):
    one = message()
    path = write("a.grib2", one)
    import_files(path, session.store, along="time", copy="all")
    path.unlink()
    assert b'"gribberish"' not in session.store.get_sync("sfc/instant/tmp/zarr.json").to_bytes()
    np.testing.assert_array_equal(opened(session).tmp[0], decoded(one))


def test_values_cannot_be_written_among_messages(session, refused, message, write):
    import_files(write("a.grib2", message()), session.store, along="time")
    changed = opened(session).load().map(lambda data: data + 1, keep_attrs=True)
    with refused("codec gribberish cannot encode"):
        txstore.to_store(changed, session.store, group="sfc/instant", along="time", existing="replace")


def test_another_level_is_refused(session, refused, message, write):
    levels = enumerate([500, 500, 850])
    paths = [write(f"{n}.grib2", message("regular_ll_pl_grib2", level=level, step=n)) for n, level in levels]
    with refused("2.grib2: 'isobar/instant/tmp_isobar' differs"):
        import_files(paths, session.store, along="time")


def test_unreadable_messages_are_left_out_with_a_note(session, message, decoded, write):
    one = message()
    report = import_files(write("a.grib2", message("rotated_ll_sfc_grib2"), one), session.store)
    assert "cannot read parameter 0.0.0 with grid template 1" in " ".join(report.notes)
    np.testing.assert_array_equal(opened(session).tmp, [decoded(one)])


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([{"sample": "regular_ll_sfc_grib1"}], "GRIB1.*edition=2"),
        ([{"sample": "regular_gg_sfc_grib2"}], "grid template 40.*Convert"),
        ([{"packing": "grid_ieee"}], "packing template 4.*Repack"),
        ([{"jPointsAreConsecutive": 1}], "by column"),
        ([{"alternativeRowScanning": 1}], "alternate directions"),
        ([{}, {}], "two messages"),
        ([{"step": 6}, {"dataTime": 600}], "several runs"),
        ([{}, {"step": 6, "latitudeOfFirstGridPointInDegrees": 46, "jScansPositively": 1}], "several grids"),
    ],
)
def test_what_would_be_misread_is_refused(session, refused, message, write, messages, reason):
    with refused(f"a.grib2: .*{reason}"):
        import_files(write("a.grib2", *(message(**keys) for keys in messages)), session.store)


def test_several_fields_in_a_message_are_refused(session, refused, eccodes, message, write):
    path, multiple = write("a.grib2"), eccodes.codes_grib_multi_new()
    for name in ("10u", "10v"):
        eccodes.codes_grib_multi_append(eccodes.codes_new_from_message(message(shortName=name)), 4, multiple)
    with path.open("wb") as file:
        eccodes.codes_grib_multi_write(multiple, file)
    eccodes.codes_grib_multi_support_off()
    with refused("a.grib2: it has several fields"):
        import_files(path, session.store)


@pytest.mark.parametrize("kept", [2, 10, 100, -1])
@pytest.mark.parametrize("is_followed", [False, True])
def test_a_truncated_message_is_named(session, refused, message, write, kept, is_followed):
    path = write("a.grib2", message(), message(step=6)[:kept], message(step=12) if is_followed else b"")
    with refused("a.grib2: it is truncated"):
        import_files(path, session.store, along="time")


def test_a_missing_parser_is_named(session, refused, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "gribberish", None)
    monkeypatch.delitem(sys.modules, "txstore._formats.files.grib.parser", raising=False)
    with refused("needs gribberish, on Python 3.12 or later.*pip install"):
        import_files(write("a.grib2", b"GRIB\0\0\0\x02"), session.store)
