"""The page as a whole, its search and its table, in real headless Chromium."""

import json
from pathlib import Path

import pytest
from html_pages import (
    US,
    blocks,
    call,
    column,
    finding,
    lines,
    names,
    node,
    peaks,
    pixel,
    read_by_keyboard,
    reading,
    report_of,
    tab_to,
    texts,
    with_work,
)
from support import FIXTURES, HOSTILE
from test_reports import SAVED

pytest_plugins = ["html_browser"]


def test_a_report_of_the_first_release_fills_the_page(opened):
    page, data = opened(SAVED), json.loads(SAVED.read_text())
    slowest = max(data["rows"], key=lambda row: row["values"]["duration"]["self"])["name"]
    assert "OptMatMul has" in page.text_content("#answer") and "empty call" in page.text_content("#overhead")
    assert lines(page, "by-node")[0][0] == names(page)[0] == slowest
    assert "no PMU" in page.text_content("#notes") and set(column(page, "cycles")) == {"n/a"}
    assert page.locator("#spread .dot").count() > 5
    page.click("th:has-text('Name')")
    assert names(page) == sorted(row["name"] for row in data["rows"])
    # Each chart has the slowest row, under its own name and in the colour of its operator's bar.
    colour = page.locator("#by-node .bar").first.evaluate("bar => getComputedStyle(bar).backgroundColor")
    page.fill("#search", slowest)
    for chart in ("timeline", "plot"):
        box = read_by_keyboard(page, chart)[slowest]
        above_text = {**box, "y": box["y"] - (10 if chart == "timeline" else 0)}
        assert pixel(page, chart, above_text)[:3] == pytest.approx(json.loads(f"[{colour[4:-1]}]"), abs=20), chart
    page.fill("#search", "SOFTMAX 256")
    assert names(page) == ["attn.softmax"]
    page.select_option("#metric", label="task-clock")
    assert page.text_content("#answer").startswith("task-clock in one run")


def test_it_follows_light_and_dark(opened):
    page, colours = opened(SAVED), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]))
    assert colours[0] > 200 > 50 > colours[1]


def test_hostile_names_run_no_script(opened):
    hostile = [*HOSTILE, "<img src=x onerror=window.hacked=1>", "__proto__", "`<b>`"]
    rows = [with_work({**node(name, name, 10), "layer": [name], "shapes": name}, 1000, 100) for name in hostile]
    findings = [finding("below-roof", 0.5, hostile, f"{name} `{name}`") for name in hostile]
    configuration = {"model": HOSTILE[5]}
    page = opened(report_of(rows, findings=findings, notes=hostile, peaks=[peaks(1)], configuration=configuration))
    assert names(page) == hostile == texts(page, "#layer-tree .layer bdi")
    assert len(read_by_keyboard(page, "roofline")) == len(hostile)
    page.locator("#layer-tree .layer").nth(5).click()
    assert names(page) == [HOSTILE[5]] and HOSTILE[5] in page.text_content("#narrowed")
    assert page.evaluate("window.hacked") is None
    assert page.locator("script").count() == 2 and page.locator("img").count() == 0


def test_estimates_are_marked_and_an_empty_report_says_so(opened):
    page = opened(FIXTURES / "tvm/two_devices_nested.json")
    assert texts(page, "#rows .estimated")[0].startswith("~")
    assert "No calls" in opened(FIXTURES / "tvm/empty.json").text_content("#answer")


def test_fifty_thousand_rows_make_a_small_document_and_all_can_be_found(opened):
    rows = [node(f"node{at}", f"Op{at % 40}", 1 + at % 97, f"net/block.{at // 5}/part{at % 5}") for at in range(50_000)]
    page = opened(report_of(rows, calls=[call(at, 100 * US * at, US) for at in range(50_000)]))
    assert page.locator("*").count() < 4000 and page.text_content("#found").startswith("50,000 rows")
    page.uncheck("#fold")
    page.locator("#layer-tree .cell").first.click()
    assert page.locator("*").count() < 4000 and "and 9,970 more" in page.text_content("#narrow-layers")
    page.fill("#search", "node49999")
    page.wait_for_selector("#found:has-text('1 of 50,000 rows')")
    assert names(page) == list(read_by_keyboard(page, "timeline")) == ["node49999"]


def test_a_search_gives_its_count_sum_and_share_and_the_charts_follow(opened):
    page = opened(report_of(blocks(), calls=[call(at, 1000 * at, 900) for at in range(6)]))
    assert column(page, "Percent") == ["40.0%", "30.0%", "12.0%", "8.0%", "6.0%", "4.0%"]
    page.fill("#search", "softmax")
    assert page.text_content("#found") == "2 of 6 rows: 200 µs, 20.0% of duration"
    assert page.text_content("#found") in page.inner_text("#narrowed")
    assert texts(page, "#sum td")[:4] == ["Sum of 2 rows", "", "200 µs", "20.0%"]
    assert lines(page, "by-op") == [["Softmax", "200 µs", "20.0%"]]
    assert texts(page, "#layer-tree .op bdi") == ["Softmax"]
    found = ["softmax0", "softmax1"]
    assert names(page) == texts(page, "#by-node .name") == texts(page, "#spread .name") == found
    assert list(read_by_keyboard(page, "plot")) == list(read_by_keyboard(page, "timeline")) == found


def test_a_search_with_no_match_says_so(opened):
    page = opened(report_of([with_work(row, 1000, 100) for row in blocks()], peaks=[peaks(1)]))
    page.fill("#search", "absent")
    for part in ("found", "by-op", "by-node", "layer-tree", "roofline", "plot", "spread"):
        assert page.text_content(f"#{part}") == "No row matches.", part
    page.click("#show-all")
    assert len(names(page)) == 6 and page.input_value("#search") == "" and page.is_hidden("#narrowed")


def test_the_table_stays_in_its_place_while_a_search_changes_the_charts_above_it(opened):
    rows = [node(f"{kind}{at}", kind, 10, f"{kind}/{at}") for kind in ("add", "mul") for at in range(60)]
    page = opened(report_of(rows))
    page.locator("#found").evaluate("it => it.scrollIntoView()")
    top = page.locator("#found").bounding_box()["y"]
    page.click("#search")
    page.keyboard.type("mul59")
    assert names(page) == ["mul59"] and page.locator("#found").bounding_box()["y"] == pytest.approx(top, abs=3)


def test_more_rows_are_shown_on_request_and_sorting_starts_from_the_top(opened):
    page = opened(report_of([node(f"node{at}", "Add", 1 + at) for at in range(130)]))
    assert len(names(page)) == 100 and page.text_content("#more") == "Show more (30 left)"
    page.click("#more")
    assert len(names(page)) == 130 and page.is_hidden("#more")
    page.locator("#rows tr").last.scroll_into_view_if_needed()
    page.click("#head th:has-text('Name')")
    head, first = page.locator("#head").bounding_box(), page.locator("#rows tr").first.bounding_box()
    assert first["y"] == pytest.approx(head["y"] + head["height"], abs=1)


def test_the_keyboard_alone_sorts_and_reads_calls_and_points(opened):
    page = opened(report_of(blocks(), calls=[call(at, 1000 * (5 - at), 900) for at in range(6)]))
    for chart, second in [("plot", "product1"), ("timeline", "logits")]:
        tab_to(page, f"#{chart} canvas")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowRight")
        assert reading(page, chart)[0] == second
    tab_to(page, "#head button")
    page.keyboard.press("Enter")
    assert names(page) == sorted(row["name"] for row in blocks())
    page.keyboard.press("Space")
    assert names(page) == sorted((row["name"] for row in blocks()), reverse=True)
    assert texts(page, "#head [aria-sort=descending]") == ["Name"]


def test_the_controls_agree_with_the_charts_after_going_back(opened):
    page = opened(report_of(blocks()))
    page.select_option("#metric", label="page-faults")
    page.fill("#search", "softmax")
    page.uncheck("#fold")
    Path("other").mkdir()
    Path("other/r.html").write_text("<p>Another page")
    page.goto(Path("other/r.html").absolute().as_uri())
    page.go_back()
    # Chromium restores a form's values in a task of its own after the page has loaded.
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    greatest = {"duration": "product0", "page-faults": "softmax1"}[page.text_content("#metric :checked")]
    assert lines(page, "by-node")[0][0] == greatest
    assert len(names(page)) == {"": 6, "softmax": 2}[page.input_value("#search")]
    assert page.is_checked("#fold") == ("layer.*" in page.text_content("#layer-tree"))


@pytest.mark.parametrize("flags", [["--filter", "softmax"], ["--exclude", "mul", "--exclude", "cast"]])
def test_what_a_filter_leaves_out_comes_last_and_the_filter_is_named(opened, flags):
    rows = [node("product", "MatMul", 760, "a"), node("cast", "Cast", 40)]
    rows += [node("norm0", "Softmax", 120, "a"), node("norm1", "Softmax", 80, "b")]
    page = opened(report_of(rows), *flags)
    assert texts(page, "#filters code") == [" ".join(flags)]
    assert "Softmax has 20.0%" in page.text_content("#answer") and "filtered out" not in page.text_content("#answer")
    assert lines(page, "by-op") == [["Softmax", "200 µs", "20.0%"], ["(filtered out)", "800 µs", "80.0%"]]
    assert names(page) == texts(page, "#by-node .name") == ["norm0", "norm1", "(filtered out)"]
    assert texts(page, "#layer-tree .cell:not(.op) bdi") == ["a", "b", "(filtered out)"]
    assert texts(page, "#spread .name") == list(read_by_keyboard(page, "plot")) == ["norm0", "norm1"]
    page.click("th:has-text('Name')")
    assert names(page)[-1] == "(filtered out)"


@pytest.mark.parametrize("width", [900, 390])
def test_labels_in_a_narrow_window_keep_the_part_that_differs(opened, width):
    name = "/text_model/transformer/encoder/layer.{}/feed_forward_network/intermediate/projection/dense/Add"
    rows = [node(name.format(at), "Add", 100 - at) for at in range(6)]
    # These part from the six early on, which must not make the six keep their beginnings.
    rows += [node(other, "Gemm", 1) for other in ("/head/Gemm", "/text_model/pool", "/text_model/transformer/norm")]
    page = opened(report_of(rows), width=width)
    is_whole_on_one_line = "label => label.scrollWidth <= label.clientWidth && label.scrollHeight < 25"
    for chart in ("by-node", "spread"):
        labels = page.locator(f"#{chart} .name bdi").all()
        assert len(labels) == 9
        for at, label in enumerate(labels[:6]):
            assert f"layer.{at}/" in label.text_content() and label.text_content().endswith("Add")
            assert label.evaluate(is_whole_on_one_line)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_rows_of_one_name_are_told_apart_by_their_shapes(opened):
    rows = [{**node("product", "MatMul", size), "shapes": f"float32[{size}]"} for size in (64, 8)]
    assert texts(opened(report_of(rows)), "#by-node .name") == ["product float32[64]", "product float32[8]"]


def test_a_metric_that_is_zero_everywhere_says_that_there_were_none(opened):
    page = opened(report_of(blocks()[:2]))
    page.select_option("#metric", label="page-faults")
    page.select_option("#y", label="page-faults")
    assert page.text_content("#answer") == "page-faults in one run: none."
    for part in ("by-op", "by-node", "layer-tree", "plot", "spread"):
        assert page.text_content(f"#{part}") == "There were none: page-faults is 0 in every row.", part


def test_the_plot_opens_on_axes_along_which_the_rows_differ(opened):
    rows = [node(f"node{at}", "Add", 10 * at, p99=10 * US * at * at) for at in range(1, 5)]
    page = opened(report_of(rows))
    assert texts(page, "#y :checked, #x :checked") == ["duration", "p99 / median"]
    points = read_by_keyboard(page, "plot").values()
    assert len({point["x"] for point in points}) == len({point["y"] for point in points}) == 4
    page = opened(report_of([with_work(row, 1, 4**at) for at, row in enumerate(rows)]))
    assert texts(page, "#y :checked, #x :checked") == ["duration", "work.bytes"]


def uneven_rows():
    return [
        node("steady", "Add", 90, median=20 * US, p99=21 * US),
        node("heavy", "Add", 60, median=30 * US, p99=31 * US, faults=1),
        node("spiky", "Add", 30, median=1 * US, p99=50 * US, faults=5),
    ]


@pytest.mark.parametrize(
    ("sort", "title", "order"),
    [
        ("Page-Faults", "page-faults", ["spiky", "heavy", "steady"]),
        ("median", "Median", ["heavy", "steady", "spiky"]),
        ("p99", "p99", ["spiky", "heavy", "steady"]),
    ],
)
def test_the_page_obeys_sort(opened, sort, title, order):
    page = opened(report_of(uneven_rows()), "--sort", sort)
    assert names(page) == order and texts(page, "#head [aria-sort=descending]") == [title]
    assert page.text_content("#metric :checked") == (title if title == "page-faults" else "duration")


def test_the_table_shows_and_sorts_by_the_median_and_p99_of_a_call(opened):
    page = opened(report_of(uneven_rows()))
    page.click("#head th:has-text('Median')")
    assert (names(page), column(page, "Median")) == (["heavy", "steady", "spiky"], ["30.0 µs", "20.0 µs", "1.00 µs"])
    page.click("#head th:has-text('p99')")
    assert (names(page), column(page, "p99")) == (["spiky", "heavy", "steady"], ["50.0 µs", "31.0 µs", "21.0 µs"])


def test_a_row_that_ranks_high_only_through_a_few_slow_calls_is_marked(opened):
    steady = node("steady", "Add", 50, calls=10, mean=5 * US, median=5 * US)
    held_up = node("held up", "Add", 100, calls=10, mean=10 * US, median=US)
    page = opened(report_of([steady, held_up]))
    for part in ("rows", "by-node", "spread"):
        assert texts(page, f"#{part} .name") == ["!held up", "steady"], part


def test_the_spread_has_an_axis_and_numbers(opened):
    page = opened(report_of([node("a", "Add", 50, min=US, median=10 * US, p99=100 * US, max=1000 * US)]))
    titles, line = lines(page, "spread")
    assert titles[1:] == ["Min", "Median", "p99", "Max"] and line == ["a", "1.00 µs", "10.0 µs", "100 µs", "1.00 ms"]
    for mark, tick in [(".dot", "10 µs"), (".tick", "100 µs")]:
        places = [page.locator("#spread").get_by_text(tick, exact=True).first, page.locator(f"#spread {mark}")]
        middles = [box["x"] + box["width"] / 2 for box in (place.bounding_box() for place in places)]
        assert middles[0] == pytest.approx(middles[1], abs=1)


def test_a_bandwidth_and_a_note_read_as_in_the_terminal(opened):
    page = opened(report_of([with_work(node("a", "Add", 1), 1, 1_350_000)], notes=["set them with `--dim`"]))
    assert column(page, "bandwidth") == ["1,350 GB/s"]
    assert page.text_content("#notes") == "set them with --dim" and texts(page, "#notes code") == ["--dim"]
    assert "roof" in texts(page, "#head th") and "work.floor" not in texts(page, "#head th, option")
