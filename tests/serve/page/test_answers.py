"""Reading values off the web page in headless Chromium, judged by NumPy.

The repository and its sources are in a bucket, and the page is below a path, as it is behind a proxy.
"""

import re

import numpy as np
import pytest
import xarray as xr
import zarr
from playwright.sync_api import expect

import txstore
from tests.support.pages import commit, put
from tests.support.serving import served

pytestmark = pytest.mark.slow

PREFIX = "/team/weather"
DAYS = np.arange("2025-01-01", "2025-01-13", dtype="M8[D]")
LAT, LON = np.arange(-40, 41, 10), np.arange(0, 120, 10)
AIR = np.random.default_rng(0).normal(280, 10, (len(DAYS), len(LAT), len(LON))).astype("f4")
LOST = 9


def behind_a_proxy(app):
    """Strips the prefix from each path and tells of it in a header, as nginx does."""

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            assert scope["path"].startswith(f"{PREFIX}/")
            headers = [*scope["headers"], (b"x-forwarded-prefix", PREFIX.encode())]
            paths = {name: scope[name][len(PREFIX) :] for name in ("path", "raw_path")}
            await app(scope | paths | {"headers": headers}, receive, send)

    return proxy


@pytest.fixture(scope="module")
def bucket(s3_server, tmp_path_factory):
    files, folder = s3_server.location(), tmp_path_factory.mktemp("days")
    for number, day in enumerate(DAYS):
        air = (("time", "lat", "lon"), AIR[[number]], {"units": "K"})
        xr.Dataset({"air": air}, {"time": [day.astype("M8[ns]")], "lat": LAT, "lon": LON}).to_netcdf(folder / "day.nc")
        files.objects().put(f"{day}.nc", (folder / "day.nc").read_bytes())
    place = s3_server.location()
    with commit(place.create(allow_virtual={files.url: files.options})) as store:
        txstore.import_files(f"{files.url}/*.nc", store, along="time", storage_options=files.options)
        rain = np.ones((721, 1440), "f4")
        rain[301, 777] = 250
        put(store, "big/rain", rain, ["y", "x"], {"units": "mm"})
        put(store, "big/tall", np.ones((300, 100)))
        assert store.session.chunk_stats("air").virtual == len(DAYS)
    files.objects().delete(f"{DAYS[LOST]}.nc")
    return place.open(allow_virtual={files.url: files.options})


@pytest.fixture(scope="module")
def url(bucket):
    with served(behind_a_proxy(txstore.asgi_app(bucket))) as root:
        yield root + PREFIX


def middle_of(canvas, row, column, shape):
    box = canvas.bounding_box()
    return {"x": (column + 0.5) / shape[1] * box["width"], "y": (row + 0.5) / shape[0] * box["height"]}


def on_the_map(canvas, lat, lon):
    return middle_of(canvas, len(LAT) - 1 - lat, lon, AIR.shape[1:])  # north is up


def said_of(day, lat, lon):
    return f"{AIR[day, lat, lon]!s} K at time {DAYS[day]}, lat {LAT[lat]}, lon {LON[lon]}"


def range_of(values):
    return f"{values.min():.5g} to {values.max():.5g} K"


def test_hovering_gives_the_exact_value_and_a_tap_its_series(page, url):
    page.goto(f"{url}/browse?path=air&l0={DAYS[3]}")
    canvas, readout = page.locator(".canvas").first, page.locator(".readout").first
    expect(page.locator("figcaption")).to_have_text(f"air {range_of(AIR[3])}")
    for lat, lon in [(0, 0), (8, 11), (2, 7)]:
        canvas.hover(position=on_the_map(canvas, lat, lon))
        expect(readout).to_have_text(said_of(3, lat, lon))

    canvas.tap(position=on_the_map(canvas, 5, 2))
    series = page.locator("#series")
    expect(series.locator("figcaption")).to_contain_text(
        f"{range_of(np.delete(AIR[:, 5, 2], LOST))}; 1 of 12 cannot be read"
    )
    expect(series).to_contain_text(
        re.compile(f"at time {DAYS[LOST]} cannot be read. The source s3://.*/{DAYS[LOST]}.nc is missing")
    )
    expect(readout).to_have_text(said_of(3, 5, 2))

    line = series.locator(".canvas")
    line.click(position=middle_of(line, 0, 7, (1, len(DAYS))))
    expect(page.locator("#l0")).to_have_value(str(DAYS[7]))
    expect(readout).to_have_text(said_of(7, 5, 2))

    names = {}
    exec(page.locator(".snippet pre").first.inner_text(), names)
    np.testing.assert_array_equal(names["shown"], AIR[7])


def test_a_place_is_typed_without_a_pause(page, url):
    page.goto(f"{url}/browse?path=air")
    page.locator("#l1").focus()
    page.keyboard.type("21")
    page.keyboard.press("Tab")
    page.keyboard.type("49.000000\n", delay=60)
    expect(page.locator(".readout").first).to_have_text(said_of(0, 6, 5))


@pytest.mark.parametrize("width", [375, 1200])
def test_a_single_cell_can_be_pointed_at_and_pixels_are_square(page, url, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{url}/browse?path=big/rain")
    canvas = page.locator(".canvas")
    canvas.hover(position=middle_of(canvas, 301, 777, (721, 1440)))
    expect(page.locator(".readout")).to_have_text("250.0 mm at y 301, x 777")
    for path, height in (("rain", 721 / 1440), ("tall", 3)):
        page.goto(f"{url}/browse?path=big/{path}")
        box = page.locator(".picture").bounding_box()
        assert box["height"] / box["width"] == pytest.approx(height, rel=0.01) and box["height"] < 700


@pytest.mark.parametrize("how", ["click", "Enter", "ArrowRight"])
def test_quick_presses_are_not_lost(page, url, how):
    page.goto(f"{url}/browse?path=air")
    box = page.locator("#next0").bounding_box()
    page.locator("#i0" if how == "ArrowRight" else "#next0").focus()
    for number in range(7):
        if how == "click":
            page.mouse.click(box["x"] + 5, box["y"] + 5, delay=15 * number)
        else:
            page.keyboard.press(how, delay=15 * number)
    expect(page.locator("figcaption")).to_have_text(f"air {range_of(AIR[7])}")
    expect(page.locator("#l0")).to_have_value(str(DAYS[7]))


def test_an_open_page_stays_on_its_day_after_a_trim(page, url, bucket):
    bucket.create_branch("rolling")
    page.goto(f"{url}/browse?rev=rolling&path=air&l0={DAYS[4]}")
    notice = page.get_by_text("rolling has moved")
    expect(notice).to_be_hidden()
    with commit(bucket, "rolling") as store:
        txstore.trim(store, "time", before=str(DAYS[2]))
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(notice).to_be_visible()
    page.locator("#next0").click()
    expect(page.locator("figcaption")).to_have_text(f"air {range_of(AIR[5])}")
    page.go_back()
    expect(page.locator("figcaption")).to_have_text(f"air {range_of(AIR[4])}")
    expect(page.locator("#i0")).to_have_value("4")
    page.locator("#next0").click()
    expect(page.locator("#i0")).to_have_value("5")
    page.get_by_role("link", name="Show it as it is now").click()
    expect(page.locator("#i0")).to_have_value("3")
    expect(page.locator("figcaption")).to_have_text(f"air {range_of(AIR[5])}")
    expect(notice).to_be_hidden()


def test_a_branch_is_reviewed_from_the_list_of_branches(page, url, bucket):
    bucket.create_branch("fix")
    fixed = AIR.copy()
    for day, where in ((2, np.s_[:4]), (6, np.s_[1, 1])):
        fixed[day][where] += day
        with commit(bucket, "fix", f"Mend day {day}") as store:
            zarr.open_array(store, path="air")[day] = fixed[day]
    page.goto(f"{url}/refs")
    page.get_by_label("Compare fix with main").click()
    expect(page.locator("#merges")).to_contain_text("It would merge into main, as a fast-forward")
    expect(page.locator("#totals")).to_contain_text(f"Cells changed{np.count_nonzero(fixed != AIR)}")
    expect(page.locator(".verdict strong")).to_have_text(f"48 of the {AIR[2].size} values in this slice differ.")

    page.locator("#next-change").click()
    expect(page.locator("#stop")).to_have_text(f"2 of 2: changed time {DAYS[6]}")
    expect(page.locator("#merges")).to_be_visible()
    difference = page.locator("figure").last
    difference.locator(".canvas").click(position=on_the_map(difference.locator(".canvas"), 1, 1))
    expect(difference.locator(".readout")).to_have_text(
        f"{AIR[6, 1, 1]!s} K → {fixed[6, 1, 1]!s} K at time {DAYS[6]}, lat -30, lon 10"
    )
    difference.get_by_role("link", name="Open the place").click()
    expect(page.locator("#series figcaption")).to_contain_text(range_of(np.delete(fixed[:, 1, 1], LOST)))

    page.get_by_role("link", name="Data", exact=True).click()
    expect(page.locator(".coverage")).to_contain_text("/air has 12 of 12 chunks, along time")


def test_presses_clicks_and_typing_add_up_while_the_server_is_slow(page, url):
    page.goto(f"{url}/browse?path=air")
    page.evaluate(
        """() => {
            const quick = fetch;
            const held = new Promise((resolve) => (window.release = resolve));
            window.fetch = (...given) => held.then(() => quick(...given));
        }"""
    )
    canvas = page.locator(".canvas").first
    for _ in range(2):
        page.locator("#next0").click()
        canvas.click(position=on_the_map(canvas, 5, 2))
        page.locator("#next0").click()
    page.locator("#l1").fill("-30")
    page.locator("#next0").click()
    page.evaluate("release()")
    expect(page.locator(".readout").first).to_have_text(said_of(5, 1, 2))
