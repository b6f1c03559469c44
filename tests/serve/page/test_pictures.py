"""Pictures, lines and values on the web page, judged by NumPy."""

import html
import json
import re

import numpy as np
import pytest
import xarray as xr
import zarr
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount

import txstore
from tests.support.pages import DAYS, INFINITE, MISSING, TOP, UNREAD, commit, fetch, ome_image, put, weather
from tests.support.serving import served
from txstore._api.door import set_key
from txstore._dataset.array import Array


def test_a_picture_has_north_up_and_is_unpacked_and_masked(repo, get):
    with commit(repo) as store:
        weather(store, np.zeros((2, 2, 2)))
        attributes = {"scale_factor": 0.5, "add_offset": 100, "_FillValue": -1, "units": "K"}
        put(store, "g/p", np.array([[[9, 9]] * 2, [[0, 127], [254, -1]]], "i2"), ["time", "lat", "lon"], attributes)
    reply = get("browse", path="g/p", i0=1)
    assert reply.pictures == [[[TOP, MISSING], [0, 126]]]
    assert reply.captions == ["p 100 to 227 K; 1 of 4 missing"] and reply.field("l0") == "2020-01-02"
    assert get("browse", path="g/p", i0=1, x=1, y=2).pictures == [[[0, TOP], [126, MISSING]]]
    assert get("browse", path="g/p", i0=1, r1="0:1", low=100, high=101).pictures == [[[0, TOP]]]


def test_a_line_breaks_where_values_are_missing(repo, get):
    with commit(repo) as store:
        put(store, "line", [0, 1, np.nan, 2], zarr_format=2, fill_value=np.nan)
        put(store, "scalar", np.float32(2.5), attributes={"units": "m"})
    assert 'd="M125.0 300.0L375.0 150.0M875.0 0.0"' in get("browse", path="line").html
    assert "2.5 m" in get("browse", path="scalar").text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (10**5, 10**5), "chunks": (10**5, 10**5), "dtype": "f4"}, "takes 40.0 GB, which is too large"),
        ({"shape": (0, 3), "chunks": (1, 3), "dtype": "f4"}, "is empty"),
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
    assert "Positions stand in for the values of x" in get("browse", path="a").text
    assert asked == ["a"]


def test_a_source_that_is_not_allowed_is_named_without_its_secrets(repo, get, server):
    with commit(repo) as store:
        zarr.create_array(store, name="a", shape=(2, 2), dtype="f4")
        store.session.set_virtual_ref("a/c/0/0", f"{server[0]}/files/a.nc?id=hush", 0, 16)
    reply = get("browse", path="a")
    assert reply.status == 502 and "not allowed to read" in reply.text
    assert f"The source {server[0]}/files/a.nc is one that" in reply.text
    assert f"{server[0]}/files/ 1 chunk not allowed" in reply.text and "hush" not in reply.html


@pytest.mark.parametrize("seed", range(12))
def test_captions_and_pixels_are_of_every_value(repo, get, monkeypatch, seed):
    """With pictures of 7 pixels, any chunks and shards, some of them absent, and any axes and ranges."""
    monkeypatch.setattr("txstore._serve.pages.pictures.planes.MOST_PIXELS", 7)
    if seed % 4 == 3:  # as when the shards are too many to open their indexes
        monkeypatch.setattr("txstore._dataset.occupancy._SHARDS_OPENED", 0)
    random = np.random.default_rng(seed)
    shape, chunks = random.integers(5, 30, 3).tolist(), random.integers(1, 9, 3).tolist()
    fill = [np.nan, 0, 2000][seed % 3]
    values = np.full(shape, fill, float)
    for _ in range(4):
        box = tuple(slice(start := random.integers(length), start + 12) for length in shape)
        values[box] = random.choice([*range(1000), *[np.nan] * 50, np.inf], values[box].shape)
    with commit(repo) as store:
        put(
            store,
            "a",
            values,
            chunks=chunks,
            shards=[2 * each for each in chunks] if seed % 2 else None,
            fill_value=fill,
        )

    for _ in range(4):
        y, x, other = random.permutation(3).tolist()
        at, start = int(random.integers(shape[other])), int(random.integers(3))
        reply = get("browse", path="a", x=x, y=y, low=0, high=TOP * 8, **{f"i{other}": at, f"r{x}": f"{start}:"})
        plane = values.transpose(other, y, x)[at, :, start:]
        finite, counts = (
            plane[np.isfinite(plane)],
            {"missing": np.isnan(plane).sum(), "infinite": np.isinf(plane).sum()},
        )
        phrases = [f"{count} of {plane.size} {what}" for what, count in counts.items() if count]
        if not finite.size:
            assert reply.captions == ["a every value is missing"]
            continue
        ends = " to ".join(f"{end:g}" for end in sorted({finite.min(), finite.max()}))
        assert reply.captions == ["a " + "; ".join(["all " * (not phrases and " " not in ends) + ends, *phrases])]

        [pixels] = np.array(reply.pictures)
        edges = [
            -(-np.arange(count + 1) * length // count) for count, length in zip(pixels.shape, plane.shape, strict=True)
        ]
        for (row, column), shade in np.ndenumerate(pixels):
            cells = plane[edges[0][row] : edges[0][row + 1], edges[1][column] : edges[1][column + 1]]
            if np.isinf(cells).any() or np.isnan(cells).all():
                assert shade == (INFINITE if np.isinf(cells).any() else MISSING)
            else:
                assert min(abs(shade - end / 8) for end in (np.nanmin(cells), np.nanmax(cells))) <= 0.5001


@pytest.mark.parametrize("spike", [250, -250])
def test_thinning_keeps_a_spike_and_pointing_at_it_gives_its_cell(repo, get, spike):
    rain, line = np.ones((721, 1440), "f4"), np.ones(100_000)
    rain[301, 777] = line[54_321] = spike
    with commit(repo) as store:
        put(store, "rain", rain, ["y", "x"], {"units": "mm"})
        put(store, "line", line)
    reply, ends = get("browse", path="rain"), "1 to 250" if spike > 0 else "-250 to 1"
    assert reply.captions == [f"rain {ends} mm"] and reply.pictures[0][301][388] == (TOP if spike > 0 else 0)
    assert (
        f"{spike}.0 mm at y 301, x 777"
        in get(reply.link("Go to the highest" if spike > 0 else "Go to the lowest")).text
    )
    answer = get("value", path="rain", x=1, y=0, r0="300:304", r1="776:780", usual=1).json
    assert answer == {"text": f"{spike}.0 mm at y 301, x 777", "cell": {"i0": "301", "i1": "777"}}
    reply = get("browse", path="line")
    assert reply.captions == [f"line {ends}"] and "L543.5 300.0L543.5 0.0L" in reply.html


@pytest.mark.parametrize("shards", [None, (1, 10_000, 10_000)])
@pytest.mark.parametrize("side", [40_000, 10**12])
def test_a_sparse_array_opens_on_its_data_and_absent_chunks_cost_nothing(repo, get, monkeypatch, shards, side):
    with commit(repo) as store:
        array = zarr.create_array(
            store, name="a", shape=(10, side, side), chunks=(1, 500, 500), shards=shards, dtype="u1"
        )
        array[7, 35_000:35_100, 21_000:21_100] = 9
    cells, read = [], Array.read
    monkeypatch.setattr(Array, "read", lambda self, at: cells.append((found := read(self, at)).size) or found)
    reply = get("browse", path="a")
    assert reply.captions == ["a 0 to 9"] and reply.field("l0") == "7" and "dim_1 35000 to 35499 (500 of" in reply.text
    whole = get(reply.link("Show all"))
    assert whole.captions == ["a 0 to 9"] and "This shows only" not in whole.text and np.max(whole.pictures) == TOP
    assert cells == [500 * 500] * 2


def test_a_slice_that_is_too_dear_is_narrowed_and_says_so_wherever_it_is_moved(repo, get, monkeypatch):
    monkeypatch.setattr("txstore._serve.pages.pictures.bounded_array.MOST_CHUNKS", 30)
    with commit(repo) as store:
        weather(store, np.arange(1, 121)[:, None, None] * np.ones((2, 2)), days=range(120), chunks=(1, 2, 2))
    reply = get("browse", path="t", x=0, y=0)
    assert (
        reply.captions == ["t 1 to 30 K"] and "only time 2020-01-01 to 2020-01-30 (30 of 120). A picture" in reply.text
    )
    later = get(html.unescape(re.search(r'id="next0"[^>]*href="([^"]*)', reply.html)[1]))
    assert later.captions == ["t 31 to 60 K"] and "only time 2020-01-31 to 2020-02-29 (30 of 120)" in later.text
    assert "(30 of 120). A picture" in get("browse", path="t", i0=100, i1=0, i2=0).element("series")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_large_image_is_drawn_from_a_level_and_read_at_its_own(repo, get, zarr_format):
    with commit(repo) as store:
        levels = [(2, 16_000 >> n, 16_000 >> n) for n in range(6)]
        image = ome_image(store, "image", levels, "zyx", zarr_format, chunks=(1, 250, 250))
        for number in range(6):
            image[str(number)][1, :250, :250] = 10 + number
    reply = get("browse", path="image/0", x=2, i0=1)
    assert reply.captions == ["0 0 to 14, in /image/4"] and np.shape(reply.pictures[0]) == (1000, 1000)
    assert "Shape z 2 × y 16,000 × x 16,000" in reply.text and "z 2 × y 500 × x 500" in get("browse", path="image").text
    assert "/image/4'" in reply.snippets["zarr"]
    assert get("browse", path="image/0", x=2, i0=1, r1="0:8000", r2="0:8000").captions == ["0 0 to 13, in /image/3"]
    assert get("browse", path="image/0", x=2, i0=1, r1="0:200", r2="0:200").captions == ["0 all 10"]
    assert get("value", path="image/0", x=2, i0=1, r1="16:32", r2="0:16").json["text"] == "10 at z 1, y 16, x 0"


def test_zeros_in_ome_zarr_and_infinities_are_not_missing(repo, get):
    with commit(repo) as store:
        image = ome_image(store, "image", [np.array([[0, 3]], "u2")], "yx", 2)
        image["0"].attrs["_ARRAY_DIMENSIONS"] = ["y", "x"]
        put(store, "a", [[-np.inf, 1], [2, np.inf]])
    assert get("browse", path="image/0").captions == ["0 0 to 3"]
    reply = get("browse", path="a")
    assert reply.captions == ["a 1 to 2; 2 of 4 infinite"] and reply.pictures == [[[INFINITE, 0], [TOP, INFINITE]]]
    assert "-inf at dim_0 0, dim_1 0" in get(reply.link("Go to an infinity")).text


RISING, FALLING = [1.0, 2, 3], [3.0, 2, 1]


@pytest.mark.parametrize(
    ("name", "labels", "attributes", "latitudes", "is_turned"),
    [
        ("lat", FALLING, {}, None, False),
        ("y", RISING, {"units": "m"}, None, True),
        ("y", RISING, {}, None, True),
        ("y", RISING, {"units": "µm"}, None, False),
        ("y", None, {}, None, False),
        ("rlat", RISING, {"units": "degrees"}, None, True),
        ("row", RISING, {"standard_name": "projection_y_coordinate"}, FALLING, True),
        ("south_north", None, {}, RISING, True),
        ("j", RISING, {}, FALLING, False),
        ("y", RISING, {}, FALLING, False),
        ("y", RISING, {}, [80, 90, 80], True),
        ("level", RISING, {}, None, False),
        ("height", RISING, {"positive": "up"}, None, True),
        ("level", FALLING, {"units": "hPa"}, None, True),
    ],
)
def test_north_is_up(repo, get, name, labels, attributes, latitudes, is_turned):
    with commit(repo) as store:
        put(store, "a", [[0.0, 0], [1, 1], [2, 2]], [name, "x"], {"coordinates": "XLAT"})
        if labels:
            put(store, name, labels, [name], attributes)
        if latitudes:
            put(store, "XLAT", np.outer(latitudes, [1, 1]), [name, "x"], {"units": "degree_north"})
    reply = get("browse", path="a", i0=0, i1=1)
    assert reply.pictures[0][0][0] == (TOP if is_turned else 0)
    assert ("XLAT" in re.search('class="readout".*', reply.html)[0]) == bool(latitudes)


def test_pixels_keep_their_proportions(repo, get):
    with commit(repo) as store:
        put(store, "tall", np.ones((300, 100)))
        put(store, "flat", np.ones((20, 200)), ["y", "x"])
        put(store, "thread", np.ones((2, 200)), ["y", "x"])
        put(store, "g/lat", np.arange(10) * 2, ["lat"], {"units": "degrees_north"})
        put(store, "g/lon", (np.arange(10) * 8 + 340) % 360, ["lon"], {"units": "degrees_east"})
        put(store, "g/map", np.ones((10, 10)), ["lat", "lon"])
        ome_image(store, "stack", [np.ones((5, 40, 40), "u2")], "zyx", scale=[2, 0.5, 0.5])
    heights = {path: get("browse", path=path).heights[0] for path in ("tall", "flat", "g/map", "stack/0")}
    assert heights == {"tall": 3, "flat": 0.1, "g/map": 0.25, "stack/0": 1}
    assert get("browse", path="stack/0", x=2, y=0).heights == [0.5]
    assert "stretched" in get("browse", path="thread").text and "stretched" not in get("browse", path="flat").text


def test_hours_stay_numbers_and_large_integers_stay_exact(repo, get):
    with commit(repo) as store:
        hours = np.array([[0.5, 7.5]])
        xr.Dataset({"sun": (("y", "x"), hours, {"units": "hours"})}, {"x": ("x", [6, 12], {"units": "hours"})}).to_zarr(
            store, consolidated=False
        )
        put(store, "big", np.array([2**63 + 1, 2**63 + 3], "u8"))
    reply = get("browse", path="sun", l1="12")
    assert reply.captions == ["sun 0.5 to 7.5 hours"] and "7.5 hours at y 0, x 12 hours" in reply.text
    assert not re.search(r"\d:\d\d:\d\d", reply.text)
    assert get("browse", path="big").captions == [f"big {2**63 + 1} to {2**63 + 3}"]


@pytest.mark.parametrize("dimensions", [None, ["y", "x", "band"], ["band", "y", "x"]])
def test_a_photograph_is_drawn_in_colour(repo, get, dimensions):
    photograph = np.random.default_rng(0).integers(0, 256, (5, 6, 3), "u1")
    axis = dimensions.index("band") if dimensions else 2
    with commit(repo) as store:
        put(store, "a", np.moveaxis(photograph, 2, axis), dimensions)
    assert (np.array(get("browse", path="a").pictures[0])[..., :3] == photograph).all()
    green = get("browse", path="a", colours="scale", low=0, high=TOP, **{f"i{axis}": 1}).pictures
    assert (green[0] == photograph[..., 1].clip(max=TOP)).all()
    rows, columns = (f"r{each}" for each in range(3) if each != axis)
    answer = get("value", path="a", **{rows: "2:3", columns: "4:5"}).json["text"]
    assert answer.startswith(", ".join(map(str, photograph[2, 4])) + " at ")


def test_ids_each_have_a_colour(repo, get):
    few, many = np.array([[0, 1], [2, 5000]], "u4"), np.r_[:19, 5000].reshape(4, 5)
    with commit(repo) as store:
        put(store, "few", few)
        put(store, "counts", many)
        put(store, "nuclei", many.repeat(4, axis=1))
        put(store, "apart", np.array([[0, 1], [252, 5000]]))
        ome_image(store, "cells", [many], "yx", attributes={"image-label": {}})
        put(
            store,
            "cover",
            np.array([[1, 2]] * 2, "i1"),
            attributes={"flag_values": [1, 2], "flag_meanings": "sea land"},
        )

    def shades(**query):
        return len(np.unique(get("browse", **query).pictures))

    assert (shades(path="few"), shades(path="cells/0"), shades(path="counts", colours="ids")) == (4, 20, 20)
    assert shades(path="counts") == shades(path="cells/0", colours="scale") == 3
    assert (shades(path="nuclei"), shades(path="apart")) == (20, 4)
    assert "1 sea 2 land" in get("browse", path="cover").text


@pytest.mark.parametrize(
    ("labels", "attributes", "typed", "position", "is_meant"),
    [
        (np.arange(100_000), {"units": "hours since 2000-01-01"}, "2010-06-01T03:00", 91_299, True),
        (np.arange(9) + 0.5, DAYS, "2020-01-04", 3, True),
        (np.arange(9) + 0.5, DAYS, "2020/1/5", 4, True),
        (np.arange(4) / 4 + 5_000_000.5, {"units": "m"}, "5000000.75", 1, True),
        (np.arange(3) + 2**60, {}, str(2**60 + 9), 2, False),
        (np.arange(90), DAYS | {"calendar": "360_day"}, "2020-02-30", 59, True),
        (np.arange(9), DAYS, "2031-01-01", 8, False),
        (np.array(["2020-01-01", "2020-01-02"], "M8[ns]"), {}, "2020-01-02", 1, True),
        (np.arange(9) * 6, {"units": "hours", "dtype": "timedelta64[ns]"}, "36h", 6, True),
        (np.array([0.3, 0.2, 0.1], "f4"), {}, "0.1", 2, True),
        (np.array([850, 500, 250]), {"units": "hPa"}, "450.5", 1, False),
        (np.arange(360.0), {"units": "degrees_east"}, "-3", 357, True),
        (np.array([f"station {n}" for n in range(500)], "T"), {}, "station 499", 499, True),
        (np.array([f"Station {n}" for n in range(500)], "T"), {}, "station 77", 77, False),
    ],
)
def test_a_step_is_chosen_by_typing_its_label(repo, get, labels, attributes, typed, position, is_meant):
    with commit(repo) as store:
        put(store, "n", labels, ["n"], attributes)
        put(store, "a", np.arange(len(labels))[:, None, None] * np.ones((2, 2), int), ["n", "y", "x"], {"units": "K"})
    reply = get("browse", path="a", x=2, y=1, l0=typed, i0=1)
    assert reply.captions == [f"a all {position} K"] and ("The nearest is" not in reply.text) == is_meant
    assert get("browse", path="a", x=2, y=1, l0=reply.field("l0")).captions == reply.captions
    refused = get("browse", path="a", x=2, y=1, l0="<nonsense>", i0=1)
    assert refused.captions == ["a all 1 K"] and "“<nonsense>”" in refused.text


def test_text_is_shown_a_page_at_a_time(repo, get):
    with commit(repo) as store:
        put(store, "id", [7, 8], ["id"])
        put(store, "name", np.array(["Oslo", "Tromsø"], "T"), ["id"])
        put(store, "many", np.array([f"n{number}" for number in range(450)], "T").reshape(150, 3))
        put(store, "complex", [1 + 2j])
    assert (
        "id Value 7 Oslo 8 Tromsø" in get("browse", path="name").text and "(1+2j)" in get("browse", path="complex").text
    )
    seen, reply = [], get("browse", path="many")
    while seen.extend(re.findall(r">n(\d+)<", reply.html)) or reply.has_link("Later rows"):
        reply = get(reply.link("Later rows"))
    assert ">n449<" in get("browse", path="many", l0="140").html
    assert seen == [*map(str, range(450))] and ">n198<" in get(reply.link("Earlier rows")).html


def test_sources_that_are_out_of_reach_are_given_up_and_no_other_is_blamed(tmp_path, server, serve, monkeypatch):
    monkeypatch.setattr("txstore._dataset.partial_reads._PATIENCE_SECONDS", 0)
    monkeypatch.setattr("txstore._dataset.partial_reads._CELLS_IN_FLIGHT", 1)
    monkeypatch.setattr("txstore._dataset.boxes.BOX_CELLS", 1)
    host = serve(served(Starlette(routes=[Mount("/", PlainTextResponse("No.", 403))])))
    writer = txstore.Repository.create(tmp_path / "repo")
    with commit(writer) as store:
        zarr.create_array(store, name="a", shape=(3,), chunks=(1,), dtype="f8", compressors=None)
        for step in range(3):
            store.session.set_virtual_ref(f"a/c/{step}", f"{host}/{step}.bin", 0, 8)
    url, apps = server
    apps[:] = [txstore.asgi_app(txstore.Repository.open(tmp_path / "repo", allow_virtual=[host]))]
    text = fetch(f"{url}/browse?path=a").text
    assert "/0.bin is out of reach. That took so long that 2 more chunks went untried." in text and "1.bin" not in text


def test_a_missing_source_is_named_and_blanks_only_its_own_steps(tmp_path, server, monkeypatch):
    monkeypatch.setattr("txstore._dataset.partial_reads._PATIENCE_SECONDS", 0)  # which only waiting uses up
    folder = tmp_path / "files"
    folder.mkdir()
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[folder])
    with commit(repo) as store:
        weather(store, np.zeros((120, 2, 2)), days=range(120), chunks=(1, 1, 2), compressors=None)
        for day, row in np.ndindex(120, 2):
            (file := folder / f"{day}-{row}.bin").write_bytes(np.full(2, day + row / 2).tobytes())
            store.session.set_virtual_ref(f"t/c/{day}/{row}/0", file, 0, 16)
    (folder / "50-1.bin").unlink()
    url, apps = server
    apps[:] = [txstore.asgi_app(repo)]

    reply = fetch(f"{url}/browse?path=t&i1=1&i2=0")
    assert reply.status == 200 and reply.captions[1].endswith("lat 10, lon 0 0.5 to 119.5 K; 1 of 120 cannot be read")
    assert f"1 chunk at time 2020-02-20 cannot be read. The source {folder.as_uri()}/50-1.bin is missing" in reply.text
    reply = fetch(f"{url}/browse?path=t&i0=50")
    assert reply.status == 200 and reply.pictures == [[[UNREAD] * 2, [TOP // 2] * 2]] and "50-1.bin" in reply.text
    assert fetch(f"{url}/value?path=t&i0=50&r1=1:2").json["text"].startswith("unreadable at time 2020-02-20")

    for file in folder.glob("*-0.bin"):
        file.unlink()
    reply = fetch(f"{url}/browse?path=t&x=0&y=0")
    assert reply.status == 502 and reply.text.count("is missing") == 5 and "Nor can 115 more chunks" in reply.text


def test_a_section_has_its_depth_down_and_opens_on_a_step_that_has_data(repo, get):
    values = np.full((100, 3, 2), np.nan)
    values[70] = [[0, 0], [1, 1], [2, 2]]
    with commit(repo) as store:
        put(store, "a", values, ["time", "depth", "lat"], chunks=(50, 3, 2), fill_value=np.nan)
    reply = get("browse", path="a")
    assert reply.field("l0") == "70" and reply.pictures == [[[0, 0], [TOP // 2] * 2, [TOP, TOP]]]
    assert get("value", path="a", before="nope").status == get("value", path="a", rev="nope").status == 404


def test_midnight_is_not_taken_for_another_time_of_its_day(repo, get):
    opened = []
    for hours in ([0, 18, 24], [18, 24]):
        with commit(repo) as store:
            weather(store, np.ones((len(hours), 2, 2)), days=np.array(hours) / 24)
        opened.append(get("browse", path="t"))
    assert "The nearest is 2020-01-01 18:00:00" in get(opened[0].link("Show it as it is now")).text


def test_one_end_of_a_scale_fits_any_slice(repo, get):
    with commit(repo) as store:
        put(store, "dry", np.zeros((2, 2)))
    assert all(get("browse", path="dry", **end).captions == ["dry all 0"] for end in ({"low": 0}, {"high": -1}))
