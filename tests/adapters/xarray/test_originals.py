"""What joining and parsing drop from virtual variables is looked up in their files, or the write is refused."""

import json
import sys
import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from virtualizarr import open_virtual_dataset
from virtualizarr.parsers import KerchunkJSONParser, ZarrParser
from xarray.testing import assert_equal

import txstore
from tests.support.archive import REGISTRY, manifest_array, packed, raw_array, read, weather, with_bounds
from tests.support.import_sources import scan

JOIN = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "combine_attrs": "override"}


@pytest.fixture
def blind(tmp_path):
    """A session that may read no source."""
    return txstore.Repository.create(tmp_path / "blind").writable_session()


def joined(archive, paths, **options):
    """Each with the attributes of the first, as some releases of VirtualiZarr compare them and others do not."""
    parts = [archive.open(path, **options) for path in paths]
    for part in parts:
        for name, variable in part.variables.items():
            variable.attrs = parts[0][name].attrs
    return xr.concat(parts, "time", **JOIN)


DIFFERENCES = {
    "scale_factor": lambda data: (data, packed(0.01)),
    "add_offset": lambda data: (data, packed(add_offset=0.0)),
    "units": lambda data: (data.assign(air=data.air.assign_attrs(units="degC")), packed()),
}


@pytest.mark.parametrize("name", ["air", "renamed"])
@pytest.mark.parametrize("difference", DIFFERENCES)
def test_joined_files_whose_numbers_mean_different_things_are_refused(session, archive, refused, difference, name):
    odd, encoding = DIFFERENCES[difference](weather(4))
    paths = [archive.save(weather(0), air=packed()), archive.save(odd, air=encoding)]
    paths.append(archive.save(weather(8), air=packed()))
    with refused(f"'{name}' joins files.*its {difference} is .*0.nc and .*1.nc"):
        txstore.to_store(joined(archive, paths).rename(air=name), session.store)


def test_a_good_archive_is_written_without_a_word(session, archive):
    paths = [archive.save(weather(start), air=packed()) for start in (0, 4, 8)]
    virtual = joined(archive, paths)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="txstore|tests")
        txstore.to_store(virtual, session.store)
    assert_equal(read(session), xr.concat(map(xr.load_dataset, paths), "time"))


def test_packed_files_that_are_not_allowed_are_not_joined_nor_opened(blind, archive, monkeypatch):
    paths = [archive.save(weather(start), air=packed()) for start in (0, 4)]
    virtual, parts = joined(archive, paths), [archive.open(path) for path in paths]
    monkeypatch.setattr(h5py, "File", None)
    with pytest.raises(txstore.TxstoreError, match="differ in their packing.*0.nc: it is not allowed.*allow_virtual"):
        txstore.to_store(virtual, blind.store)
    for part in parts:
        txstore.to_store(part, blind.store, along="time")
    assert blind.chunk_stats("air").virtual == 4


UNPACKED_FIRST = {
    "mask": ({"_FillValue": 1e20}, {"_FillValue": -999.0}),
    "packing": ({"dtype": "i2", "_FillValue": -9999}, packed()),
}


@pytest.mark.parametrize("encodings", UNPACKED_FIRST.values(), ids=UNPACKED_FIRST)
def test_a_difference_that_the_first_file_does_not_hint_at_is_refused_allowed_or_not(
    session, blind, archive, encodings
):
    paths = [archive.save(weather(4 * number), air=encoding) for number, encoding in enumerate(encodings)]
    with pytest.raises(txstore.TxstoreError, match="'air' joins files whose numbers mean different things"):
        txstore.to_store(joined(archive, paths), session.store)
    with pytest.raises(txstore.VirtualAccessError, match="'air' joins files.*allow_virtual"):
        txstore.to_store(joined(archive, paths), blind.store)


def test_joined_files_are_refused_if_a_later_one_cannot_be_compared(session, archive, refused):
    paths = [archive.save(weather(start)) for start in (0, 4)]
    virtual = joined(archive, paths)
    paths[1].write_bytes(bytes(paths[1].stat().st_size))
    with refused("'air' joins files.*Cannot check .*1.nc"):
        txstore.to_store(virtual, session.store)


def test_files_that_fail_to_open_are_not_taken_to_agree(session, archive, refused, monkeypatch):
    paths = [archive.save(weather(start), air={"_FillValue": -9.0 - start}) for start in (0, 4)]
    virtual, unmasked = joined(archive, paths), archive.open(paths[0])
    del unmasked.air.attrs["_FillValue"]
    monkeypatch.setitem(sys.modules, "h5py", None)
    with refused("'air' joins files.*Cannot check .*0.nc.*pip install"):
        txstore.to_store(virtual, session.store)
    with refused("fill value -9.0 and no _FillValue.*pip install"):
        txstore.to_store(unmasked, session.store)


def test_the_chunks_of_one_zarr_array_are_not_joined_files(blind, archive):
    source = zarr.create_array(archive.folder / "air", data=np.arange(1, 5), chunks=(1,), compressors=None)
    array = manifest_array(source, [f"{archive.folder}/air/c/{number}" for number in range(4)], [0] * 4, [8] * 4)
    virtual = xr.Dataset({"air": ("x", array, {"scale_factor": 0.5})})
    txstore.to_store(virtual, blind.store)
    assert blind.chunk_stats("air").virtual == 4


def test_bounds_and_labels_that_may_not_be_read_are_refused_unless_checks_are_off(blind, archive):
    paths = [archive.save(with_bounds(weather(start))) for start in (0, 4)]
    with pytest.raises(txstore.VirtualAccessError, match="'time_bnds' joins files.*allow_virtual"):
        txstore.to_store(joined(archive, paths).drop_vars("air"), blind.store)

    def step(start):
        virtual = archive.virtual(weather(start).assign_coords(time=np.arange(start, start + 4)), load=["lat", "lon"])
        virtual.time.attrs["_FillValue"] = None  # VirtualiZarr 2.5 does not show that it has kept the masks
        return virtual

    txstore.to_store(step(0), blind.store)
    blind.commit("First")
    for options in ({"append_dim": "time"}, {"region": {"time": slice(0, 4)}}):
        with pytest.raises(txstore.VirtualAccessError, match="values of 'time'.*allow_virtual"):
            txstore.to_store(step(4), blind.store, **options)
    unchecked = txstore.Repository.open(blind.repository.url, check_sources=False).writable_session()
    txstore.to_store(joined(archive, paths), unchecked.store, group="bounded")
    assert unchecked.chunk_stats("bounded/time_bnds").virtual


@pytest.mark.parametrize("fill", [None, 2])
@pytest.mark.parametrize("dtype", [">i2", ">i4", ">u2", ">f4"])
def test_big_endian_numbers_gain_no_mask(session, archive, dtype, fill):
    with netCDF4.Dataset(path := archive.folder / "a.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("v", dtype, ("x",), endian="big")[:] = [1, 2]
    if fill is not None:
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=np.array([1, 2], dtype), fillvalue=fill)
    txstore.to_store(archive.open(path), session.store)
    assert (read(session).v.values.tolist(), read(session).v.dtype.kind) == ([1, 2], dtype[1])


@pytest.mark.parametrize(("dtype", "mask"), [("i1", -3), ("i2", 0), ("i2", -32767), ("f4", -9.5)])
def test_a_netcdf3_mask_is_kept_whatever_it_is(session, archive, dtype, mask):
    with netCDF4.Dataset(path := archive.folder / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 4)
        file.createVariable("v", dtype, ("x",), fill_value=mask)[:] = [1, mask, 2, 3]
    txstore.to_store(archive.open(path), session.store)
    np.testing.assert_array_equal(read(session).v, [1, np.nan, 2, 3])


MASKED = {
    "plain": {"_FillValue": -9.5},
    "packed": packed(),
    "zero": {"dtype": "i2", "_FillValue": 0},
    "netCDF's default": {"dtype": "i2", "_FillValue": -32767},
}


@pytest.mark.parametrize("encoding", MASKED.values(), ids=MASKED)
def test_a_mask_that_kerchunk_has_made_a_fill_value_is_restored(session, blind, archive, encoding):
    path = archive.save(weather().where(weather().air > 251), air=encoding)
    (references := archive.folder / "references.json").write_text(json.dumps(scan(path, inline_threshold=0)))
    virtual = open_virtual_dataset(f"file://{references}", registry=REGISTRY, parser=KerchunkJSONParser())
    assert "_FillValue" not in virtual.air.attrs
    txstore.to_store(virtual, session.store)
    assert_equal(read(session).air, xr.load_dataset(path).air)
    assert "_FillValue" not in virtual.air.attrs

    mask = encoding["_FillValue"]
    unusual = virtual.copy()
    unusual.encoding["source"] = str(references.with_suffix(".refs"))
    for dataset in (virtual, xr.merge([virtual]), virtual.air.to_dataset(), unusual):  # not all show their parser
        with pytest.raises(txstore.VirtualAccessError, match=f"fill value {mask} and no _FillValue.*allow_virtual"):
            txstore.to_store(dataset, blind.store)
    virtual.air.attrs["_FillValue"] = mask
    txstore.to_store(virtual, blind.store)


def test_a_fill_value_that_somebody_chose_is_not_guessed_to_be_a_mask_or_none(blind, archive):
    with h5py.File(path := archive.folder / "a.nc", "w") as file:
        file.create_dataset("v", data=np.array([1, 2], "i2"), fillvalue=2)
    virtual = archive.open(path)
    with pytest.raises(txstore.VirtualAccessError, match="fill value 2 and no _FillValue"):
        txstore.to_store(virtual, blind.store)
    virtual.v.attrs["_FillValue"] = None
    txstore.to_store(virtual, blind.store)
    blind.commit("Refer to it")
    allowed = txstore.Repository.open(blind.repository.url, allow_virtual=[archive.folder])
    assert read(allowed.readonly_session()).v.values.tolist() == [1, 2]


def zarr_store(archive, name, mask, zarr_format):
    path = archive.folder / name
    data = xr.Dataset({"v": ("x", np.array([mask or 0, 1, 2, 3], "i4"), {"units": "K"})})
    data.to_zarr(
        path, encoding={"v": {"_FillValue": mask, "chunks": (2,)}}, zarr_format=zarr_format, consolidated=False
    )
    return xr.open_zarr(path, consolidated=False), open_virtual_dataset(
        path.as_uri(), registry=REGISTRY, parser=ZarrParser()
    )


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("mask", [0, -9, None])
def test_a_zarr_store_keeps_its_mask_and_gains_none(session, blind, archive, mask, zarr_format):
    original, virtual = zarr_store(archive, "a.zarr", mask, zarr_format)
    txstore.to_store(virtual, session.store)
    assert_equal(read(session), original)
    if zarr_format == 3:
        txstore.to_store(virtual, blind.store)
    else:
        with pytest.raises(txstore.VirtualAccessError, match="no _FillValue.*allow_virtual"):
            txstore.to_store(virtual, blind.store)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_joined_zarr_stores_must_have_one_mask(session, archive, refused, zarr_format):
    masks = {"a.zarr": -9, "b.zarr": -9, "c.zarr": -1}
    originals, virtuals = zip(*(zarr_store(archive, *item, zarr_format) for item in masks.items()), strict=True)
    with refused("'v' joins files.*_FillValue is -9 in .*a.zarr.* and -1 in .*c.zarr"):
        txstore.to_store(xr.concat(virtuals, "x"), session.store)
    txstore.to_store(xr.concat(virtuals[:2], "x"), session.store)
    assert_equal(read(session), xr.concat(originals[:2], "x"))


def test_a_zarr_store_whose_metadata_is_damaged_is_not_taken_to_have_no_mask(session, archive, refused):
    _, virtual = zarr_store(archive, "a.zarr", -9, 2)
    (archive.folder / "a.zarr/v/.zarray").write_bytes(b"")
    with refused("fill value -9 and no _FillValue.*metadata beside it is damaged"):
        txstore.to_store(virtual, session.store)


@pytest.mark.parametrize(("name", "at"), [("a.nc", 0), ("a.zarr/v/0", 0), ("a.bin", 0), ("a.bin", 2048), ("a", 96)])
def test_only_references_that_no_parser_can_have_made_are_taken_to_have_no_mask(blind, archive, name, at):
    virtual = xr.Dataset({"v": ("x", manifest_array(raw_array((2,), (2,)), [f"{archive.folder}/{name}"], [at], [2]))})
    if (name, at) != ("a.bin", 0):
        with pytest.raises(txstore.VirtualAccessError, match="fill value 0 and no _FillValue"):
            txstore.to_store(virtual, blind.store)
        virtual.v.attrs["_FillValue"] = None
    txstore.to_store(virtual, blind.store)
    assert "_FillValue" not in zarr.open_array(blind.store, path="v").attrs
