"""Each field's values and places are those of ecCodes."""

import json
import subprocess
import sys

import eccodes
import numpy as np
import pyproj
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import txstore
from tests.support.grib import MISSING, as_one_message, decoded
from txstore import import_files

LAMBERT = {"gridDefinitionTemplateNumber": 30, "shapeOfTheEarth": 6, "Ni": 4, "Nj": 3, "jScansPositively": 1}
LAMBERT |= {"latitudeOfFirstGridPointInDegrees": 20, "longitudeOfFirstGridPointInDegrees": 238, "LoVInDegrees": 265}
LAMBERT |= {"LaDInDegrees": 25, "Latin1InDegrees": 25, "Latin2InDegrees": 25, "DxInMetres": 3000, "DyInMetres": 2000}


@pytest.mark.parametrize("bitmap", [0, 1])
@pytest.mark.parametrize(
    ("edition", "packing"),
    [
        *((2, name) for name in ("simple", "ccsds", "jpeg", "png", "ieee", "complex", "complex_spatial_differencing")),
        *((1, name) for name in ("simple", "second_order")),
    ],
)
@pytest.mark.slow(keep_one_in=3)
def test_every_packing(session, message, write, opened, edition, packing, bitmap):
    values = np.repeat(np.linspace(270.0, 300, 8), 200)  # ecCodes cannot write a PNG that is longer than its values
    values[1] = MISSING if bitmap else 1
    keys = {"values": values, "Ni": 40, "Nj": 40, "paramId": 130, "level": 500}
    one = message(f"regular_ll_pl_grib{edition}", f"grid_{packing}", bitmap, **keys)
    report = import_files(write("a.grib", one), session.store)
    data = opened("isobaricInhPa_500/instant").t
    assert (data.dims, data.units, data.GRIB_paramId) == (("time", "latitude", "longitude"), "K", 130)
    assert (bool(np.isnan(data[0, 0, 1])), report.bytes_copied) == (bool(bitmap), 0)
    assert_array_equal(data.values.ravel(), decoded(one))
    assert_array_equal(zarr.open_array(session.store, path="isobaricInhPa_500/instant/t")[...], data)


@pytest.mark.parametrize(
    ("sample", "keys", "dimensions"),
    [
        ("regular_gg_sfc_grib2", {}, "latitude longitude"),
        ("rotated_ll_sfc_grib1", {"latitudeOfSouthernPoleInDegrees": -40}, "y x"),
        ("polar_stereographic_sfc_grib2", {"jScansPositively": 1}, "y x"),
        ("GRIB2", LAMBERT, "y x"),
        ("reduced_gg_sfc_grib1", {}, "values"),
        ("reduced_gg_sfc_grib2", {}, "values"),
    ],
)
def test_every_kind_of_grid(session, message, write, opened, sample, keys, dimensions):
    steps = [message(sample, **keys, step=step) for step in (0, 6, 12)]
    paths = [write(f"{at}.grib", step) for at, step in enumerate(steps)]
    import_files(paths[:2], session.store, along="time")
    import_files(paths[2], session.store, along="time")
    [data] = opened().data_vars.values()
    assert data.dims == ("time", *dimensions.split())
    assert_array_equal(data.values.reshape(3, -1), [*map(decoded, steps)])
    for name in ("latitude", "longitude"):
        assert_allclose(data[name].broadcast_like(data[0]).values.ravel(), decoded(steps[0], f"{name}s"))


def test_a_projected_grid_has_metres_that_its_crs_takes_to_its_degrees(session, message, write, opened):
    import_files(write("a.grib", message("GRIB2", **LAMBERT)), session.store)
    data = opened()
    assert_allclose([np.diff(data.x).mean(), np.diff(data.y).mean()], [3000, 2000])
    longitude, latitude = pyproj.Proj(data.spatial_ref.crs_wkt)(*np.meshgrid(data.x, data.y), inverse=True)
    assert_allclose([longitude % 360, latitude], [data.longitude, data.latitude], atol=1e-6)
    assert data.spatial_ref.earth_radius == 6371229


def test_a_projected_grid_that_eccodes_turns_round_gets_no_degrees(session, message, write, opened):
    one = message("GRIB2", **LAMBERT | {"jScansPositively": 0})
    assert "runs south or west" in str(import_files(write("a.grib", one), session.store))
    assert not {"latitude", "y"} & set(opened().coords)
    assert_array_equal(opened().t.values.ravel(), decoded(one))


def test_winds_along_a_grid_are_told_from_winds_to_the_north(session, refused, message, write, opened):
    paths = [write(f"{flag}.grib", message("GRIB2", **LAMBERT, uvRelativeToGrid=flag, step=flag)) for flag in (0, 1)]
    for flag, path in enumerate(paths):
        import_files(path, session.store, group=str(flag))
        assert opened(f"{flag}/surface/instant").t.GRIB_uvRelativeToGrid == flag
    with refused("GRIB_uvRelativeToGrid"):
        import_files(paths, session.store, along="time", group="both")


def test_groups_share_the_chunks_of_their_degrees(session, message, write, opened):
    fields = [message("reduced_gg_pl_32_grib2", level=level, paramId=code) for level, code in ((500, 130), (850, 131))]
    import_files(write("a.grib", *fields), session.store)
    one, other = (f"isobaricInhPa_{level}/instant" for level in (500, 850))
    assert_array_equal(opened(one).latitude, opened(other).latitude)
    session.commit("Import")
    first, second = (session.references(f"{group}/longitude").read_all().drop_columns("key") for group in (one, other))
    assert first == second


def test_an_unstructured_grid_has_no_degrees_and_joins_only_itself(session, refused, message, write, opened):
    def field(step, grid):
        keys = {"gridDefinitionTemplateNumber": 101, "numberOfDataPoints": 20, "numberOfGridUsed": grid}
        return message("GRIB2", **keys, step=step)

    first = field(0, 26)
    assert "no latitude and longitude" in str(import_files(write("a.grib", first), session.store, along="time"))
    assert_array_equal(opened().t, [decoded(first)])
    with refused("another grid"):
        import_files(write("b.grib", field(6, 27)), session.store, along="time")


@pytest.mark.parametrize("mode", range(0, 256, 16))
@pytest.mark.slow(keep_one_in=3)
def test_every_scanning_order_puts_values_at_their_places(session, message, write, opened, mode):
    is_westward, is_northward, is_by_column, is_alternating = (bool(mode & bit) for bit in (128, 64, 32, 16))
    latitudes, longitudes = np.array([50, 49, 48])[:: 1 - 2 * is_northward], np.arange(-1, 3)[:: 1 - 2 * is_westward]
    lines = np.add.outer(100.0 * latitudes, longitudes)
    lines = lines.T.copy() if is_by_column else lines
    if is_alternating:
        lines[1::2] = lines[1::2, ::-1].copy()
    corners = {
        f"{name}Of{which}GridPointInDegrees": int(degrees[at] % 360)
        for name, degrees in (("latitude", latitudes), ("longitude", longitudes))
        for which, at in (("First", 0), ("Last", -1))
    }
    import_files(write("a.grib", message(bitmap=0, values=lines.ravel(), scanningMode=mode, **corners)), session.store)
    data = opened().t[0]
    assert data.longitude.values.tolist() == longitudes.tolist()
    assert_array_equal(data, 100 * data.latitude + data.longitude)


def test_several_fields_in_a_message(session, message, write, opened, tmp_path):
    fields = [message("regular_ll_pl_grib2", paramId=code, level=level) for level in (500, 850) for code in (131, 132)]
    import_files(write("a.grib", as_one_message(tmp_path / "one", *fields[:3]), fields[3]), session.store)
    data = opened("isobaricInhPa/instant").isel(time=0)
    assert_array_equal(np.stack([data.u, data.v], axis=1).reshape(4, -1), [*map(decoded, fields)])


def test_a_field_may_use_the_bitmap_of_an_earlier_one(session, message, write, opened, tmp_path):
    u, v = (message(parameterCategory=2, parameterNumber=number) for number in (2, 3))
    both = as_one_message(tmp_path / "one", u, v)
    start = both.rindex(b"\0\0\0\x08\x06\0")
    both = both[:start] + b"\0\0\0\x06\x06\xfe" + both[start + 8 :]
    import_files(write("a.grib", both[:8], len(both).to_bytes(8), both[16:]), session.store)
    assert_array_equal(opened().v.values.ravel(), decoded(v))


@pytest.mark.slow
def test_a_first_edition_message_that_is_longer_than_its_length_can_say(session, message, write, opened):
    grid = {"Ni": 3600, "Nj": 1201, "latitudeOfFirstGridPointInDegrees": 60, "latitudeOfLastGridPointInDegrees": -60}
    grid |= {"longitudeOfLastGridPointInDegrees": 359.9, "iDirectionIncrement": 100, "jDirectionIncrement": 100}
    steps = [message("regular_ll_sfc_grib1", **grid, step=step) for step in (0, 6)]
    assert len(steps[0]) > 2**23
    import_files(write("a.grib", *steps), session.store)
    [data] = opened().data_vars.values()
    assert_array_equal(data.values.reshape(2, -1), [*map(decoded, steps)])


@pytest.mark.parametrize("between", [b"\0" * 9000, b"\x01\r\r\n777\r\r\nYGUZ98 XXXX 010000\r\r\n"])
def test_what_lies_between_messages_is_passed_over(session, message, write, opened, between):
    steps = [message(step=step) for step in (0, 6)]
    import_files(write("a.grib", between, steps[0], between, steps[1], between), session.store)
    assert_array_equal(opened().t.values.reshape(2, -1), [*map(decoded, steps)])


@pytest.mark.parametrize("kept", [2, 6, 10, 100, -1])
@pytest.mark.parametrize("is_followed", [False, True])
def test_a_truncated_message_is_named(session, refused, message, write, kept, is_followed):
    path = write("a.grib2", message(), message(step=6)[:kept], message(step=12) if is_followed else b"")
    with refused("a.grib2: it is truncated"):
        import_files(path, session.store, along="time")


@pytest.mark.parametrize("tail", [b"G", b"stale bytes 7777"])
def test_what_a_download_or_an_earlier_file_leaves_is_named(session, message, write, opened, tail):
    steps = [message(step=step) for step in (0, 6)]
    assert "something else" in str(import_files(write("a.grib2", steps[0], b"G", steps[1], tail), session.store))
    assert_array_equal(opened().t.values.reshape(2, -1), [*map(decoded, steps)])


@pytest.mark.parametrize(
    ("packing", "place", "damage"),
    [
        ("grid_complex_spatial_differencing", 31, b"\0\x10\0\0"),
        ("grid_jpeg", 5, b"\0\0\0\x10"),
        ("grid_simple", 19, b"\x30"),
    ],
)
def test_a_later_message_that_would_crash_its_readers_is_refused(
    session, refused, message, write, packing, place, damage
):
    whole, damaged = (bytearray(message(packing=packing, bitmap=0, Ni=40, Nj=40, step=step)) for step in (0, 6))
    handle = eccodes.codes_new_from_message(bytes(damaged))
    place += eccodes.codes_get(handle, "offsetSection5")
    damaged[place : place + len(damage)] = damage
    with refused("a.grib2: .*(damaged|cannot be decoded)"):
        import_files(write("a.grib2", whole, damaged), session.store)


def test_a_message_that_has_lost_its_start_is_named(session, refused, message, write):
    with refused("a.grib2: it is truncated"):
        import_files(write("a.grib2", message(), message(step=6)[4:], message(step=12)), session.store)


def test_spectral_fields_are_refused_unless_others_are_named(session, refused, message, write, variables):
    path = write("a.grib2", message("sh_ml_grib2"), message(shortName="2t"))
    with refused("is spectral.*name only other variables"):
        import_files(path, session.store)
    import_files(path, session.store, variables="t2m")
    assert variables() == ["heightAboveGround_2/instant/t2m"]


def test_a_copy_needs_no_codec_of_ours(session, message, write, opened):
    one = message()
    path = write("a.grib2", one)
    import_files(path, session.store, along="time", copy="all")
    path.unlink()
    assert b"txstore" not in session.store.get_sync("surface/instant/t/zarr.json").to_bytes()
    assert_array_equal(opened().t.values.ravel(), decoded(one))


def test_values_go_to_a_new_group_and_not_among_messages(session, refused, message, write, opened):
    import_files(write("a.grib2", message()), session.store, along="time")
    changed = opened()
    changed.t.values += 1
    with refused("codec txstore.grib cannot encode"):
        txstore.to_store(changed, session.store, group="surface/instant", along="time", existing="replace")
    txstore.to_store(changed, session.store, group="copy")
    xr.testing.assert_equal(opened("copy"), changed)


def test_the_plain_view_has_values_that_any_reader_takes(session, message, write, opened, tmp_path):
    import_files(write("a.grib2", message()), session.store)
    txstore.export_zarr(session.store, tmp_path / "plain", view="plain")
    assert "txstore" not in (tmp_path / "plain/surface/instant/t/zarr.json").read_text()
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "plain", group="surface/instant"), opened())


@pytest.fixture
def earlier_series(session, message, write):
    """One message, stored as the releases before ecCodes stored it."""
    one = message()
    array = zarr.create_array(session.store, name="sfc/instant/tmp", shape=(1, 3, 4), dtype="f8", fill_value=np.nan)
    document = array.metadata.to_dict() | {"attributes": {"grib_parameter": "0.0.0"}, "fill_value": "NaN"}
    document["codecs"] = [{"name": "gribberish", "configuration": {"var": "values"}}]
    data = zarr.buffer.default_buffer_prototype().buffer.from_bytes(json.dumps(document).encode())
    session.store.set_sync("sfc/instant/tmp/zarr.json", data)
    session.set_virtual_ref("sfc/instant/tmp/c/0/0/0", write("old.grib2", one).as_uri(), 0, len(one))
    return one


def test_what_an_earlier_release_stored_still_reads(session, earlier_series):
    assert_array_equal(zarr.open_array(session.store, path="sfc/instant/tmp")[...].ravel(), decoded(earlier_series))


def test_adding_to_it_names_the_upgrade(session, refused, earlier_series, archive):
    with refused("earlier release.*into a new group"):
        import_files(archive.folder, session.store, along="time")
    assert import_files(archive.folder, session.store, along="time", group="new").labels_added == 1


def test_a_missing_library_is_named(session, refused, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "eccodes", None)
    with refused(r"needs eccodes.*pip install .*\[grib\]"):
        import_files(write("a.grib2", b"GRIB\0\0\0\x02"), session.store)


@pytest.mark.slow
def test_zarr_finds_the_codec_without_an_import_of_txstore(session, message, write, tmp_path):
    one = message(bitmap=0)
    import_files(write("a.grib2", one), session.store)
    txstore.export_zarr(session.store, tmp_path / "stored")
    script = "import sys, zarr; print(zarr.open_array(sys.argv[1])[0, 0, 0])"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "stored/surface/instant/t"])
    assert float(printed) == decoded(one)[0]
