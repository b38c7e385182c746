"""The fixtures that open a report's page in real headless Chromium. A test file names this in `pytest_plugins`."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support import cli, tool

# A canvas does not say what is written on it, so this keeps each text with its place until the canvas is cleared.
KEEP_TEXTS = """
const { prototype } = CanvasRenderingContext2D;
const { fillText, scale } = prototype;
prototype.scale = function (...factors) {
  this.canvas.texts = [];
  scale.apply(this, factors);
};
prototype.fillText = function (text, x, y) {
  this.canvas.texts.push([text, x, y]);
  fillText.call(this, text, x, y);
};
"""


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags, timeout=1120_000)


@pytest.fixture
def opened(chromium):
    """Opens the page of a report's file or data, and afterwards checks that it raised nothing and asked for nothing."""
    problems, page = [], chromium.new_page()
    page.set_default_timeout(120_000)
    page.add_init_script(f"{{ {KEEP_TEXTS} }}")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.endswith("/r.html") or problems.append(request.url))

    def open_report(report, *flags, width=1280):
        if isinstance(report, dict):
            Path("r.json").write_text(json.dumps(report))
            report = "r.json"
        cli("report", report, *flags, "-o", "r.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path("r.html").absolute().as_uri())
        return page

    yield open_report
    page.close()
    assert not problems
