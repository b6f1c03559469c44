"""Buckets that hold folder markers, or share a name with a bucket on another service."""

from dataclasses import replace
from datetime import timedelta

import pytest
from zarr.storage import ObjectStore, WrapperStore

import txstore
from tests.support import servers
from tests.support.counters import counters, create_counters
from tests.support.locations import BUCKET
from tests.support.small_array import VALUES, imported, values


def mark_folders(server, location, *folders):
    for folder in folders:
        server.client().put_object(Bucket=BUCKET, Key=f"{location.url.split('/', 3)[3]}/{folder}", Body=b"")


def test_a_repository_lives_among_folder_markers(s3_server, s3):
    copy = s3_server.location()
    mark_folders(s3_server, s3, "")
    mark_folders(s3_server, copy, "")
    repo = create_counters(s3.create())
    before = repo.stats().objects
    mark_folders(s3_server, s3, "log/", "log/0/", "chunks/", "staging/", "snapshots/", "snapshots/0/")
    assert repo.verify().ok
    assert repo.stats().objects == before
    repo.garbage_collect(grace=timedelta(0))
    repo.clone(copy.url, storage_options=copy.options)
    assert counters(copy.open())[0] == 0


@pytest.mark.parametrize("through", ["url", "obstore", "zarr", "wrapper"])
def test_exports_and_imports_pass_over_folder_markers(s3_server, s3, site, through):
    mark_folders(s3_server, s3, "")
    store = imported(site / "data.zarr").readonly_session().store
    txstore.export_zarr(store, s3.url, group="a", storage_options=s3.options)
    mark_folders(s3_server, s3, "c/")
    txstore.export_zarr(store, s3.url, group="a", storage_options=s3.options, overwrite=True)
    objects = s3.objects()
    source = {
        "url": s3.url,
        "obstore": objects,
        "zarr": ObjectStore(objects),
        "wrapper": WrapperStore(ObjectStore(objects)),
    }
    repo = imported(source[through], storage_options=s3.options)
    assert values(repo) == VALUES
    assert sorted(repo.readonly_session().list_keys("a/")) == ["a/c/0", "a/c/1", "a/zarr.json"]


def test_a_marker_may_have_a_body(gcs_server, site):
    location = gcs_server.location()
    store = imported(site / "data.zarr").readonly_session().store
    txstore.export_zarr(store, location.url, group="a", storage_options=location.options)
    prefix = location.url.split("/", 3)[3]
    for folder in ("", "c/", "empty/"):
        gcs_server.objects[f"{prefix}/{folder}"] = replace(gcs_server.objects[f"{prefix}/c/0"], data=b"placeholder")
    assert values(imported(location.url, storage_options=location.options)) == VALUES


def test_an_empty_file_in_a_bucket_is_not_a_marker(s3, site):
    txstore.export_zarr(imported(site / "data.zarr").readonly_session().store, s3.url, storage_options=s3.options)
    s3.objects().put("empty", b"")
    assert "a/empty" in imported(s3.url, storage_options=s3.options).readonly_session().list_keys()


def test_a_bucket_of_the_same_name_on_another_service_is_another_place(s3_server, s3, s3_proxy):
    repo = create_counters(s3.create())
    with servers.moto() as other:
        options = other.location().options
        txstore.export_zarr(repo.readonly_session().store, f"{s3.url}/out.zip", storage_options=options)
        other.client().delete_object(Bucket=BUCKET, Key=f"{s3.url.split('/', 3)[3]}/out.zip")
        repo.clone(s3.url, storage_options=options)
        assert counters(txstore.Repository.open(s3.url, storage_options=options))[0] == 0
    with pytest.raises(txstore.TxstoreError, match="onto itself"):
        repo.clone(s3.url, storage_options=s3.options)
    another_address = s3_server.location(s3_proxy.url).options
    with pytest.raises(txstore.TxstoreError, match="overlaps"):
        txstore.export_zarr(repo.readonly_session().store, f"{s3.url}/out.zip", storage_options=another_address)
