"""Commits behave the same on every backend."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import txstore
from tests.support.counters import counters, create_counters, messages, session_that_sets
from tests.support.gcs import GcsMock

every_backend = pytest.mark.parametrize("location", ["local", "memory", "s3", "azure", "gcs"], indirect=True)


@every_backend
def test_a_repository_is_created_once_and_only_where_asked(location):
    place, neighbour = location.child("data"), location.child("data2")
    create_counters(neighbour.create())
    assert not txstore.Repository.exists(place.url, storage_options=place.options)
    with pytest.raises(txstore.NotFoundError, match="not a txstore repository"):
        place.open()
    place.create()
    assert txstore.Repository.exists(place.url, storage_options=place.options)
    with pytest.raises(txstore.AlreadyExistsError):
        neighbour.create()
    assert (messages(place.open()), messages(neighbour.open())) == ([], ["Create"])


@every_backend
def test_an_odd_name_is_taken_literally(location):
    odd = location.child("a b%20c+é#1?")
    create_counters(odd.create())
    assert messages(odd.open()) == ["Create"]
    with pytest.raises(txstore.NotFoundError):
        location.child("a b c+é#1?").open()


@every_backend
def test_of_two_writers_of_one_chunk_the_second_gets_a_conflict(location):
    create_counters(location.create(), 2)
    first, second = session_that_sets(location.open(), 0, 1), session_that_sets(location.open(), 0, 2)
    first.commit("First")
    with pytest.raises(txstore.ConflictError):
        second.commit("Second")
    assert counters(location.open()) == [1, 0]


@every_backend
def test_racing_writers_lose_nothing(location, request):
    if location.kind == "s3":
        request.getfixturevalue("minio_server")
    create_counters(location.create(), 12)

    def write(first):
        repo = location.open()
        return [session_that_sets(repo, index, index + 1).commit("Race") for index in range(first, 12, 4)]

    with ThreadPoolExecutor(4) as pool:
        acknowledged = {snapshot_id for ids in pool.map(write, range(4)) for snapshot_id in ids}
    repo = location.open()
    assert counters(repo) == list(range(1, 13))
    assert {snapshot.id for snapshot in repo.ancestry(branch="main") if snapshot.message == "Race"} == acknowledged


@pytest.mark.parametrize("location", ["local", "s3", "azure", "gcs"], indirect=True)
def test_an_obstore_store_stands_for_its_url(location):
    create_counters(txstore.Repository.create(location.objects()))
    assert messages(location.open()) == ["Create"]


def test_storage_that_ignores_create_if_absent_is_refused(serve):
    server = serve(GcsMock(conditional=False))
    with pytest.raises(txstore.TxstoreError, match="ignores create-if-absent"):
        server.location().create()
    assert not server.objects


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(txstore.TxstoreError, match=r"s3://no-such-bucket/data.*bucket exists"):
        txstore.Repository.create("s3://no-such-bucket/data", storage_options=s3.options)
