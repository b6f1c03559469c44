"""Replies that are compressed, lack a length or ignore a range."""

import gzip
import json
import ssl
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import trustme
import zarr

import txstore
from tests.support.no_cloud import DeadEnd
from tests.support.small_array import VALUES, imported, values
from tests.support.static_host import StaticHost
from txstore._storage import clients


def stored_at(site, request):
    path = site / urlsplit(request.path).path.lstrip("/")
    return path.read_bytes() if path.is_file() else None


def without_length(request, data, headers=()):
    request.send_head(200, [("Transfer-Encoding", "chunked"), *headers])
    if request.command == "GET":
        request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))
    return True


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
        data = stored_at(site, request)
        return data is not None and without_length(request, data)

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
    repo, asked = txstore.Repository.create("memory://", allow_virtual=[host.url], cache_bytes=0), []
    with repo.transaction("main", message="Refer") as store:
        zarr.create_array(store, name="a", shape=(2,), dtype="u1", compressors=None)
        store.session.set_virtual_ref("a/c/0", f"{host.url}/file", 100, 2)
    host.quirk = lambda request: request.headers.__delitem__("Range")
    assert values(repo) == [100, 101]
    host.quirk = lambda request: asked.append(request.headers["Range"])
    assert values(repo) == [100, 101]
    assert asked == ["bytes=100-101"]
