"""The web page, over HTTP."""

import base64
import html
import io
import json
import re
import urllib.error
import urllib.request
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode, urljoin

import numpy as np
import pytest
import zarr
from PIL import Image
from starlette.applications import Starlette
from starlette.routing import Mount

import txstore
from tests.support.serving import served
from txstore._api.door import set_key
from txstore._dataset.array import Array

MISSING = 255
DAYS = {"units": "days since 2020-01-01"}


class Reply(NamedTuple):
    status: int
    html: str
    headers: dict

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def pictures(self):
        """The shade of each pixel, from 0 to 254."""
        found = re.findall(r'<image href="data:image/png;base64,([^"]*)"', self.html)
        return [np.array(Image.open(io.BytesIO(base64.b64decode(data)))).tolist() for data in found]

    def link(self, text):
        return html.unescape(re.search(rf'href="([^"]*)"[^<]*{text}', self.html)[1])


def fetch(url, headers=None):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers or {}))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return Reply(reply.status, reply.read().decode(), reply.headers)


@pytest.fixture(scope="module")
def server():
    """One for all the tests, as stopping takes a while. Each puts its own app in."""
    apps = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await apps[-1](scope, receive, send)

    with served(app) as url:
        yield url, apps


@pytest.fixture
def get(repo, server):
    url, apps = server
    apps[:] = [txstore.asgi_app(repo)]
    return lambda screen="", headers=None, **query: fetch(
        urljoin(f"{url}/", f"{screen}?{urlencode(query)}" if query else screen), headers
    )


def put(store, name, values, dimensions=None, attributes=None, **options):
    options |= {"dimension_names": dimensions, "attributes": attributes, "overwrite": True}
    zarr.create_array(store, name=name, data=np.asarray(values), **options)


def commit(repo, branch="main", message="Change"):
    return repo.transaction(branch, message=message)


def weather(store, values, days=(0, 1), lat=(-10, 10), units="K", **options):
    put(store, "time", days, ["time"], DAYS)
    put(store, "lat", lat, ["lat"], {"units": "degrees_north"})
    put(store, "t", np.array(values, float), ["time", "lat", "lon"], {"units": units}, **options)


def test_history_is_paged_and_has_every_branch(repo, get):
    repo.create_branch("side/one")
    with commit(repo, "side/one", "On the side") as store:
        put(store, "a", [1])
    session = repo.writable_session()
    for number in range(55):
        session.commit(f"Number {number}.", allow_empty=True)
    repo.create_tag("v1")
    first = get()
    assert "Number 54. main v1" in first.text and "Number 4." not in first.text
    second = get(first.link("Older"))
    assert "Number 4." in second.text and "On the side side/one" in second.text and "Older" not in second.text
    assert "Number" not in get(rev="side/one").text
    assert "side/one branch" in get("refs").text
    assert "default-src 'none'" in first.headers["Content-Security-Policy"]


def test_the_tree_is_folded_and_paged_and_hides_bookkeeping(repo, get):
    with commit(repo) as store:
        put(store, "g/inner", np.ones((2, 3), "i2"), ["y", "x"])
        for number in range(100):
            set_key(store.session, f"key{number:03}", b"x")
        set_key(store.session, ".exported", b"x")
        set_key(store.session, "g/.imported/files", b"x")
    folded = get("browse")
    assert "inner" not in folded.text and "key099" not in folded.text and ".exported" not in folded.text
    assert "key099" in get(folded.link("Next")).text
    unfolded = get(folded.link("Unfold g")).text
    assert re.search("inner y 2 . x 3 int16 1 inline", unfolded) and ".imported" not in unfolded
    assert not re.search("[.](im|ex)ported", get("commit").text + get("commit", page=2).text)


def test_a_picture_has_north_up_and_is_unpacked_and_masked(repo, get):
    with commit(repo) as store:
        weather(store, np.zeros((2, 2, 2)))
        attributes = {"scale_factor": 0.5, "add_offset": 100, "_FillValue": -1, "units": "K"}
        put(store, "g/p", np.array([[[9, 9]] * 2, [[0, 127], [254, -1]]], "i2"), ["time", "lat", "lon"], attributes)
    reply = get("browse", path="g/p", i0=1)
    assert reply.pictures == [[[254, MISSING], [0, 127]]]
    assert "100 to 227 K" in reply.text and "missing" in reply.text and "selected>2020-01-02<" in reply.html
    assert get("browse", path="g/p", i0=1, x=1, y=2).pictures == [[[0, 254], [127, MISSING]]]
    assert get("browse", path="g/p", i0=1, r1="0:1", low=100, high=101).pictures == [[[0, 254]]]


def test_a_line_breaks_where_values_are_missing(repo, get):
    with commit(repo) as store:
        put(store, "line", [0, 1, np.nan, 2], zarr_format=2, fill_value=np.nan)
        put(store, "scalar", np.float32(2.5), attributes={"units": "m"})
    assert 'd="M125.0 400.0L375.0 200.0M875.0 0.0"' in get("browse", path="line").html
    assert "2.5 m" in get("browse", path="scalar").text


@pytest.mark.parametrize("shards", [None, (1, 10_000, 10_000)])
def test_a_picture_of_a_huge_array_is_a_subsampled_window(repo, get, monkeypatch, shards):
    with commit(repo) as store:
        zarr.create_array(store, name="a", shape=(10, 10**12, 10**12), chunks=(1, 500, 500), shards=shards, dtype="f4")
    asked, read = [], Array.read
    monkeypatch.setattr(Array, "read", lambda self, at: asked.append(at) or read(self, at))
    reply = get("browse", path="a")
    assert "This is a window" in reply.text and "Subsampled" in reply.text and "at most 128.0 MB" in reply.text
    [(_, rows, columns)] = asked
    assert 30 < len(set(rows // 500)) * len(set(columns // 500)) <= 128
    assert max(np.shape(reply.pictures[0])) <= 1024


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (10**5, 10**5), "chunks": (10**5, 10**5), "dtype": "f4"}, "takes 40.0 GB, which is too large"),
        ({"shape": (0, 3), "chunks": (1, 3), "dtype": "f4"}, "is empty"),
        ({"shape": (3,), "dtype": str}, "holds text"),
        ({"shape": (3,), "dtype": "c8"}, "holds complex64"),
        ({"shape": (3, 3), "dtype": "f4", "fill_value": np.nan}, "every value is missing"),
    ],
)
def test_what_cannot_be_drawn_is_explained(repo, get, options, words):
    with commit(repo) as store:
        zarr.create_array(store, name="a", **options)
    for screen in ("browse", "change"):
        reply = get(screen, path="a")
        assert reply.status == 200 and words in reply.text


@pytest.mark.parametrize(
    "values",
    [
        [[-1.7e308, 1.7e308], [np.inf, 0]],
        [[5e-324, 0], [0, 0]],
        [[True, False], [False, True]],
        np.array([[2**64 - 1, 2**64 - 5000], [0, 1]], "u8"),
        np.array([["2020-01-01", "NaT"], ["2021-01-01", "2022-01-01"]], "M8[ns]"),
    ],
)
def test_extreme_values_are_drawn(repo, get, values):
    for rows in (values, values[::-1]):
        with commit(repo) as store:
            put(store, "a", rows)
    assert len(get("change", path="a").pictures) == 3
    assert get("browse", path="a", x=0, y=0).status == 200


def test_pickles_are_never_decoded(repo, get, monkeypatch):
    document = {"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "<f8", "order": "C", "fill_value": 0}
    with commit(repo) as store:
        set_key(store.session, "x/.zarray", json.dumps(document | {"compressor": {"id": "pickle"}}).encode())
        set_key(store.session, "x/.zattrs", b'{"_ARRAY_DIMENSIONS": ["x"]}')
        put(store, "a", [1, 2], ["x"])
    asked, read = [], Array.read
    monkeypatch.setattr(Array, "read", lambda self, at: asked.append(self.info.path) or read(self, at))
    assert "pickle" in get("browse", path="x").text
    assert "Positions stand in for the labels of x" in get("browse", path="a").text
    assert asked == ["a"]


def test_a_source_that_is_not_allowed_is_named_without_its_secrets(repo, get, server):
    with commit(repo) as store:
        zarr.create_array(store, name="a", shape=(2, 2), dtype="f4")
        store.session.set_virtual_ref("a/c/0/0", f"{server[0]}/files/a.nc?id=hush", 0, 16)
    reply = get("browse", path="a")
    assert reply.status == 502 and "not allowed to read" in reply.text
    assert f"{server[0]}/files/ 1 chunk not allowed" in reply.text and "hush" not in reply.html


def test_expired_snapshots_are_explained(repo, get):
    for value in (1, 2):
        with commit(repo) as store:
            put(store, "a", [value])
    repo.expire_snapshots(datetime.now(UTC))
    assert "expired" in get().text and "before this one has expired" in get("commit").text
    assert "This snapshot has expired" in get("commit", rev="main~1").text
    assert get("browse", rev="main~1").status == get("change", path="a").status == 410


def test_bad_queries_are_explained(repo, get):
    with commit(repo) as store:
        weather(store, np.ones((2, 2, 2)))
    bad = [{"i0": 2}, {"i0": "-1"}, {"x": "lat"}, {"r1": "5:"}, {"r1": "1"}, {"low": "nan"}, {"low": 2, "high": 1}]
    for screen in ("browse", "change"):
        for query in bad:
            reply = get(screen, path="t", **query)
            assert reply.status == 400 and "must be" in reply.text, query
        for query in [
            {"rev": "nope"},
            *({"path": path} for path in ("nope", "../t", "a//b", "t/c", "\0", "t/zarr.json")),
        ]:
            assert get(screen, **query).status == 404, query
    assert (get(page="x").status, get(page=9).status, get("commit", parent=2).status) == (400, 404, 400)
    assert get("commit?screen=x&self=x").status == 200


def test_a_change_opens_on_the_slice_that_changed(repo, get):
    values = np.zeros((4, 2, 2))
    values[:, 0, 0] = 1
    with commit(repo) as store:
        weather(store, values, days=range(4), chunks=(2, 2, 2))
    with commit(repo) as store:
        zarr.open_array(store, path="t")[1] = [[0, 0], [0, 2]]
        zarr.open_array(store, path="t")[3, 0, 0] = 5
    reply = get(get("commit").link("/t<"))
    assert "selected>2020-01-02<" in reply.html and "2 of the 4 values shown differ" in reply.text
    assert reply.pictures == [[[0, 0], [127, 0]], [[0, 254], [0, 0]], [[127, 254], [64, 127]]]
    assert "selected>2020-01-04<" in get(reply.link("Next change")).html


def test_one_changed_cell_is_found_in_a_huge_array(repo, get):
    with commit(repo) as store:
        zarr.create_array(store, name="a", shape=(10**7, 10**7), chunks=(100, 100), dtype="u1")
    with commit(repo) as store:
        zarr.open_array(store, path="a")[7_654_321, 1_234_567] = 1
    reply = get("change", path="a")
    assert "1 of the" in reply.text and "This is a window" in reply.text
    assert "Subsampled" not in get(reply.link("Zoom to the change")).text


def test_cells_are_subtracted_only_from_those_with_the_same_labels(repo, get):
    values = np.arange(12).reshape(3, 2, 2)

    def after(*arguments, **options):
        repo.reset_branch("main", start)
        with commit(repo) as store:
            weather(store, *arguments, **options)
        return get("change", rev=repo.lookup_branch("main"), path="t")

    with commit(repo) as store:
        weather(store, values[:2])
    start = repo.lookup_branch("main")

    assert "there was no time 2020-01-03 before" in after(values[1:], days=(1, 2)).text
    assert "None of the values shown differs" in get("change", path="t", x=2, i0=0).text
    assert "None of the values shown differs" in after(values[:2, ::-1], lat=(10, -10)).text
    assert after(values[:2], lat=(-10, 20)).pictures[2] == [[MISSING, MISSING], [127, 127]]
    for reply in (after(values[:2], lat=(1, 2)), after(values[:2], units="degC")):
        assert len(reply.pictures) == 2 and "nothing is subtracted" in reply.text


def test_a_commit_lists_moves_removals_and_attributes(repo, get):
    with commit(repo) as store:
        put(store, "a", [1, 2], attributes={"note": "old"})
        put(store, "gone", [1])
    with commit(repo) as store:
        store.session.move("a", "b")
        zarr.open_array(store, path="b").attrs["note"] = "new"
        store.delete_dir_sync("gone")
    reply = get("commit")
    assert "moved /b from /a; attributes note" in reply.text and get(reply.link("/gone")).status == 200
    assert "note old new" in get(reply.link("/b<")).text


def test_snippets_name_the_snapshot_where_a_proxy_shows_it(repo, get):
    with commit(repo) as store:
        put(store, "a b/t", [1], ["x"])
    headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "data.example, inner", "X-Forwarded-Prefix": "/w/"}
    text, top, tip = get("browse", headers, path="a b/t").text, "https://data.example/w", repo.lookup_branch("main")
    assert f'url = "{top}/stored/{tip}/a%20b" ds = xr.open_zarr(url) ds["t"]' in text
    assert f'ZARR:"/vsicurl/{top}/v2/{tip}/a%20b"' in text and f"zarr3://{top}/stored/{tip}/a%20b/t" in text
    assert "it's" not in get("browse", {"X-Forwarded-Host": "it's", "X-Forwarded-Prefix": "it's"}).text


def test_every_link_works_below_a_prefix(repo, server):
    url, apps = server
    repo.create_branch("a/b&c #d")
    with commit(repo, "a/b&c #d") as store:
        put(store, "g?=%41/x+y #é", [[1, 2], [3, 4]], attributes={"half": "\ud800"})
    apps[:] = [Starlette(routes=[Mount("/my/data", txstore.asgi_app(repo))])]
    waiting, seen, texts = [f"{url}/my/data/"], set(), []
    while waiting:
        if (page := waiting.pop()) not in seen:
            seen.add(page)
            reply = fetch(page)
            assert reply.status == 200 and page.startswith(f"{url}/my/data/"), page
            texts.append(reply.text)
            links = re.findall(r'(?:href|src)="(?!data:|#)([^"#]*)', reply.html)
            waiting += [urljoin(page, html.unescape(link)) for link in links]
    assert any(f"zarr3://{url}/my/data/stored/" in text for text in texts)


@pytest.mark.parametrize("most_chunks", [4, 1])
def test_a_change_has_the_figures_of_a_diff_of_values_if_they_are_quick_to_get(repo, serve, monkeypatch, most_chunks):
    monkeypatch.setattr("txstore._serve.pages.site.MOST_CHUNKS", most_chunks)
    for values in ([1.0, 2, 3, 4], [1.0, 2.5, 3, 7]):
        with repo.transaction(message="Save") as store:
            zarr.create_array(store, name="line", data=np.array(values), chunks=(1,), overwrite=True)
    with urllib.request.urlopen(f"{serve(served(txstore.asgi_app(repo)))}/change?rev=main&path=line") as reply:
        words = " ".join(re.sub("<[^>]*>", " ", reply.read().decode()).split())
    has_figures = "Cells changed 2 Largest difference 3 Mean difference 1.75 Along dim_0 1 to 3" in words
    assert (has_figures, "Too much has changed" in words) == (most_chunks == 4, most_chunks == 1)
