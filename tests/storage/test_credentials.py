"""Where credentials come from. Those that are missing or refused get advice that holds no secret."""

import base64
import contextlib
import json
import os
import pickle
import re
import subprocess
import sys
import traceback
from dataclasses import replace

import boto3
import pytest
from obstore.auth.boto3 import Boto3CredentialProvider

import txstore
from tests.support.counters import counters, create_counters, messages, session_that_sets
from tests.support.locations import Location
from tests.support.no_cloud import KEY_VARIABLES
from tests.support.servers import ACCESS_KEY, REGION, SECRET_KEY
from txstore._storage import aws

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
    for write in (lambda: session_that_sets(repo, 1, 2).commit("Intrude"), lambda: repo.create_tag("intruder")):
        with pytest.raises(txstore.StorageError, match=r"credentials that may write there\. Set AWS_ACCESS_KEY_ID"):
            write()
    assert messages(location.open()) == ["Create", "Publish"]


def signers(proxy):
    """Fills with the key, region and session token of each request."""
    seen = set()

    def note(request):
        key, _, region = re.search(r"Credential=([^,]*)", request.headers["Authorization"])[1].split("/")[:3]
        seen.add((key, region, request.headers["x-amz-security-token"]))

    proxy.quirk = note
    return seen


def test_options_beat_the_environment(proxied_s3, s3_proxy, dead_end, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_REGION"):
        monkeypatch.setenv(name, "of-another-account")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", dead_end.url)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    seen = signers(s3_proxy)
    proxied_s3.create()
    assert seen == {(ACCESS_KEY, REGION, None)}


def test_an_azure_signature_beats_a_key_in_the_environment(dead_end):
    dead_end.paths.clear()
    with pytest.raises(txstore.StorageError) as caught:
        txstore.Repository.open(
            "az://bucket/data", storage_options={"endpoint": dead_end.url, "sas_key": "sv=1&sig=SECRET"}
        )
    assert dead_end.paths
    assert all("sig=SECRET" in path for path in dead_end.paths)
    assert "SECRET" not in str(caught.value)


def test_a_service_principal_that_the_environment_outranks_is_refused(dead_end):
    principal = {"client_id": "id", "client_secret": "secret", "tenant_id": "tenant", "authority_host": dead_end.url}
    dead_end.paths.clear()
    with pytest.raises(txstore.TxstoreError, match="Unset AZURE_STORAGE_ACCOUNT_KEY"):
        txstore.Repository.open("az://bucket/data", storage_options={"endpoint": dead_end.url, **principal})
    assert not dead_end.paths


def test_a_gcs_login_that_the_environment_outranks_is_refused(dead_end, tmp_path):
    login = tmp_path / "login.json"
    login.write_text(
        json.dumps({"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"})
    )
    options = {"application_credentials": str(login), "client_options": {"proxy_url": dead_end.url, "allow_http": True}}
    with pytest.raises(txstore.TxstoreError, match="Unset GOOGLE_SERVICE_ACCOUNT_KEY"):
        txstore.Repository.open("gs://bucket/data", storage_options=options)


def test_the_options_of_s3fs_are_understood(s3_server, s3, s3_proxy):
    create_counters(s3.create())
    options = {"key": ACCESS_KEY, "secret": SECRET_KEY, "anon": False, "client_kwargs": {"endpoint_url": s3_proxy.url}}
    assert messages(txstore.Repository.open(s3.url, storage_options=options)) == ["Create"]
    headers = []
    s3_proxy.quirk = lambda request: headers.append(request.headers["Authorization"]) or request.refuse(404)
    assert not txstore.Repository.exists(s3.url, storage_options={"anon": True, "endpoint_url": s3_proxy.url})
    assert set(headers) == {None}


@pytest.fixture
def profiles(s3_proxy, tmp_path, monkeypatch):
    """The profile `work` has keys that expire, as those of single sign-on do. The usual one has a wrong key."""
    keys = {
        "Version": 1,
        "AccessKeyId": ACCESS_KEY,
        "SecretAccessKey": SECRET_KEY,
        "Expiration": "2100-01-01T00:00:00Z",
    }
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(
        f"[default]\naws_access_key_id = usual\naws_secret_access_key = wrong\nendpoint_url = {s3_proxy.url}\n"
        f"[profile work]\ncredential_process = cat {tmp_path / 'keys.json'}\nendpoint_url = {s3_proxy.url}\n"
        "region = eu-north-1\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_proxy.url)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)


def messages_on_a_worker(repo):
    environment = {name: value for name, value in os.environ.items() if name != "AWS_PROFILE"}
    program = "import pickle, sys; print(next(pickle.load(sys.stdin.buffer).ancestry()).message)"
    return subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(repo), env=environment).split()


@pytest.mark.slow
@pytest.mark.parametrize("named_by", ["environment", "option", "provider"])
def test_a_profile_is_used_here_and_on_workers(s3, s3_proxy, profiles, monkeypatch, named_by):
    create_counters(s3.create())
    options, seen = {}, signers(s3_proxy)
    if named_by == "environment":
        monkeypatch.setenv("AWS_PROFILE", "work")
    elif named_by == "option":
        options = {"profile": "work"}
    else:
        options = {"credential_provider": Boto3CredentialProvider(boto3.Session(profile_name="work"))}
    repo = txstore.Repository.open(s3.url, storage_options=options)
    assert messages_on_a_worker(repo) == [b"Create"]
    assert seen == {(ACCESS_KEY, "eu-north-1", None)}
    assert (SECRET_KEY.encode() in pickle.dumps(repo)) == (named_by == "provider")


def test_the_usual_profile_is_used_and_an_unknown_one_is_named(s3, s3_proxy, profiles, monkeypatch):
    seen = signers(s3_proxy)
    with contextlib.suppress(txstore.StorageError):
        txstore.Repository.exists(s3.url)
    assert {key for key, _, _ in seen} == {"usual"}
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    with pytest.raises(txstore.StorageError, match="mistyped"):
        txstore.Repository.open(s3.url)


@pytest.mark.parametrize(
    "refusal",
    [
        (301, b"", {"x-amz-bucket-region": "eu-west-2"}),
        (400, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-2</Region></Error>"),
    ],
    ids=["301", "400"],
)
def test_a_bucket_in_another_region_is_found(proxied_s3, s3_proxy, refusal):
    s3_proxy.quirk = lambda request: (
        "/eu-west-2/" not in request.headers.get("Authorization", "") and request.refuse(*refusal)
    )
    create_counters(proxied_s3.create())
    assert messages(proxied_s3.open()) == ["Create"]


def test_a_profile_gives_the_endpoint_for_keys_from_elsewhere(profiles, s3_proxy, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "work")
    found = aws.resolved({"access_key_id": "given", "secret_access_key": "given"})  # a mistake here must send nothing
    assert (found["aws_endpoint_url_s3"], found["region"]) == (s3_proxy.url, "eu-north-1")
    assert "credential_provider" not in found


def test_an_azure_key_beats_the_environment(azure_server, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_TOKEN", "of-another-account")
    monkeypatch.setenv("AZURE_SKIP_SIGNATURE", "true")
    assert messages(create_counters(azure_server.location().create())) == ["Create"]
