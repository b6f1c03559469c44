"""Whatever a netCDF or HDF5 file holds reads as it does from the file."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from xarray.testing import assert_equal, assert_identical

import txstore
from tests.support.archive import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.UnstableSpecificationWarning")


@pytest.fixture
def path(archive):
    return archive.folder / "no suffix"


@pytest.mark.parametrize("along", [None, "t"])
@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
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


@pytest.mark.parametrize("user_block", [0, 512, 16384])
def test_plain_hdf5(session, path, user_block):
    values = np.arange(12.0).reshape(3, 4)
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file["plain"], file["flags"], file["g/complex"] = values, values > 3, values * 1j
        file.create_dataset("sparse", (3, 4), "f8", chunks=(2, 2), compression="gzip", fillvalue=7)[0, 0] = 1
        file.create_dataset("lzf", data=values, compression="lzf")
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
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
    assert all(any(part in note for note in report.notes) for part in ("filter lzf", "'/ragged'", "'/elsewhere'"))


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


def engine(session, **options):
    return xr.load_dataset(session, engine="txstore", **options)


def test_the_types_of_cdf5(session, path):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA") as file:
        file.createDimension("t", None)
        for dtype in ("u1", "u2", "u4", "i8", "u8"):
            file.createVariable(dtype, dtype, ("t",))[:] = np.array([1, np.iinfo(dtype).max - 3], dtype)
            file[dtype].largest = np.array(np.iinfo(dtype).max, dtype)
    assert txstore.import_files(path, session.store).bytes_copied == 0
    assert_identical(engine(session), xr.load_dataset(path, engine="netcdf4"))


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", None), ("f8", "f4"), ("i2", "i2")])
def test_packed_data_is_unpacked_in_the_type_of_its_attributes(session, path, format, dtypes):
    packing = zip(("scale_factor", "add_offset"), (2.1, 273.15), dtypes, strict=True)
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("x", 100)
        file.createVariable("air", "i2", ("x",), fill_value=3)[:] = np.arange(100)
        file["air"].setncatts({name: np.array(number).astype(dtype) for name, number, dtype in packing if dtype})
    txstore.import_files(path, session.store)
    wanted = xr.load_dataset(path, engine="netcdf4")
    assert engine(session).air.dtype == wanted.air.dtype
    assert_identical(engine(session), wanted)


@pytest.mark.parametrize(("dtype", "fill"), [("S1", b"-"), (str, "none"), ("u8", 2**64 - 1), ("i1", -1), ("f4", 0)])
def test_a_mask_of_any_type(session, path, dtype, fill):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 2)
        file.createVariable("half", dtype, ("x",), fill_value=fill)[0] = "a" if dtype in ("S1", str) else 1
        file.createVariable("other", "i4", ("x",))[:] = 1
    txstore.import_files(path, session.store)
    assert engine(session).half.isnull().values.tolist() == [False, True]


def test_an_unlimited_dimension_has_one_length_in_all_groups(session, path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("t", None)
        file.createVariable("short", "f4", ("t",), fill_value=-1)[:] = [1]
        file.createGroup("inner").createVariable("long", "f4", ("t",))[:] = [1, 2, 3]
        file.createGroup("own").createDimension("t", None)
        file["own"].createVariable("two", "f4", ("t",))[:] = [1, 2]
    txstore.import_files(path, session.store)
    for group in ("/", "inner", "own"):
        assert_equal(engine(session, group=group), xr.load_dataset(path, engine="netcdf4", group=group))


def test_axes_that_only_share_a_name_keep_their_lengths(session, path):
    with h5py.File(path, "w") as file:
        for name, length in (("a", 2), ("b", 3)):
            file.create_dataset(name, data=np.arange(length), maxshape=(None,)).dims[0].label = "row"
    txstore.import_files(path, session.store)
    assert [each.values.tolist() for each in engine(session).values()] == [[0, 1], [0, 1, 2]]


def test_a_coordinate_that_is_named_by_its_path_comes_along(session, path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 2)
        file.createGroup("geo").createVariable("lat", "f4", ("x",))[:] = [5, 6]
        file.createGroup("data").createVariable("air", "f4", ("x",))[:] = [1, 2]
        file["data/air"].coordinates = "/geo/lat"
    txstore.import_files(path, session.store, variables="air")
    assert engine(session, group="geo").lat.values.tolist() == [5, 6]


@pytest.mark.parametrize(("padding", "stored"), [("SPACEPAD", b"ab  "), ("NULLTERM", b"ab\0x"), ("NULLPAD", b"ab\0\0")])
def test_text_loses_its_padding(session, path, padding, stored):
    kind = h5py.h5t.C_S1.copy()
    kind.set_size(4)
    kind.set_strpad(getattr(h5py.h5t, f"STR_{padding}"))
    with h5py.File(path, "w") as file:
        dataset = h5py.h5d.create(file.id, b"name", kind, h5py.h5s.create_simple((1,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([stored]), kind)
    txstore.import_files(path, session.store)
    assert engine(session).name.values.tolist() == [b"ab"]


def test_the_names_of_an_enum_are_flags(session, path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 2)
        kind = file.createEnumType("u1", "sky_t", {"low cloud": 4, "clear": 0})
        file.createVariable("sky", kind, ("x",), fill_value=0)[:] = [4, 4]
    txstore.import_files(path, session.store)
    sky = engine(session).sky
    assert (sky.values.tolist(), sky.flag_values, sky.flag_meanings) == ([4, 4], [0, 4], "clear low_cloud")


@pytest.mark.parametrize(("order", "is_aligned"), [("<", False), ("<", True), (">", False)])
def test_a_compound_type_is_structured(session, path, order, is_aligned):
    dtype = np.dtype([("id", f"{order}i2"), ("depth", f"{order}f8"), ("name", "S3")], align=is_aligned)
    records = np.array([(1, 0.5, b"a"), (2, -3, b"bcd")], dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("casts", (5,), dtype, chunks=(2,), compression="gzip")[:2] = records
        wanted = file["casts"][...]
    txstore.import_files(path, session.store)
    stored = zarr.open_array(session.store, path="casts")[...]
    assert (stored.dtype.names, stored.tolist()) == (dtype.names, wanted.tolist())
    assert bool(session.chunk_stats("casts").virtual) == (order == "<" and not is_aligned)


@pytest.mark.parametrize("library", [h5py.File, netCDF4.Dataset])
def test_a_file_may_be_open_in_this_process(session, path, library):
    xr.Dataset({"v": ("x", [1, 2])}).to_netcdf(path, engine="netcdf4")
    with library(path, "r"):
        txstore.import_files(path, session.store)
    assert engine(session).v.values.tolist() == [1, 2]


def test_a_file_with_no_array_is_refused(session, path, refused):
    with h5py.File(path, "w") as file:
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
    with refused("no array that can be imported. '/ragged' is left out"):
        txstore.import_files(path, session.store)


def test_links_are_followed_only_within_the_file(session, path):
    with h5py.File(path.with_name("other.h5"), "w") as file:
        file["data"] = [100, 101]
    with h5py.File(path, "w") as file:
        file["g/own"], file["g/near"], file["alias"] = [1, 2], h5py.SoftLink("./own"), h5py.SoftLink("/g/near")
        file["far"], file["data"] = h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/far/data")
        file["loop"], file["caf\xe9".encode("latin-1")] = h5py.SoftLink("/loop"), [3]
    report = str(txstore.import_files(path, session.store))
    assert {name: each.values.tolist() for name, each in engine(session).items()} == {"alias": [1, 2]}
    assert all(f"'/{name}' is left out" in report for name in ("far", "data", "loop", "caf\ufffd"))


def test_attributes_are_kept_or_named(session, path):
    with h5py.File(path, "w") as file:
        file["v"] = [1]
        file["v"].attrs.update({"NAME": "Ice", "CLASS": 3, b"caf\xe9": 1, "to": file.ref, "blob": np.void(b"\xff")})
    report = str(txstore.import_files(path, session.store))
    assert engine(session).v.attrs == {"NAME": "Ice", "CLASS": 3, "caf\ufffd": 1}
    assert "attribute 'to'" in report and "attribute 'blob'" in report


def test_elements_that_are_arrays_add_dimensions_and_a_field_of_characters_is_text(session, path):
    values = np.arange(12).reshape(2, 2, 3)
    with h5py.File(path, "w") as file:
        file.create_dataset("tensors", (2,), np.dtype(("i4", (2, 3))))[...] = values
        file["people"] = np.array([(1, [b"A", b"l", b""])], [("id", "i4"), ("name", "S1", (3,))])
    txstore.import_files(path, session.store)
    assert engine(session, drop_variables="people").tensors.values.tolist() == values.tolist()
    assert zarr.open_array(session.store, path="people")[...].tolist() == [(1, b"Al")]


def test_an_axis_with_no_scale_is_named_as_in_netcdf(session, path):
    with h5py.File(path, "w") as file:
        file["x"], file["tied"], file["loose"] = [5, 6], [1, 2], np.zeros((2, 2))
        file["x"].make_scale()
        file["tied"].dims[0].attach_scale(file["x"])
    txstore.import_files(path, session.store)
    with netCDF4.Dataset(path) as file:
        assert engine(session).loose.dims[0] == file["loose"].dimensions[0] == "x"
