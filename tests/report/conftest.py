import shutil
from importlib.util import find_spec

import pytest

from support import need


@pytest.fixture
def visit():
    """Opens a file in Chromium with no network. Any message, dialog or other request fails."""
    need(find_spec("playwright") and shutil.which("chromium"), "Chromium with Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(offline=True, viewport={"width": 1080, "height": 900})

        def opened(path):
            page, faults, requests = context.new_page(), [], []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, faults.append)
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert (faults, requests) == ([], [path.as_uri()])
            assert page.locator("script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 1080
            assert path.stat().st_size < 5e6
            return page

        yield opened
        browser.close()
