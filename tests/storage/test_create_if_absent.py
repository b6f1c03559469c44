"""Storage is tested for create-if-absent before a connection first writes to it."""

import contextlib
import pickle

import pytest

import txstore
from tests.support.counters import create_counters, messages, session_that_sets


def test_a_repository_that_was_copied_to_storage_without_create_if_absent_is_only_read(gcs_server, tmp_path):
    original, location = create_counters(txstore.Repository.create(tmp_path / "repo")), gcs_server.location()
    original.clone(location.url, storage_options=location.options)
    gcs_server.conditional = False
    copy = location.open()
    original.create_tag("new")
    for action in (
        lambda: session_that_sets(copy, 0, 1).commit("Unsafe"),
        lambda: pickle.loads(pickle.dumps(copy)).create_branch("unsafe"),
        lambda: original.clone(location.url, storage_options=location.options),
    ):
        with pytest.raises(txstore.TxstoreError, match="ignores create-if-absent"):
            action()
    assert messages(location.open()) == ["Create"]
    assert location.open().verify().ok


def test_the_storage_is_tested_once(proxied_s3, s3_proxy):
    create_counters(proxied_s3.create())
    repo = proxied_s3.open()
    with s3_proxy.recording() as traffic:
        repo.create_tag("one"), repo.create_tag("two")
    assert [each.status for each in traffic.requests if each.path.endswith("txstore.json")] == [412]


@pytest.mark.parametrize("conditional", [True, False])
def test_a_writer_that_may_not_write_the_marker_tests_the_storage_all_the_same(gcs_server, conditional):
    location = gcs_server.location()
    create_counters(location.create())
    gcs_server.conditional = conditional
    gcs_server.quirk = lambda request: request.command == "PUT" and "txstore" in request.path and request.refuse(403)
    with contextlib.nullcontext() if conditional else pytest.raises(txstore.TxstoreError, match="create-if-absent"):
        location.open().create_tag("v1")
    assert len(location.open().list_tags()) == conditional


def test_testing_the_storage_does_not_bring_back_a_deleted_repository(gcs_server):
    location = gcs_server.location()
    create_counters(location.create())
    session = session_that_sets(location.open(), 0, 1)
    for name in [name for name in gcs_server.objects if "/log/" in name or name.endswith("txstore.json")]:
        del gcs_server.objects[name]
    with pytest.raises(txstore.CorruptionError, match="vanished"):
        session.commit("Too late")
    assert not any(name.endswith("txstore.json") for name in gcs_server.objects)
