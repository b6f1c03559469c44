import os
import shutil
from urllib.parse import urlencode, urljoin

import pytest

import txstore
from tests.support.pages import fetch
from tests.support.serving import served

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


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


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # the run on the lowest versions does without it

    program = shutil.which("chromium")
    if not program and os.environ.get("CI") == "true":
        pytest.fail("CI must test the page: put chromium on PATH.", pytrace=False)
    if not program:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)  # other tests may have both cores
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, url):
    """It fails the test if a script fails, the security policy is broken, or another host is asked for anything."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=True) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith((f"{url}/", "data:")) or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        yield page
    assert not faults
