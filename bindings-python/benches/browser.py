"""Times opening and reading a page, beside unconfined Playwright with the same Chromium."""

import importlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cagekit
from timing import compare, timed_block

# This is imported dynamically, because it is not installed where mypy runs.
playwright = importlib.import_module("playwright.sync_api")

SERVER = ["/usr/bin/python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]
FORM = "<h1>Sign in</h1><form><label>User <input></label><button>Enter</button></form>"
SECTION = "<h2>Title</h2><p>Some <b>bold</b> text, and <a href=/next>a link</a>.</p>"
PAGES = {
    "a form": FORM,
    "2,000 nodes": FORM + SECTION * 200,
    "100,000 nodes": FORM + SECTION * 10_000,
}


def port_in(greeting: str) -> str:
    return greeting.split(" port ")[1].split()[0]


def compare_on(name: str, sb: cagekit.Sandbox, our_url: str, page: Any, their_url: str) -> None:
    def ours() -> None:
        # The result of a navigation is a whole new snapshot's first page.
        result = sb.call_tool("browser_navigate", {"url": our_url})
        assert 'button "Enter"' in result.text, result.text

    def theirs() -> None:
        page.goto(their_url)
        assert 'button "Enter"' in page.aria_snapshot(mode="ai", timeout=0)

    # The first turn starts cagekit's browser.
    ours()
    theirs()
    title = f"Browser: navigate and snapshot, {name}"
    compare(title, timed_block(ours), "unconfined Playwright", timed_block(theirs))


with (
    tempfile.TemporaryDirectory() as folder,
    cagekit.Sandbox(profile="browser", network=[]) as sb,
    playwright.sync_playwright() as driver,
    subprocess.Popen(
        SERVER, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server,
):
    try:
        assert server.stdout is not None
        their_port = port_in(server.stdout.readline())
        our_port = port_in(sb.processes.read(sb.processes.start(SERVER).id, wait=60).text)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))
        page = browser.new_page()
        for number, (name, html) in enumerate(PAGES.items()):
            file = f"{number}.html"
            Path(folder, file).write_text(html)
            sb.files.write(file, html)
            our_url = f"http://127.0.0.1:{our_port}/{file}"
            compare_on(name, sb, our_url, page, f"http://127.0.0.1:{their_port}/{file}")
    finally:
        server.kill()
