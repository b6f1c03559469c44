"""Buckets and web servers as they are: what counts as absent, odd replies, folder markers and signed URLs."""

import contextlib
import gzip
import json
import pickle
import ssl
import warnings
from dataclasses import replace
from datetime import timedelta
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import trustme
import xarray as xr
import zarr
from zarr.storage import ObjectStore, WrapperStore

import txstore
from tests.support import servers
from tests.support.counters import counters, create_counters, messages, session_that_sets
from tests.support.locations import BUCKET
from tests.support.no_cloud import DeadEnd
from tests.support.static_host import StaticHost
from txstore._storage import clients

VALUES = [1, 2, 3, 4, 0, 0]


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    zarr.create_array(folder / "data.zarr", data=np.array(VALUES, "u1"), chunks=(2,), compressors=None)
    return folder


@pytest.fixture
def host(serve, site):
    return serve(StaticHost(site))


def imported(source, allow=None, **arguments):
    repo = txstore.Repository.create("memory://", allow_virtual=allow)
    with repo.transaction("main", message="Import") as store:
        txstore.import_zarr(source, store, group="a", **arguments)
    return repo


def values(repo):
    return zarr.open_array(repo.readonly_session().store, path="a", mode="r")[:].tolist()


def stored_at(site, request):
    path = site / request.path.partition("?")[0].lstrip("/")
    return path.read_bytes() if path.is_file() else None


def without_length(request, data, headers=()):
    request.send_head(200, [("Transfer-Encoding", "chunked"), *headers])
    if request.command == "GET":
        request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))
    return True


# What is absent


@pytest.mark.parametrize("status", [200, 403, 404, 405, 501])
@pytest.mark.parametrize("virtual", [False, True])
def test_what_a_server_says_to_head_never_makes_a_chunk_absent(host, status, virtual):
    host.quirk = lambda request: request.command == "HEAD" and request.refuse(status)
    assert values(imported(f"{host.url}/data.zarr", [host.url], virtual=virtual)) == VALUES


@pytest.mark.parametrize("status", [401, 403, 405, 410])
def test_a_chunk_that_is_refused_stops_an_import(host, status):
    host.quirk = lambda request: request.path.endswith("c/1") and request.refuse(status)
    with pytest.raises(txstore.StorageError, match=str(status)):
        imported(f"{host.url}/data.zarr")


@pytest.mark.parametrize("denied", ["", "/log/0/000000000002"], ids=["everything", "the newest entry"])
def test_a_denial_is_not_the_end_of_the_log(proxied_s3, s3_proxy, tmp_path, denied):
    writer = create_counters(proxied_s3.create())
    reader = proxied_s3.open()
    late = session_that_sets(reader, 0, 5)
    session_that_sets(writer, 0, 1).commit("Newest")
    s3_proxy.quirk = lambda request: denied in request.path and request.refuse(403)
    for action in (reader.readonly_session, lambda: reader.clone(tmp_path / "copy"), lambda: late.commit("Late")):
        with pytest.raises(txstore.StorageError, match="403") as caught:
            action()
        assert "backup" not in str(caught.value)
    s3_proxy.quirk = lambda request: False
    assert counters(reader)[0] == 1


def test_a_host_that_hides_what_is_absent_is_read_until_access_lapses(serve, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    host = serve(StaticHost(site, missing=403))
    reader = txstore.Repository.open(f"{host.url}/repo")
    session_that_sets(writer, 0, 1).commit("Second")
    assert counters(reader)[0] == 1
    host.quirk = lambda request: request.refuse(403)
    with pytest.raises(txstore.StorageError, match="403"):
        reader.readonly_session()


def test_a_host_that_has_said_404_never_means_that_by_403(host, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    reader = txstore.Repository.open(f"{host.url}/repo")
    reader.readonly_session()
    session_that_sets(writer, 0, 1).commit("Second")
    host.quirk = lambda request: not request.path.endswith("000000000000") and request.refuse(403)
    with pytest.raises(txstore.StorageError, match="403"):
        reader.readonly_session()


def test_a_cached_404_in_the_log_is_not_called_loss(host, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    hint = (site / "repo/latest").read_bytes()
    for value in (1, 2):
        session_that_sets(writer, 0, value).commit("More")
    (site / "repo/latest").write_bytes(hint)
    host.quirk = lambda request: request.path.endswith("0002") and request.refuse(404)
    with pytest.raises(txstore.StorageError, match="cache"):
        txstore.Repository.open(f"{host.url}/repo").readonly_session()


# Storage that was never tested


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


# Odd replies


@pytest.mark.parametrize("has_length", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize("is_compressed", [True, False], ids=["gzip", "plain"])
@pytest.mark.parametrize("virtual", [False, True])
def test_replies_may_be_compressed_or_lack_a_length(host, site, has_length, is_compressed, virtual):
    def answer(request):
        if (data := stored_at(site, request)) is None:
            return False
        data, headers = (gzip.compress(data, mtime=0), {"Content-Encoding": "gzip"}) if is_compressed else (data, {})
        return (
            (request.reply_with_object(data, headers) or True)
            if has_length
            else without_length(request, data, headers.items())
        )

    host.quirk = answer
    if is_compressed and virtual:
        with pytest.raises(txstore.TxstoreError, match="cannot be referred to"):
            imported(f"{host.url}/data.zarr", [host.url], virtual=True)
    else:
        assert values(imported(f"{host.url}/data.zarr", [host.url], virtual=virtual)) == VALUES


@pytest.mark.parametrize("virtual", [False, True])
def test_gzip_that_is_an_arrays_own_codec_is_left_on(host, site, virtual):
    zarr.create_array(site / "own.zarr", data=np.array(VALUES, "u1"), chunks=(2,), compressors=zarr.codecs.GzipCodec())

    def label(request):
        data = stored_at(site, request) if "/c/" in request.path else None
        return data and (request.reply_with_object(data, {"Content-Encoding": "gzip"}) or True)

    host.quirk = label
    assert values(imported(f"{host.url}/own.zarr", [host.url], virtual=virtual)) == VALUES


def test_a_login_follows_a_redirect_to_a_reply_without_a_length(host, site):
    (site / "data.zarr").rename(site / "my dätä.zarr")

    def answer(request):
        if request.headers["Authorization"] != "Basic YTpi":
            return request.refuse(404)
        if request.path.startswith("/blob"):
            return without_length(request, (site / unquote(request.path[6:])).read_bytes())
        is_chunk = "/c/" in request.path and (site / unquote(request.path[1:])).exists()
        return is_chunk and request.refuse(302, headers={"Location": f"/blob{request.path}"})

    host.quirk = answer
    options = {"client_options": {"default_headers": {"Authorization": "Basic YTpi"}}}
    url = f"{host.url}/my dätä.zarr"
    assert values(imported(url, storage_options=options)) == VALUES


def send_no_lengths(host, site):
    def answer(request):
        path = site / urlsplit(request.path).path.lstrip("/")
        return path.is_file() and without_length(request, path.read_bytes())

    host.quirk = answer


def test_a_reply_without_a_length_comes_through_the_proxy_too(host, site, serve):
    send_no_lengths(host, site)
    origin = serve(DeadEnd())
    options = {"client_options": {"proxy_url": host.url}}
    assert values(imported(f"{origin.url}/data.zarr", storage_options=options)) == VALUES
    assert not origin.paths


@pytest.mark.parametrize("excludes", ["127.0.0.1", ".example.org, 127.0.0.0/8"])
def test_a_host_that_is_excluded_from_the_proxy_is_asked_directly(host, site, serve, excludes):
    send_no_lengths(host, site)
    proxy = serve(DeadEnd())
    options = {"client_options": {"proxy_url": proxy.url, "proxy_excludes": excludes}}
    assert values(imported(f"{host.url}/data.zarr", storage_options=options)) == VALUES
    assert not proxy.paths


@pytest.mark.parametrize("option", ["root_certificate", "allow_invalid_certificates"])
def test_a_reply_without_a_length_may_come_from_a_host_with_a_private_certificate(site, serve, option):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    host = StaticHost(site)
    host.socket = context.wrap_socket(host.socket, server_side=True)
    send_no_lengths(serve(host), site)
    url = f"https://{host.address}/data.zarr"
    client = {option: authority.cert_pem.bytes() if option == "root_certificate" else True}
    assert values(imported(url, storage_options={"client_options": client})) == VALUES


def test_a_file_that_was_just_there_is_not_absent(host, site):
    def answer(request):
        if "urllib" in request.headers["User-Agent"]:
            return request.refuse(404)
        return request.path.endswith("c/1") and without_length(request, bytes([3, 4]))

    host.quirk = answer
    with pytest.raises(txstore.StorageError, match="404"):
        imported(f"{host.url}/data.zarr")


def test_a_reference_to_part_of_a_compressed_reply_is_refused(host):
    packed = gzip.compress(bytes(5000) + bytes([1, 2]), mtime=0)
    host.quirk = lambda request: request.reply_with_object(packed, {"Content-Encoding": "gzip"}) or True
    repo = txstore.Repository.create("memory://", allow_virtual=[host.url])
    with repo.transaction("main", message="Refer") as store:
        zarr.create_array(store, name="a", shape=(2,), dtype="u1", compressors=None)
        store.session.set_virtual_ref("a/c/0", f"{host.url}/file", 10, 2)
    with pytest.raises(txstore.VirtualSourceError, match="Content-Encoding"):
        values(repo)


@pytest.mark.parametrize(("encoding", "words"), [("br", "Only gzip"), ("gzip", "not valid gzip")])
def test_a_reply_that_cannot_be_decompressed_is_refused(host, encoding, words):
    host.quirk = lambda request: "/c/" in request.path and request.refuse(200, b"??", {"Content-Encoding": encoding})
    with pytest.raises(txstore.StorageError, match=words):
        imported(f"{host.url}/data.zarr")


def test_a_reply_without_a_length_that_breaks_off_is_an_error(host, monkeypatch):
    monkeypatch.setitem(clients.SECONDS_OF_TROUBLE, clients.Trouble.OUTAGE, 0)

    def break_off(request):
        request.send_head(200, [("Transfer-Encoding", "chunked")])
        request.wfile.write(b"1\r\n\x01\r\n" if request.command == "GET" else b"")
        request.close_connection = True
        return True

    host.quirk = lambda request: "/c/" in request.path and break_off(request)
    with pytest.raises(txstore.StorageError):
        imported(f"{host.url}/data.zarr")


def test_gcs_is_asked_for_an_object_that_it_would_decompress_as_it_is_stored(gcs_server):
    data = json.dumps({".zgroup": '{"zarr_format": 2}', ".zattrs": '{"a": 1}'}).encode()
    headers = {"ETag": '"1"', "Last-Modified": "Sun, 09 Sep 2001 01:46:40 GMT"}

    def transcode(request):
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return request.reply_with_object(gzip.compress(data), headers | {"Content-Encoding": "gzip"}) or True
        return without_length(request, data, headers.items())

    gcs_server.quirk, location = transcode, gcs_server.location()
    store = txstore.Repository.create("memory://").writable_session().store
    txstore.import_kerchunk(f"{location.url}/refs.json", store, storage_options=location.options)
    assert zarr.open_group(store).attrs["a"] == 1


def test_ranges_are_asked_for_again_after_one_was_ignored(host, site):
    (site / "file").write_bytes(bytes(range(200)))
    repo, asked = txstore.Repository.create("memory://", allow_virtual=[host.url]), []
    with repo.transaction("main", message="Refer") as store:
        zarr.create_array(store, name="a", shape=(2,), dtype="u1", compressors=None)
        store.session.set_virtual_ref("a/c/0", f"{host.url}/file", 100, 2)
    host.quirk = lambda request: request.headers.__delitem__("Range")
    assert values(repo) == [100, 101]
    host.quirk = lambda request: asked.append(request.headers["Range"])
    assert values(repo) == [100, 101]
    assert asked == ["bytes=100-101"]


# Folder markers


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


# One name on two services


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


# Signed URLs

SIGNATURES = ["sv=1&sp=r&sig=SECRET", "X-Amz-Expires=9&X-Amz-Signature=SECRET", "Expires=9&Signature=SECRET"]


def require_signature(host, query):
    """As a URL that was signed for GET alone."""
    host.quirk = lambda request: not (request.command == "GET" and request.path.endswith(query)) and request.refuse(403)


def holds_secret(folder):
    return any(b"SECRET" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("query", SIGNATURES)
def test_a_signature_is_used_but_not_stored(host, tmp_path, query):
    require_signature(host, query)
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[host.url])
    with pytest.warns(UserWarning, match="not stored"), repo.transaction("main", message="Import") as store:
        txstore.import_zarr(f"{host.url}/data.zarr/?{query}", store, group="a", virtual=True)
    assert values(repo) == VALUES
    assert [each.url for each in repo.list_sources()] == [f"{host.url}/data.zarr/c/{n}" for n in (0, 1)]
    with pytest.raises(txstore.VirtualSourceError, match="end of their allowed prefix"):
        values(txstore.Repository.open(tmp_path / "repo", allow_virtual=[host.url]))
    assert values(txstore.Repository.open(tmp_path / "repo", allow_virtual=[f"{host.url}/data.zarr?{query}"])) == VALUES


def test_what_names_a_file_stays_in_its_url():
    session = txstore.Repository.create("memory://").writable_session()
    with warnings.catch_warnings(action="ignore"):
        for key, query in {"a": "id=1&sig=SECRET", "b": "id=2&sig=SECRET", "c": "token=3&expires=4"}.items():
            session.set_virtual_ref(key, f"https://example.org/get?{query}", 0, 1)
    session.commit("Refer")
    assert [each.url.partition("?")[2] for each in session.repository.list_sources()] == [
        "id=1",
        "id=2",
        "token=3&expires=4",
    ]


def test_a_signed_file_is_imported_and_known_again_under_a_new_signature(host, site, tmp_path):
    xr.Dataset({"a": ("time", np.arange(5000.0))}, {"time": np.arange(5000)}).to_netcdf(site / "day.nc")
    txstore.Repository.create(tmp_path / "repo")
    for query, scanned in (("sig=SECRET1", 1), ("sig=SECRET2", 0)):
        require_signature(host, query)
        repo = txstore.Repository.open(tmp_path / "repo")
        with pytest.warns(UserWarning, match="not stored"), repo.transaction("main", message="Import") as store:
            report = txstore.import_files(f"{host.url}/day.nc?{query}", store, along="time")
        assert report.files_scanned == scanned
    assert "SECRET" not in repr(report)
    assert not holds_secret(tmp_path / "repo")


def test_the_signature_of_a_repository_stays_out_of_errors_encodings_and_exports(host, site, tmp_path):
    with txstore.Repository.create(site / "repo").transaction("main", message="Write") as store:
        txstore.to_store(xr.Dataset({"a": ("x", np.random.default_rng(0).random(5000))}), store)
    require_signature(host, "sig=SECRET")
    url = f"{host.url}/repo?sig=SECRET"
    dataset = xr.open_dataset(url, engine="txstore")
    assert "SECRET" not in repr([dataset.encoding, dataset.a.encoding])
    repo = txstore.Repository.open(url)
    txstore.export_kerchunk(repo.readonly_session().store, tmp_path / "out" / "refs.json", format="json")
    assert not holds_secret(tmp_path / "out")
    for action in (
        repo.writable_session,
        lambda: txstore.Repository.open(f"{host.url}/absent?sig=SECRET"),
        lambda: txstore.Repository.open(f"{host.url}/not here?sig=SECRET"),
        lambda: txstore.Repository.open(f"{host.url}/repo?sig=SECRET-expired"),
        lambda: xr.open_dataset(url, engine="txstore", group="absent"),
    ):
        with pytest.raises(txstore.TxstoreError) as caught:
            action()
        assert "SECRET" not in repr(caught.value)
