import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path and not os.environ.get("QUANTGEN_TEST_BROWSER"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path or "chromium", args=["--disable-gpu"])


@pytest.fixture
def opened(browser):
    """A page at an address. It fails on an error in a script, or on a request for anything from elsewhere."""

    @contextmanager
    def page_at(address, width=1440, **options):
        faults = []
        with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
            own = address if address.startswith("file:") else "/".join(address.split("/")[:3])
            context.route(
                lambda url: not url.startswith(own), lambda route: (faults.append(route.request.url), route.abort())
            )
            page = context.new_page()
            page.set_default_timeout(120_000)
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.goto(address)
            yield page
        assert not faults

    return page_at
