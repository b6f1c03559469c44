"""Which files, and which of their steps, belong to one series."""

import netCDF4
import numpy as np
import pytest
from xarray.testing import assert_equal

import txstore
from tests.support.archive import weather

LATITUDES = np.array([10.1, 20.3])


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("rounded", [np.nextafter(LATITUDES, 99), LATITUDES.astype("f4").astype("f8")])
def test_coordinates_that_differ_only_by_rounding_are_one_grid(save, add, stored, rounded, one_by_one):
    paths = [save(weather(0).assign_coords(lat=LATITUDES)), save(weather(4).assign_coords(lat=rounded))]
    for some in [paths[:1], paths[1:]] if one_by_one else [paths]:
        add(some)
    assert_equal(stored(), weather(0, 8).assign_coords(lat=LATITUDES))


def test_a_grid_that_is_shifted_a_little_is_another(save, add):
    paths = [save(weather(4 * at).assign_coords(lat=LATITUDES + at * 1e-4)) for at in (0, 1)]
    with pytest.raises(txstore.TxstoreError, match="'lat' differs"):
        add(paths)


def projected(data, meridian):
    data.air.attrs["grid_mapping"] = "crs"
    return data.assign(crs=((), 0, {"grid_mapping_name": "transverse_mercator", "central_meridian": meridian}))


def flagged(data, number):
    data.air.attrs |= {"flag_values": [0, 1], "flag_meanings": ["good bad", "bad good"][number]}
    return data


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(("describe", "name"), [(projected, "central_meridian"), (flagged, "flag_meanings")])
def test_other_projections_and_flags_do_not_join(save, add, describe, name, one_by_one):
    paths = [save(describe(weather(4 * at), at)) for at in (0, 1)]
    if one_by_one:
        add(paths[0])
    with pytest.raises(txstore.TxstoreError, match=name):
        add(paths)


@pytest.fixture
def being_written(archive):
    """`being_written(*steps)` is a file of three records, in which only those have a label."""

    def write(*steps):
        with netCDF4.Dataset(archive.folder / "a.nc", "w") as file:
            file.createDimension("time", None)
            file.createVariable("air", "f4", ("time",), chunksizes=(1,))[:] = [1, 2, 3]
            file.createVariable("time", "f8", ("time",)).units = "days since 2020-01-01"
            file["time"][list(steps)] = steps
        return archive.folder / "a.nc"

    return write


def test_last_steps_with_no_label_wait_until_they_have_one(add, stored, being_written):
    assert "not written yet" in str(add(being_written(0, 1)))
    assert stored().air.values.tolist() == [1, 2]
    add(being_written(0, 1, 2), existing="replace")
    assert stored().air.values.tolist() == [1, 2, 3]


def test_an_earlier_step_with_no_label_is_refused(add, being_written):
    with pytest.raises(txstore.TxstoreError, match="never written"):
        add(being_written(0, 2))


@pytest.mark.parametrize("pattern", ["*.nc", "**/[ab].nc"])
def test_a_pattern_in_a_folder_with_brackets_in_its_name(archive, save, add, stored, pattern):
    (archive.folder / "run [1]").mkdir()
    save(weather(), "run [1]/a.nc")
    add(archive.folder / "run [1]" / pattern)
    assert_equal(stored(), weather())
