"""Headless Chromium, with every page watched for errors and for requests that leave the service."""

import re
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.bare import bare, guarded  # noqa: F401
from tests.service.running import PATIENCE, no_settings_from_outside, server  # noqa: F401

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="package")  # no longer, since Playwright occupies the thread's event loop
def tab():
    """One for all tests, because a new one costs more than most tests do."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--no-first-run"])
        page = browser.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        yield page


@pytest.fixture(autouse=True)
def lasting_workers(monkeypatch):
    """A worker that a test plays stays alive until the test dismisses it, however slow the browser is."""
    monkeypatch.setattr("hiptune.db.fleet.SILENCE_SECONDS", PATIENCE)
    monkeypatch.setattr("hiptune.db.jobs.SILENCE_SECONDS", PATIENCE)


@pytest.fixture
def visit(tab):
    """Opens a page of the service that `http` talks to. `refusals` are the failed requests that the test provokes."""

    @contextmanager
    def open_page(http, path="/", refusals=()):
        origin, faults = f"{http.base_url}/", []

        def hear(message):
            failed = re.match(r"Failed to load resource: .*?(\d{3}|ERR_\w+)", message.text)
            if message.type == "error" and not (failed and failed[1] in map(str, refusals)):
                faults.append(message.text)

        def watch(request):
            if not request.url.removeprefix("blob:").startswith(origin):
                faults.append(request.url)

        listeners = {"console": hear, "request": watch, "pageerror": lambda error: faults.append(error)}
        for event, listener in listeners.items():
            tab.on(event, listener)
        tab.set_viewport_size({"width": 900, "height": 600})
        tab.goto(origin + path[1:])
        yield tab
        tab.goto("about:blank")
        tab.unroute_all()
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
        assert faults == []

    with ExitStack() as visits:
        yield lambda *arguments, **options: visits.enter_context(open_page(*arguments, **options))
