import json
import shutil
import subprocess
import sys

import numpy as np
import obstore
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from kerchunk.df import refs_to_dataframe

from tests.support.archive import Archive, packed, weather
from tests.support.import_sources import (
    VALUES,
    dataset,
    folder_contents,
    import_any,
    new_session,
    refused,
    row_references,
    save_parquet,
    scan,
    values,
    zarray,
)
from txstore import export_kerchunk, import_kerchunk


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_scanned_netcdf_reads_as_the_file_does_with_its_byte_order_and_mask(tmp_path, session, format):
    data = weather()
    data.air[1, 0, 0] = np.nan
    path = Archive(tmp_path / "archive").save(data, format=format, air=packed())
    refs_to_dataframe(scan(path, inline_threshold=0), str(tmp_path / "refs"), record_size=10)
    report = import_kerchunk(tmp_path / "refs", session.store)
    session.commit("Import")
    with xr.open_dataset(path) as expected:
        xr.testing.assert_allclose(dataset(session), expected)
    assert dataset(session).air.isnull().sum() == 1
    assert report.prefixes == (f"file://{tmp_path}/archive/",)
    assert report.chunks_found == report.chunks_expected


@pytest.mark.parametrize("engine", ["fastparquet", "pyarrow"])
def test_null_rows_and_absent_files_are_absent_chunks_and_are_counted(tmp_path, session, engine):
    references = row_references(tmp_path, fill_value=-1)
    for row in (1, 2, 3):
        del references[f"a/{row}.0"]
    references["a/5.0"] = VALUES[5].tobytes()
    report = import_kerchunk(save_parquet(tmp_path, references, record_size=2, engine=engine), session.store)
    np.testing.assert_array_equal(values(session), np.where(np.isin(np.arange(6), [1, 2, 3])[:, None], -1, VALUES))
    assert [(array.path, array.chunks_found, array.chunks_expected) for array in report.arrays] == [("a", 3, 6)]
    assert "/a has 3 of 6 chunks" in str(report)


@pytest.mark.parametrize("lost", [[0], [1], [2], [0, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("place", ["disk", "web", "zip"])
def test_a_set_that_lacks_whole_files_is_refused_unless_it_is_said_to_be_sparse(
    tmp_path, session, http_server, lost, place
):
    source = refs = save_parquet(tmp_path, row_references(tmp_path, fill_value=-1), record_size=2)
    for number in lost:
        (refs / f"a/refs.{number}.parq").unlink()
    if place != "disk":
        source = f"{http_server(tmp_path)}/refs" if place == "web" else shutil.make_archive(refs, "zip", refs)
    refused(session, f"lacks a/refs.{lost[0]}.parq.*sparse=True", import_kerchunk, source)
    import_kerchunk(source, session.store, sparse=True)
    np.testing.assert_array_equal(values(session), np.where(np.isin(np.arange(6) // 2, lost)[:, None], -1, VALUES))


def test_an_export_is_known_to_be_whole_or_not_whatever_its_gaps(tmp_path, session):
    zarr.create_array(session.store, name="empty", shape=(4,), dtype="i4")
    zarr.create_array(session.store, name="a", shape=(4,), chunks=(1,), dtype="i4")[1] = 5
    export_kerchunk(session.store, tmp_path / "refs")
    import_kerchunk(tmp_path / "refs", (copy := new_session(tmp_path)).store)
    assert values(copy).tolist() == [0, 5, 0, 0]
    (tmp_path / "refs/a/refs.0.parq").unlink()
    refused(new_session(tmp_path), "has 0 of its 1 files", import_kerchunk, tmp_path / "refs")


def test_files_are_ordered_by_number_and_rows_in_c_order(tmp_path, session):
    references = row_references(tmp_path, chunks=[1, 1], order="F")
    references |= {f"a/{n // 4}.{n % 4}": [str(tmp_path / "data.bin"), 4 * n, 4] for n in range(24)}
    import_kerchunk(save_parquet(tmp_path, references, record_size=2), session.store)
    np.testing.assert_array_equal(values(session), VALUES)


def test_early_writers_left_out_columns_and_did_not_pad(tmp_path, session):
    refs = save_parquet(tmp_path, row_references(tmp_path))
    pq.write_table(pq.read_table(refs / "a/refs.0.parq").drop_columns("raw"), refs / "a/refs.0.parq")
    pq.write_table(pa.table({"raw": [row.tobytes() for row in VALUES[4:]]}), refs / "a/refs.1.parq")
    import_kerchunk(refs, session.store)
    np.testing.assert_array_equal(values(session), VALUES)


def test_a_scalar_in_a_subgroup_that_is_a_whole_file_is_read(tmp_path, session):
    (tmp_path / "one").write_bytes(VALUES[1, 3].tobytes())
    references = {"g/h/s/.zarray": json.dumps(zarray(shape=[], chunks=[])), "g/h/s/0": [str(tmp_path / "one")]}
    import_kerchunk(save_parquet(tmp_path, references), session.store)
    assert values(session, "g/h/s") == 7
    assert sorted(node.path for node in session.nodes()) == ["", "g", "g/h", "g/h/s"]


def test_the_absent_tiles_of_a_sparse_file_are_not_taken_for_the_whole_file(tmp_path, session):
    references = row_references(tmp_path) | {"a/0.0": [str(tmp_path / "data.bin"), 0, 0]}
    assert import_kerchunk(save_parquet(tmp_path, references, record_size=1), session.store).chunks_found == 5
    np.testing.assert_array_equal(values(session), [[0] * 4, *VALUES[1:]])


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: path.write_bytes(b""),
        lambda path: pq.write_table(pq.read_table(path).slice(0, 3), path),
        lambda path: pq.write_table(pa.concat_tables([pq.read_table(path)] * 2), path),
        lambda path: pq.write_table(pa.table({"other": [1, 2, 3, 4]}), path),
    ],
    ids=["truncated", "empty", "short", "long", "other columns"],
)
def test_a_damaged_file_stops_the_import(tmp_path, session, damage):
    refs = save_parquet(tmp_path, row_references(tmp_path))
    damage(refs / "a/refs.0.parq")
    refused(session, "a/refs.0.parq", import_kerchunk, refs)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda header: header.pop("record_size"), "record_size"),
        (lambda header: header["metadata"].pop("a/.zarray"), "belongs to no array"),
        (lambda header: header["metadata"]["a/.zarray"].update(shape=[5, 4]), "more chunks than the grid"),
    ],
)
def test_metadata_that_does_not_match_the_files_is_refused(tmp_path, session, change, named):
    refs = save_parquet(tmp_path, row_references(tmp_path))
    header = json.loads((refs / ".zmetadata").read_text())
    change(header)
    (refs / ".zmetadata").write_text(json.dumps(header))
    refused(session, named, import_kerchunk, refs)


def test_what_is_not_a_reference_set_is_told_apart(tmp_path, session):
    refs = save_parquet(tmp_path, row_references(tmp_path))
    refused(session, "is a directory", import_kerchunk, refs / "a/refs.0.parq")
    refused(session, "no .zmetadata", import_kerchunk, refs / "a")
    refused(session, "nothing at", import_kerchunk, refs / "b")


def test_a_template_that_the_writer_dropped_can_be_supplied(tmp_path, session):
    refs = save_parquet(tmp_path, row_references(tmp_path, "{{u}}"))
    refused(session, r"\{\{u\}\}.*templates=", import_kerchunk, refs)
    import_kerchunk(refs, session.store, templates={"u": "data.bin"})
    np.testing.assert_array_equal(values(session), VALUES)


def test_a_set_on_a_web_server_resolves_relative_paths_against_itself(tmp_path, http_server):
    references = row_references(tmp_path, "data.bin")
    del references["a/4.0"], references["a/5.0"]
    save_parquet(tmp_path, references)
    url = http_server(tmp_path)
    session = new_session(tmp_path, allow_virtual=[url])
    assert import_kerchunk(f"{url}/refs", session.store, sparse=True).prefixes == (f"{url}/",)
    np.testing.assert_array_equal(values(session)[:4], VALUES[:4])


def test_a_set_in_a_bucket_is_imported(tmp_path, session, s3):
    for name, data in folder_contents(save_parquet(tmp_path, row_references(tmp_path))).items():
        obstore.put(s3.objects(), f"refs/{name}", data)
    import_kerchunk(f"{s3.url}/refs", session.store, storage_options=s3.options)
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.slow
def test_the_import_loads_no_heavy_library(tmp_path):
    script = """
import sys, txstore
txstore.import_kerchunk(sys.argv[1], txstore.Repository.create("memory://").writable_session().store)
print(sorted({"pandas", "xarray"} & set(sys.modules)))
"""
    refs = save_parquet(tmp_path, row_references(tmp_path) | {"a/5.0": VALUES[5].tobytes()})
    assert subprocess.check_output([sys.executable, "-c", script, refs], text=True).strip() == "[]"


@pytest.mark.parametrize("importer", [import_kerchunk, import_any])
@pytest.mark.parametrize("root", ["out/deep/refs", "out/deep", "out"])
def test_a_zipped_set_is_imported(tmp_path, session, importer, root):
    save_parquet(tmp_path, row_references(tmp_path, "data.bin"), name="out/deep/refs")
    (tmp_path / "out/README").write_text("References")
    importer(shutil.make_archive(tmp_path / "refs", "zip", tmp_path / root), session.store)
    np.testing.assert_array_equal(values(session), VALUES)


def test_a_zip_file_of_several_sets_or_none_is_refused(tmp_path, session):
    for name in ("out/one", "out/two"):
        save_parquet(tmp_path, row_references(tmp_path), name=name)
    refused(session, "several", import_kerchunk, shutil.make_archive(tmp_path / "two", "zip", tmp_path / "out"))
    xr.Dataset({"a": 1}).to_zarr(tmp_path / "store", zarr_format=2)
    refused(session, "import_zarr", import_kerchunk, shutil.make_archive(tmp_path / "z", "zip", tmp_path / "store"))
