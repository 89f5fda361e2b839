"""A headless Chromium, from JSONRAIL_CHROMIUM or the PATH, that reaches no network."""

import os
import shutil
from contextlib import contextmanager

from tests.support.needs import missing

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    names = filter(None, [os.environ.get("JSONRAIL_CHROMIUM"), "google-chrome", "chromium", "chromium-browser"])
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        missing("install Chromium, or set JSONRAIL_CHROMIUM to its program")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()
