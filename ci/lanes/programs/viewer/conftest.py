"""These tests are run by the viewer lane, in Playwright's own environment."""

import os
import shutil

import pytest
from harness import Home
from playwright.sync_api import expect, sync_playwright
from stage import Stage

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PRICES = '[[price]]\nmodel = "*"\ninput = 1000.0\noutput = 5000.0\n'
PATIENCE_MS = int(os.environ.get("PATIENCE_MS", "30000"))
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        if os.environ.get("BROWSER") == "firefox":
            program = shutil.which("firefox-esr") or shutil.which("firefox")
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def new_page(browser):
    """Any dialog, error, breach of the content security policy or outside request fails the test."""
    pages, wrongs = [], []

    def new_page(width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: wrongs.append(dialog))
        page.on("pageerror", lambda error: wrongs.append(error))
        page.on("console", lambda it: "Content Security" in it.text.replace("-", " ") and wrongs.append(it.text))
        page.on(
            "request", lambda it: it.url.startswith(("http://127.0.0.1", "data:", "file:")) or wrongs.append(it.url)
        )
        pages.append(page)
        return page

    yield new_page
    for page in pages:
        page.close()
    assert not wrongs


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    (tmp_path / "tapstone.toml").write_text(PRICES)
    yield home
    home.close()


@pytest.fixture
def stage(home):
    stage = Stage(home)
    yield stage
    stage.close()
