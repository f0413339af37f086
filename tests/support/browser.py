"""Real Chromium, from the machine."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def page(**options):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "install Chromium"
    # It resolves no name, so neither it nor a page can reach anything but loopback.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        opened = browser.new_page(**options)
        opened.set_default_timeout(60_000)
        yield opened
