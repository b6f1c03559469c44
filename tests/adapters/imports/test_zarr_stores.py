import json
import shutil

import numpy as np
import obstore
import pytest
import zarr

from tests.support.import_sources import (
    VALUES,
    folder_contents,
    new_session,
    refused,
    row_references,
    save_parquet,
    values,
)
from txstore import import_zarr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:Duplicate name")

PATHS = ("0/1", "c/c", "sea level.mean")


def make_store(store, format=3, **options):
    root = zarr.open_group(store, mode="w", zarr_format=format, attributes={"title": "T"})
    for path in PATHS:
        root.create_array(path, data=VALUES, **{"chunks": (4, 2)} | options)
    root.create_array("scalar", shape=(), dtype="i4")[...] = 7
    return store


def assert_imported(session):
    for path in PATHS:
        np.testing.assert_array_equal(values(session, path), VALUES)
    assert values(session, "scalar") == 7
    assert zarr.open_group(session.store).attrs["title"] == "T"


@pytest.mark.parametrize("separator", "./")
@pytest.mark.parametrize(("format", "encoding"), [(2, "v2"), (3, "v2"), (3, "default")])
def test_chunks_are_found_however_their_keys_are_spelled(tmp_path, session, format, encoding, separator):
    source = make_store(tmp_path / "z", format, chunk_key_encoding={"name": encoding, "separator": separator})
    report = import_zarr(source, session.store)
    shutil.rmtree(source)
    assert_imported(session)
    assert (report.chunks_found, report.chunks_expected, report.prefixes) == (13, 13, ())


@pytest.mark.parametrize("format", [2, 3])
def test_nested_keys_are_found_where_the_metadata_is_silent(tmp_path, session, format):
    source = make_store(tmp_path / "z", 2, chunk_key_encoding={"name": "v2", "separator": "/"})
    for path in source.rglob(".zarray"):
        document = json.loads(path.read_text())
        del document["dimension_separator"]
        path.write_text(json.dumps(document))
    import_zarr(source, session.store, zarr_format=format)
    assert_imported(session)


def test_a_virtual_import_refers_to_whole_shards(tmp_path, session):
    report = import_zarr(make_store(tmp_path / "z", chunks=(1, 2), shards=(4, 4)), session.store, virtual=True)
    assert_imported(session)
    assert session.references("c/c").read_all()["kind"].to_pylist() == ["virtual", "virtual"]
    assert all(prefix.startswith(f"file://{tmp_path}/z/") for prefix in report.prefixes)


@pytest.mark.parametrize("virtual", [False, True])
def test_an_emptied_chunk_file_does_not_come_to_read_as_fill(tmp_path, session, virtual):
    (make_store(tmp_path / "z") / "c/c/c/0/0").write_bytes(b"")
    import_zarr(tmp_path / "z", session.store, virtual=virtual)
    assert session.store.get_sync("c/c/c/0/0").to_bytes() == b""


def test_other_files_are_kept_and_consolidated_metadata_is_not(tmp_path, session):
    zarr.consolidate_metadata(make_store(tmp_path / "z"))
    (tmp_path / "z/OME").mkdir()
    (tmp_path / "z/OME/METADATA.ome.xml").write_text("<OME/>")
    import_zarr(tmp_path / "z", session.store, group="/image")
    assert session.store.get_sync("image/OME/METADATA.ome.xml").to_bytes() == b"<OME/>"
    assert json.loads(session.store.get_sync("image/zarr.json").to_bytes()).get("consolidated_metadata") is None


def test_chunks_left_behind_by_shrinking_are_noted_and_left_out(tmp_path, session):
    (make_store(tmp_path / "z", 2) / "c/c/9.0").write_bytes(b"old")
    assert "9.0 of the array 'c/c'" in import_zarr(tmp_path / "z", session.store).notes[0]
    assert_imported(session)


@pytest.mark.parametrize("virtual", [False, True])
def test_a_zip_store_is_imported(tmp_path, session, virtual):
    with zarr.storage.ZipStore(tmp_path / "z.zip", mode="w") as store:
        make_store(store)
        zarr.open_array(store, path="scalar")[...] = 8
        zarr.open_array(store, path="scalar")[...] = 7
    import_zarr(tmp_path / "z.zip", session.store, virtual=virtual)
    assert_imported(session)


def test_a_folder_that_was_zipped_from_outside_can_be_copied_but_not_referenced(tmp_path, session):
    make_store(tmp_path / "z", 2)
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "z")
    refused(session, "compressed", import_zarr, archive, virtual=True)
    import_zarr(archive, session.store)
    assert_imported(session)


def test_any_store_object_can_be_copied(tmp_path, session):
    source = make_store(new_session(tmp_path).store)
    refused(session, "no URL", import_zarr, source, virtual=True)
    import_zarr(source, session.store)
    assert_imported(session)


def test_an_icechunk_session_can_be_copied(session):
    icechunk = pytest.importorskip("icechunk")
    source = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    import_zarr(make_store(source.store), session.store)
    assert_imported(session)


@pytest.mark.parametrize(("format", "virtual"), [(2, False), (3, True)])
def test_a_web_server_needs_consolidated_metadata(tmp_path, http_server, format, virtual):
    make_store(tmp_path / "z", format)
    url = http_server(tmp_path)
    session = new_session(tmp_path, allow_virtual=[url])
    refused(session, "consolidated", import_zarr, f"{url}/z")
    zarr.consolidate_metadata(tmp_path / "z")
    import_zarr(f"{url}/z", session.store, virtual=virtual)
    assert_imported(session)


def test_a_store_in_a_bucket_is_referenced_where_it_is(tmp_path, s3):
    for name, data in folder_contents(make_store(tmp_path / "z")).items():
        obstore.put(s3.objects(), name, data)
    session = new_session(tmp_path, allow_virtual={s3.url: s3.options})
    import_zarr(s3.url, session.store, virtual=True, storage_options=s3.options)
    assert_imported(session)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({}, "not a Zarr store"),
        ({"attributes.json": '{"n5": "2.0.0"}'}, "N5"),
        ({"zarr.json": '{"zarr_format": "https://purl.org/zarr/spec/protocol/core/3.0"}'}, "zarr_format"),
        ({".zgroup": "{"}, ".zgroup"),
    ],
)
def test_what_is_not_zarr_is_refused_by_name(tmp_path, session, files, named):
    (tmp_path / "z").mkdir()
    for name, text in files.items():
        (tmp_path / "z" / name).write_text(text)
    refused(session, named, import_zarr, tmp_path / "z")


def test_a_parquet_set_is_not_taken_for_a_store_of_fill_values(tmp_path, session):
    refused(session, "import_kerchunk", import_zarr, save_parquet(tmp_path, row_references(tmp_path)))
