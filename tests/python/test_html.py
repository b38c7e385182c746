"""The page, in real headless Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support import FIXTURES, HOSTILE, cli, tool
from test_reports import SAVED, hostile_report


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags, timeout=120_000)


@pytest.fixture
def opened(browser):
    """Opens a report's page, and afterwards checks that it raised nothing and asked for nothing."""
    problems, page = [], browser.new_page()
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.endswith("r.html") or problems.append(request.url))

    def open_report(path):
        cli("report", path, "-o", "r.html")
        page.goto(Path("r.html").absolute().as_uri())
        return page

    yield open_report
    page.close()
    assert not problems


def column(page, at):
    return page.locator(f"#rows td:nth-child({at})").all_text_contents()


def test_it_opens_on_the_answer_and_every_part_works(opened):
    page, data = opened(SAVED), json.loads(SAVED.read_text())
    slowest = max(data["rows"], key=lambda row: row["values"]["duration"]["self"])["name"]
    assert "OptMatMul has" in page.text_content("#answer") and "empty call" in page.text_content("#overhead")
    assert page.locator("#by-node .name").first.text_content() == column(page, 1)[0] == slowest
    assert "no PMU" in page.text_content("#notes") and set(column(page, 4)) == {"n/a"}
    assert page.locator("#spread .dot").count() > 5
    for name in ("timeline", "plot"):
        assert page.locator(f"#{name} canvas").evaluate(
            "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
        )
    page.click("th:has-text('Name')")
    assert column(page, 1) == sorted(row["name"] for row in data["rows"])
    page.fill("#search", "SOFTMAX 256")
    assert column(page, 1) == ["attn.softmax"]
    page.select_option("#metric", label="task-clock")
    assert page.text_content("#answer").startswith("task-clock in one run")


def test_it_follows_light_and_dark(opened):
    page, colours = opened(SAVED), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]))
    assert colours[0] > 200 > 50 > colours[1]


def test_case_15_hostile_names_run_no_script(opened):
    page = opened(hostile_report())
    assert page.evaluate("window.hacked") is None and set(column(page, 1)) >= set(HOSTILE)
    assert page.locator("script").count() == 2


def test_estimates_are_marked_and_an_empty_report_says_so(opened):
    assert (
        opened(FIXTURES / "tvm/two_devices_nested.json")
        .locator("#rows .estimated")
        .first.text_content()
        .startswith("~")
    )
    assert "No calls" in opened(FIXTURES / "tvm/empty.json").text_content("#answer")


def test_ten_thousand_rows_make_a_small_document_and_all_can_be_found(opened):
    data = json.loads(SAVED.read_text())
    data["rows"] = [{**data["rows"][at % 40], "name": f"node{at}"} for at in range(10_000)]
    Path("large.json").write_text(json.dumps(data))
    page = opened("large.json")
    assert page.locator("*").count() < 3000
    page.fill("#search", "node9999")
    assert column(page, 1) == ["node9999"]
