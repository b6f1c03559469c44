"""Whatever a netCDF or HDF5 file holds reads as it does from the file."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_equal, assert_identical

import txstore
from tests.support.archive import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.UnstableSpecificationWarning")


@pytest.fixture
def path(archive):
    return archive.folder / "no suffix"


@pytest.mark.parametrize("along", [None, "t"])
@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"])
def test_netcdf_of_every_kind(session, path, format, along):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts({"title": "Größe", "mode": "x", "numbers": [1, 2], "empty": ""})
        for name, size in {"t": None, "x": 3, "chars": 2}.items():
            file.createDimension(name, size)
        file.createVariable("t", "i4", ("t",))[:] = [1, 2, 3]
        file.createVariable("température", "i2", ("t", "x"), fill_value=-1)[:] = [[1, -1, 3]] * 3
        file.createVariable("byte", "i1", ("t",))[:] = [1, -1, 3]
        file["byte"].setncatts({"_Unsigned": "true", "valid": np.float32([0.5, 1])})
        file.createVariable("scaled", "i2", ("x",))[:] = [1, 2, 3]
        file["scaled"].setncatts({"scale_factor": 0.5, "missing_value": np.int16(2)})
        file.createVariable("name", "S1", ("t", "chars"))[:] = [[b"a", b"b"], [b"c", b""], [b"", b""]]
        file.createVariable("x", "S1", ("x", "chars"))[:] = [[b"a", b"b"], [b"c", b""], [b"d", b""]]
        file.createVariable("scalar", "f8")[...] = 1.5
        file.createVariable("unwritten", "f4", ("t", "x"), fill_value=-9.0)
        file.createVariable("half", "f4", ("t",), fill_value=-9.0)[:1] = [1]
        if format == "NETCDF4":
            file.createVariable("text", str, ("t",))[:] = np.array(["é", "", "longer"], object)
            file.createVariable("big", ">f8", ("t",), endian="big", compression="zlib", fletcher32=True)[:] = [1, 2, 3]
            file.createVariable("chars", "u8", ("t",))[:] = [1, 2, 2**63]
            file.renameVariable("chars", "large")
    txstore.import_files(path, session.store, along=along)
    expected = xr.load_dataset(path, engine="netcdf4")
    assert_equal(read(session), expected)
    assert_identical(read(session)[["scalar", "température"]], expected[["scalar", "température"]])


def test_a_lone_record_variable_is_not_padded(session, path):
    xr.Dataset({"v": (("t", "x"), np.arange(9, dtype="i1").reshape(3, 3))}).to_netcdf(
        path, engine="netcdf4", format="NETCDF3_CLASSIC", unlimited_dims=["t"]
    )
    txstore.import_files(path, session.store)
    assert read(session).v.values.ravel().tolist() == list(range(9))


@pytest.mark.parametrize("user_block", [0, 512])
def test_plain_hdf5(session, path, user_block):
    values = np.arange(12.0).reshape(3, 4)
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file["plain"], file["flags"], file["g/complex"] = values, values > 3, values * 1j
        file.create_dataset("sparse", (3, 4), "f8", chunks=(2, 2), compression="gzip", fillvalue=7)[0, 0] = 1
        file.create_dataset("lzf", data=values, compression="lzf")
        file["records"] = np.zeros(2, [("a", "i4"), ("b", "f8")])
        file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
        file["g/loop"] = file["/"]
        expected = {name: file[name][...] for name in ("plain", "flags", "sparse", "lzf")}
    report = txstore.import_files(path, session.store)
    stored = read(session)
    assert {name: variable.values.tolist() for name, variable in stored.items()} == {
        name: array.tolist() for name, array in expected.items()
    }
    assert stored.plain.dims == ("phony_dim_0", "phony_dim_1")
    assert (read(session, group="g").complex == values * 1j).all()
    assert session.chunk_stats("plain").virtual == 1
    assert all(any(part in note for note in report.notes) for part in ("filter lzf", "'/records'", "'/elsewhere'"))


def test_values_that_are_in_other_files_are_refused(session, path, refused):
    layout = h5py.VirtualLayout((2,), "f8")
    layout[:] = h5py.VirtualSource("absent.h5", "v", shape=(2,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("joined", layout)
        file["own"] = [1, 2]
    with refused("'/joined' keeps its values in other files"):
        txstore.import_files(path, session.store)
    txstore.import_files(path, session.store, variables=["own"])
    assert read(session).own.values.tolist() == [1, 2]


def test_cdf5_is_refused_with_a_way_out(session, path, refused):
    netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA").close()
    with refused("CDF-5.*nccopy"):
        txstore.import_files(path, session.store)
