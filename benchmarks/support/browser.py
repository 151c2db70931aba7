"""Open a page in headless Chromium, and record its errors and requests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from playwright.sync_api import ConsoleMessage, Page, Request, sync_playwright


class PageSession(NamedTuple):
    page: Page
    errors: list[str]
    """Console errors and uncaught exceptions."""
    requests: list[str]
    """Requested URLs, excluding the page itself and data URLs."""


@contextmanager
def open_page(
    url_or_path: str | Path, width: int = 1200, height: int = 900
) -> Iterator[PageSession]:
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not installed")
    url = url_or_path if isinstance(url_or_path, str) else url_or_path.resolve().as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": width, "height": height})
        session = PageSession(page, [], [])

        def record_console_error(message: ConsoleMessage) -> None:
            if message.type == "error":
                session.errors.append(message.text)

        def record_request(request: Request) -> None:
            if request.url.rstrip("/") != url.rstrip("/") and not request.url.startswith("data:"):
                session.requests.append(request.url)

        page.on("console", record_console_error)
        page.on("pageerror", lambda error: session.errors.append(str(error)))
        page.on("request", record_request)
        page.goto(url)
        yield session
        browser.close()
