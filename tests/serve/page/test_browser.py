"""The web page, in headless Chromium."""

import io

import numpy as np
import pytest
import zarr
from PIL import Image
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

import txstore
from tests.support.serving import served

MARKUP = "\"'><img src=x onerror=alert(1)><b class=injected>"
LONG = "long" * 40
SCREENS = [
    "",
    "refs",
    "compare",
    f"compare?base=main~1&rev={LONG}",
    "no/such",
    "browse",
    "browse?path=t",
    "browse?path=time",
    "commit",
    "change?path=t",
    "browse?rev=nope",
]
PURPLE, GREEN, YELLOW = (68, 1, 84), (33, 145, 140), (253, 231, 37)


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    repo = txstore.Repository.create(tmp_path_factory.mktemp("page") / "weather")
    with repo.transaction(message=f"Load {LONG}") as store:
        group = zarr.group(store, attributes={LONG: LONG})
        days = {"units": "days since 2020-01-01"}
        group.create_array("time", data=np.arange(3), dimension_names=["time"], attributes=days)
        group.create_array("lat", data=np.array([-45, 45]), dimension_names=["lat"])
        values = np.tile([[0, 1], [2, np.nan]], (3, 1, 1))
        group.create_array("t", data=values, chunks=(1, 2, 2), dimension_names=["time", "lat", "lon"], compressors=None)
        group.create_array(f"g/{LONG}", data=np.ones((2, 2, 2)), dimension_names=[LONG, "b", "c"])
    repo.create_tag(LONG)
    repo.create_branch(MARKUP)
    session = repo.writable_session(MARKUP)
    attributes = {MARKUP: MARKUP, "units": MARKUP, "long_name": MARKUP}
    group = zarr.open_group(session.store)
    group.create_array(MARKUP, data=np.array([MARKUP, "b"], "T"), dimension_names=[MARKUP], attributes=attributes)
    group.create_array("m", data=np.ones((2, 2, 2)), dimension_names=[MARKUP, "b", "c"], attributes=attributes)
    session.commit(f"{MARKUP}\n\n</p><script>alert(1)</script>", {MARKUP: MARKUP}, author=MARKUP)
    with repo.transaction(message="Warm the second day") as store:
        zarr.open_array(store, path="t")[1, 0, 0] = 2
    return repo


@pytest.fixture(scope="module")
def url(weather):
    with served(txstore.asgi_app(weather)) as url:
        yield url


def tab_to(page, target):
    target.wait_for()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def follow(page, name):
    tab_to(page, page.get_by_role("link", name=name, exact=True).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.slow
def test_a_walk_by_keyboard(page, url, weather):
    page.goto(url)
    follow(page, "Warm the second day")
    follow(page, "/t")
    expect(page.locator("figcaption strong")).to_have_text(["Before", "After", "Difference"])
    expect(page.locator("#l0")).to_have_value("2020-01-02")
    follow(page, "Data")
    follow(page, "Unfold g")
    expect(page.get_by_role("link", name=LONG)).to_be_visible()
    follow(page, "t")

    tab_to(page, page.locator("#l0"))
    with page.expect_navigation(url=lambda url: "l0=2020-01-02" in url):
        page.keyboard.type("2020-01-02\n")
    expect(page.locator("figcaption")).to_contain_text("1 to 2")
    expect(page.locator("#l0")).to_be_focused()

    tab_to(page, page.locator(".canvas"))
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout")).to_have_text("2.0 at time 2020-01-02, lat -45, lon 0")
    page.keyboard.press("Enter")
    expect(page.locator("#series figcaption")).to_have_text("The series at lat -45, lon 0 0 to 2")
    expect(page.locator(".canvas").first).to_be_focused()

    tab_to(page, page.locator("#more"))
    page.keyboard.press("Enter")
    tab_to(page, page.locator("#x"))
    with page.expect_navigation(url=lambda url: "x=1&y=2" in url):  # the axes swap
        page.keyboard.press("ArrowUp")

    tab_to(page, page.get_by_label("Copy the code for Neuroglancer"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"zarr3://{url}/stored/{weather.lookup_branch('main')}/t"
    page.go_back()
    expect(page.locator("#x :checked")).to_have_text("lon")


def test_it_works_without_javascript(browser, url):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{url}/browse?path=t")
        page.locator("#l0").fill("2020-01-02")
        page.get_by_role("button", name="Show").click()
        expect(page.locator("figcaption")).to_contain_text("1 to 2")
        expect(page.get_by_text("Copy").first).to_be_hidden()
        page.goto(f"{url}/compare?rev={LONG}")
        page.get_by_role("link", name="Try the merge").click()
        expect(page.locator("#merges")).to_contain_text("has all of these commits already")


@pytest.mark.slow
def test_nothing_overflows_a_narrow_window(page, url):
    page.set_viewport_size({"width": 375, "height": 700})
    for screen in [*SCREENS, "commit?rev=main~1", f"browse?path=g/{LONG}&r1=0:1", f"browse?rev={LONG}&open=g"]:
        page.goto(f"{url}/{screen}", wait_until="networkidle")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, screen


@pytest.mark.slow
def test_markup_stays_text(page, url):
    screens = [
        "?",
        "refs?",
        "browse?",
        "browse?path=m&",
        "browse?path=m&y=0&",
        "commit?",
        "change?path=m&",
        "compare?",
        "browse?path=m&i1=0&i2=0&",
    ]
    for screen in [*screens, f"browse?path={MARKUP}&", f"browse?path=no{MARKUP}&"]:
        page.goto(f"{url}/{screen}rev={MARKUP}")
        assert MARKUP in page.locator("main").inner_text(), screen
        assert page.locator(".injected, [onerror], body script").count() == 0, screen


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_pixels_on_the_screen_match_the_values(page, url, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{url}/browse?path=t")
    shot = Image.open(io.BytesIO(page.locator(".picture").screenshot())).convert("RGB")
    north_west, north_east, south_west, south_east = (
        shot.getpixel((shot.width * x // 4, shot.height * y // 4)) for y in (1, 3) for x in (1, 3)
    )
    assert (north_west, south_west, south_east) == (YELLOW, PURPLE, GREEN)
    assert max(north_east) - min(north_east) < 25  # missing, and so grey


@pytest.mark.parametrize("allowed", [True, False])
def test_another_origin_reads_ranges_only_with_cors(browser, weather, allowed):
    script = """async ([url, range]) => {
        try {
            const reply = await fetch(url, {headers: {Range: range}, cache: "no-store"});
            return [reply.status, reply.headers.get("Content-Range"), [...new Uint8Array(await reply.arrayBuffer())]];
        } catch (error) { return error.name; }
    }"""

    async def viewer(scope, receive, send):
        if scope["type"] == "http":
            await HTMLResponse("<title>A viewer</title>")(scope, receive, send)

    chunk = list(np.array([0, 1, 2, np.nan], "<f8").tobytes())
    with (
        served(viewer) as origin,
        served(txstore.asgi_app(weather, cors=origin if allowed else None)) as url,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(origin)
        found = [page.evaluate(script, [f"{url}/stored/main/t/c/0/0/0", part]) for part in ("bytes=8-15", "bytes=-16")]
    expected = [[206, "bytes 8-15/32", chunk[8:16]], [206, "bytes 16-31/32", chunk[16:]]]
    assert found == (expected if allowed else ["TypeError"] * 2)
