"""Icechunk reaches a bucket with the identity and the headers that txstore was given, or the call is refused."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import icechunk
import obstore.store
import pytest
import zarr

import txstore
from tests.support.gcs import service_account_key

# It runs in a process of its own, as some of Icechunk's calls keep the interpreter's lock.
SERVER = """
import json, sys
from tests.support.static_host import StaticHost

class Noting(StaticHost):
    def answer(self, request):
        with open(sys.argv[2], "a") as notes:
            notes.write(json.dumps({name.lower(): value for name, value in request.headers.items()}) + "\\n")
        super().answer(request)

with Noting(sys.argv[1]) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""
KEYS = {"access_key_id": "given", "secret_access_key": "dummy"}
HEADERS = {"client_options": {"default_headers": {"x-token": b"given"}}}


class Host:
    """Serves an Icechunk repository as `bucket/old`, to any kind of client."""

    def __init__(self, url, folder):
        self.url, self._folder = url, folder

    def headers_of_import(self, name, source, **options):
        """Import, and return one header of every request."""
        repo = txstore.import_icechunk(source, self._folder / "new", source_options=options)
        assert zarr.open_array(repo.readonly_session().store, path="a", mode="r")[:].tolist() == [1, 2]
        requests = list(map(json.loads, (self._folder / "notes").read_text().splitlines()))
        self.of_icechunk = [each.get(name, "") for each in requests if "icechunk" in each.get("user-agent", "")]
        assert self.of_icechunk or source.startswith("http")
        return [each.get(name, "") for each in requests]


@pytest.fixture
def host(tmp_path, request):
    repo = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "bucket/old")))
    with repo.transaction("main", message="Values") as store:
        zarr.create_array(store, name="a", shape=(2,), dtype="u1")[:] = [1, 2]
    command = [sys.executable, "-c", SERVER, tmp_path, tmp_path / "notes"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=request.config.rootpath, text=True, **pipes) as server:
        yield Host(server.stdout.readline().strip(), tmp_path)


def test_the_requester_pays(host):
    sent = host.headers_of_import(
        "x-amz-request-payer", "s3://bucket/old", endpoint=host.url, request_payer=True, **KEYS
    )
    assert set(sent) == {"requester"}


def test_anonymous_access_stays_anonymous_however_it_is_spelled(host):
    assert set(host.headers_of_import("authorization", "s3://bucket/old", endpoint=host.url, anon="yes")) == {""}


@pytest.mark.parametrize("service", ["web", "s3", "gs"])
def test_headers_are_sent(host, service):
    options = {
        "web": {},
        "s3": {"endpoint": host.url, **KEYS},
        "gs": {"service_account_key": service_account_key(host.url)},
    }
    source = f"{host.url}/bucket/old" if service == "web" else f"{service}://bucket/old"
    client = {"allow_http": True, **HEADERS["client_options"]}
    assert set(host.headers_of_import("x-token", source, client_options=client, **options[service])) == {"given"}


def test_keys_that_are_about_to_expire_are_asked_for_again(host):
    given = []

    def provider():
        given.append(f"key{len(given)}")
        return {
            **KEYS,
            "access_key_id": given[-1],
            "token": None,
            "expires_at": datetime.now(UTC) + timedelta(seconds=1),
        }

    sent = host.headers_of_import("authorization", "s3://bucket/old", endpoint=host.url, credential_provider=provider)
    assert all("Credential=key" in each for each in sent)
    assert len({each.split("/")[0] for each in host.of_icechunk}) > 1


def test_a_ready_store_lends_its_identity(host):
    store = obstore.store.S3Store(
        "bucket", prefix="old", endpoint=host.url, client_options={"allow_http": True}, **KEYS
    )
    assert all("Credential=given/" in each for each in host.headers_of_import("authorization", store))


def test_a_provider_for_gcs_is_asked(host):
    def provider():
        return {"token": "given", "expires_at": None}

    options = {"base_url": host.url, "credential_provider": provider, "client_options": {"allow_http": True}}
    assert set(host.headers_of_import("authorization", "gs://bucket/old", **options)) == {"Bearer given"}


def test_a_provider_for_azure_is_asked(host):
    options = {"endpoint": host.url, "credential_provider": lambda: {"token": "given", "expires_at": None}}
    assert set(host.headers_of_import("authorization", "az://bucket/old", **options)) == {"Bearer given"}


def test_an_azure_account_is_known_by_its_long_name(host):
    options = {"endpoint": host.url, "azure_storage_account_name": "given", "azure_storage_account_key": "ZHVtbXk="}
    sent = host.headers_of_import("authorization", "az://bucket/old", **options)
    assert all(each.startswith("SharedKey given:") for each in sent)


def test_what_icechunk_cannot_be_told_is_refused(host):
    with pytest.raises(txstore.TxstoreError, match="cannot be given the storage option default_headers"):
        host.headers_of_import("", "az://bucket/old", endpoint=host.url, **HEADERS)
    with pytest.raises(txstore.TxstoreError, match="cannot be given the storage option server_side_encryption"):
        host.headers_of_import("", "s3://bucket/old", endpoint=host.url, server_side_encryption="AES256", **KEYS)
