"""The page, in real headless Chromium."""

import json
from pathlib import Path

import pytest
import tvm_models
from playwright.sync_api import sync_playwright
from support import FIXTURES, HOSTILE, cli, tool
from test_reports import SAVED, hostile_report

import opmeter.tvm

# The colours of a canvas at the points whose tooltip starts with a name.
PIXELS_UNDER_NAME = """(canvas, name) => {
  const pixels = [];
  for (let x = 0; x < canvas.clientWidth; x += 3) {
    for (let y = 0; y < canvas.clientHeight; y += 3) {
      canvas.onmousemove({ offsetX: x, offsetY: y });
      if (canvas.title.split(": ")[0] !== name) continue;
      pixels.push([...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)]);
    }
  }
  return pixels;
}"""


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

    def open_report(path, *flags):
        cli("report", path, *flags, "-o", "r.html")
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
    # Each chart has the slowest row, under its own name and in the colour of its operator's bar.
    colour = page.locator("#by-node .bar").first.evaluate("bar => getComputedStyle(bar).backgroundColor")
    for name in ("timeline", "plot"):
        pixels = page.locator(f"#{name} canvas").evaluate(PIXELS_UNDER_NAME, slowest)
        assert any(pixel == pytest.approx(json.loads(f"[{colour[4:-1]}]"), abs=3) for pixel in pixels), name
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


def test_hostile_names_run_no_script(opened):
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


def test_each_phase_has_a_line_and_can_be_chosen(opened):
    vm, x = tvm_models.vm("two"), tvm_models.inputs("two")[0]
    with opmeter.tvm.attach(vm, builtins=False, keep_calls=True) as profiler:
        for function, name, runs in [("first", HOSTILE[5], 1), ("second", "decode", 3)]:
            with opmeter.phase(name):
                for _ in range(runs):
                    vm[function](x)
    profiler.report().save("phases.json")
    page = opened("phases.json")
    lines = [line.locator("td").all_text_contents()[:3] for line in page.locator("#phase-rows tr").all()]
    assert sorted(lines) == [[" All together", "", "4"], [" first", HOSTILE[5], "1"], [" second", "decode", "3"]]
    first = {"subtract", "divide"}
    for choice, rows in [("first", first), ("second", {"tir_tanh"}), ("All together", first | {"tir_tanh"})]:
        page.get_by_label(choice).check()
        assert set(column(page, 1)) == rows and page.locator("#timeline canvas").count() == 1
    page.get_by_label("second").check()
    assert "of second/decode" in page.text_content("#answer") and "3 counted; median" in page.text_content("#runs")
    assert page.evaluate("window.hacked") is None
    assert set(column(opened("phases.json", "--by", "model"), 1)) == {"first", "second"}
