"""Missing or refused credentials get a message that says what to set, and that holds no secret."""

import base64
import traceback
from dataclasses import replace

import pytest

import txstore
from tests.support.counters import counters, create_counters, messages, session_that_sets
from tests.support.locations import Location
from tests.support.no_cloud import KEY_VARIABLES

KEY_OPTIONS = ("access_key_id", "secret_access_key", "account_key", "service_account_key")
WRONG_KEY = base64.b64encode(b"not the right key").decode()
ADVICE = {"s3": "AWS_ACCESS_KEY_ID", "azure": "AZURE_STORAGE_ACCOUNT_KEY", "gcs": "GOOGLE_APPLICATION_CREDENTIALS"}


def without_keys(location, **options):
    kept = {name: value for name, value in location.options.items() if name not in KEY_OPTIONS}
    return replace(location, options=kept | options)


def assert_explains(location, action):
    with pytest.raises(txstore.StorageError) as caught:
        action()
    for words in (location.url, ADVICE[location.kind], "skip_signature=True"):
        assert words in str(caught.value)
    assert WRONG_KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("server", "option"), [("minio_server", "secret_access_key"), ("azure_server", "account_key")])
def test_a_wrong_key_is_explained(request, server, option):
    location = request.getfixturevalue(server).location()
    location.create()
    refused = location.with_options(**{option: WRONG_KEY})
    assert_explains(refused, refused.open)
    assert_explains(refused, refused.child("new").create)


@pytest.mark.parametrize(("kind", "scheme"), [("s3", "s3"), ("azure", "az"), ("gcs", "gs")])
def test_having_no_key_at_all_is_explained(kind, scheme, dead_end, monkeypatch, tmp_path):
    # With no key, a client asks the metadata service. The dead end plays both that and the object store.
    endpoints = {
        "s3": {"endpoint": dead_end.url, "metadata_endpoint": dead_end.url},
        "azure": {"endpoint": dead_end.url, "msi_endpoint": dead_end.url},
        "gcs": {"base_url": dead_end.url},
    }
    for variable in KEY_VARIABLES:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("HOME", str(tmp_path))
    location = Location(kind, f"{scheme}://bucket/data", endpoints[kind])
    dead_end.paths.clear()
    assert_explains(location, location.open)
    assert dead_end.paths
    assert not any("txstore.json" in path for path in dead_end.paths)


def test_keys_and_endpoint_may_come_from_the_environment(s3_server, s3, monkeypatch):
    create_counters(s3.create())
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    assert messages(txstore.Repository.open(s3.url)) == ["Create"]


def test_a_public_bucket_is_read_without_keys_or_listing_but_not_written(minio_server):
    location = minio_server.location()
    session_that_sets(create_counters(location.create(), 2), 0, 1).commit("Publish")
    anonymous = without_keys(location, skip_signature=True)
    assert_explains(anonymous, anonymous.open)
    minio_server.make_public(location)
    repo = anonymous.open()
    assert counters(repo) == [1, 0]
    assert_explains(anonymous, lambda: session_that_sets(repo, 1, 2).commit("Intrude"))
    assert_explains(anonymous, lambda: repo.create_tag("intruder"))
    assert messages(location.open()) == ["Create", "Publish"]
