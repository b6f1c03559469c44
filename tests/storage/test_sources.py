"""Virtual chunks in object stores and on web servers, each reached with the options of its own prefix."""

import pickle
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
import zarr
from obstore.store import from_url

import txstore
from tests.support import servers
from tests.support.locations import Location

CONTENT = bytes(range(16))


@dataclass
class Archive:
    """`objects` writes the files that are read at `url` with `options`."""

    url: str
    options: dict | None
    objects: object

    def add(self, name, content=CONTENT):
        self.objects.put(name, content)
        return f"{self.url}/{name}"


@pytest.fixture
def archive_on(request, tmp_path, http_server):
    def make(kind, **host_options):
        if kind == "http":
            objects = Location("local", str(tmp_path / "site" / "archive")).objects()
            return Archive(f"{http_server(tmp_path / 'site', **host_options)}/archive", None, objects)
        location = request.getfixturevalue(f"{kind}_server").location()
        return Archive(location.url, location.options, location.objects())

    return make


@pytest.fixture(params=["s3", "azure", "gcs", "http"])
def archive(request, archive_on):
    return archive_on(request.param)


def refer(path, urls, allowed):
    """A repository whose chunk `i` is four bytes of `urls[i]`, from byte 2."""
    repo = txstore.Repository.create(path, allow_virtual=allowed)
    with repo.transaction("main", message="Refer") as store:
        zarr.create_array(store, name="data", shape=(len(urls), 4), chunks=(1, 4), dtype="u1", compressors=None)
        for row, url in enumerate(urls):
            store.session.set_virtual_ref(f"data/c/{row}/0", url, 2, 4)
    return repo


def values(store):
    return zarr.open_array(store, path="data", mode="r")[:].tolist()


def read(path, allowed, **options):
    return values(txstore.Repository.open(path, allow_virtual=allowed, **options).readonly_session().store)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "repo"


def test_a_source_is_read_with_options_or_a_store_but_only_if_allowed(archive, path):
    allowed = {archive.url: archive.options}
    repo = refer(path, [archive.add("2025/a.nc")], allowed)
    assert read(path, allowed) == [[2, 3, 4, 5]]
    assert values(pickle.loads(pickle.dumps(repo.readonly_session().store))) == [[2, 3, 4, 5]]
    store = from_url(archive.url, **(archive.options or {"client_options": {"allow_http": True}}))
    assert read(path, {archive.url: store}) == [[2, 3, 4, 5]]
    with pytest.raises(txstore.VirtualAccessError, match=f"{archive.url}/2025/"):
        read(path, {f"{archive.url}/20": archive.options})


def test_a_changed_short_or_missing_source_is_an_error(archive, path):
    allowed, url = {archive.url: archive.options}, archive.add("a.nc")
    refer(path, [url], allowed)
    archive.add("a.nc", CONTENT[::-1])
    with pytest.raises(txstore.VirtualSourceError, match=f"{url} has changed"):
        read(path, allowed)
    assert read(path, allowed, check_sources=False) == [[13, 12, 11, 10]]
    for length in (4, 1):
        archive.add("a.nc", CONTENT[:length])
        with pytest.raises(txstore.VirtualSourceError, match=url):
            read(path, allowed, check_sources=False)
    archive.objects.delete("a.nc")
    with pytest.raises(txstore.VirtualSourceError, match=f"{url} is missing"):
        read(path, allowed)


def test_a_reference_past_the_end_of_a_source_is_refused(archive, path):
    with pytest.raises(txstore.VirtualSourceError, match="short.nc"):
        refer(path, [archive.add("short.nc", b"123")], {archive.url: archive.options})


def test_names_are_literal_except_over_http(archive, path):
    archive.add("a b.nc", CONTENT[::-1])
    url = archive.add("a%20b.nc")
    refer(path, [url], {archive.url: archive.options})
    expected = [13, 12, 11, 10] if url.startswith("http") else [2, 3, 4, 5]
    assert read(path, {archive.url: archive.options}) == [expected]


def test_one_array_spans_services_and_stores_none_of_their_keys(archive_on, path):
    archives = [archive_on(kind) for kind in ("s3", "gcs", "http")]
    allowed = {archive.url: archive.options for archive in archives}
    repo = refer(path, [archive.add("a.nc", bytes([number] * 8)) for number, archive in enumerate(archives)], allowed)
    assert read(path, allowed) == [[0] * 4, [1] * 4, [2] * 4]
    assert servers.SECRET_KEY not in repr(repo)
    with pytest.raises(txstore.VirtualAccessError):
        read(path, None)


def test_the_longest_prefix_chooses_the_options(minio_server, archive_on, path):
    archive = archive_on("s3")
    refer(path, [archive.add("ours/a.nc")], None)
    wrong = archive.options | {"secret_access_key": "wrong"}
    assert read(path, {archive.url: wrong, f"{archive.url}/ours": archive.options}) == [[2, 3, 4, 5]]
    with pytest.raises(txstore.VirtualSourceError, match="AWS_ACCESS_KEY_ID"):
        read(path, {archive.url: archive.options, f"{archive.url}/ours": wrong})


def test_a_credential_provider_is_asked_again_only_when_its_keys_expire(archive_on, path):
    archive, calls = archive_on("s3"), []
    refer(path, [archive.add("a.nc")], None)

    def provide():
        calls.append(None)
        lifetime = timedelta(hours=1 if len(calls) > 1 else -1)
        keys = {"access_key_id": servers.ACCESS_KEY, "secret_access_key": servers.SECRET_KEY, "token": None}
        return keys | {"expires_at": datetime.now(UTC) + lifetime}

    options = {"endpoint": archive.options["endpoint"], "credential_provider": provide}
    store = txstore.Repository.open(path, allow_virtual={archive.url: options}, cache_bytes=0).readonly_session().store
    assert [values(store) for _ in range(3)] == [[[2, 3, 4, 5]]] * 3
    assert len(calls) == 2


def test_a_failing_credential_provider_is_a_source_error(archive_on, path):
    archive = archive_on("s3")
    refer(path, [archive.add("a.nc")], None)

    def provide():
        raise KeyError("the vault is sealed")

    with pytest.raises(txstore.VirtualSourceError, match="the vault is sealed"):
        read(path, {archive.url: {"endpoint": archive.options["endpoint"], "credential_provider": provide}})


def test_a_server_without_ranges_or_validators_is_checked_by_size(archive_on, path):
    archive = archive_on("http", ranges=False, validators=False)
    refer(path, [archive.add("a.nc")], [archive.url])
    archive.add("a.nc")
    assert read(path, [archive.url]) == [[2, 3, 4, 5]]
    archive.add("a.nc", CONTENT * 2)
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        read(path, [archive.url])
