"""The page's roofline and timeline, in real headless Chromium."""

import pytest
from html_pages import (
    US,
    call,
    node,
    peaks,
    picked_box,
    pixel,
    point_at,
    read_by_keyboard,
    reading,
    report_of,
    with_work,
    written,
)

pytest_plugins = ["html_browser"]


def working_rows():
    """One millisecond in all."""
    return [
        with_work(node("product", "MatMul", 400), flops=4_000_000, size=40_000),
        with_work(node("integers", "MatMulInteger", 300), flops=45_000_000, size=1_500_000, kind="other-product"),
        with_work(node("sum", "Add", 100), flops=100_000, size=1_000_000, kind="arithmetic"),
        with_work(node("copy", "Transpose", 150), flops=0, size=1000, kind="movement"),
        node("custom", "Mystery", 50),
    ]


def test_the_roofline_puts_each_row_at_its_intensity_and_rate(opened):
    page = opened(report_of(working_rows(), peaks=[peaks(1)]))
    ticks = written(page, "roofline")
    # The ticks of the vertical axis are written first, and those of the horizontal one lie lowest.
    y_of = {text: y - 4 for text, x, y in ticks if x == ticks[0][1]}
    x_of = {text: x for text, x, y in ticks if y == max(y for text, _, y in ticks if text == "1")}
    points = read_by_keyboard(page, "roofline")
    assert list(points) == ["product", "integers", "sum"]
    assert (points["product"]["x"], points["product"]["y"]) == pytest.approx((x_of["100"], y_of["10"]), abs=1)
    assert (points["sum"]["x"], points["sum"]["y"]) == pytest.approx((x_of["0.1"], y_of["1"]), abs=1)
    assert points["product"]["width"] == pytest.approx(2 * points["sum"]["width"]), "four times the time, and the area"

    assert {"float32 100 GFLOP/s", "L2 50 GB/s", "memory 10 GB/s"} <= {text for text, *_ in ticks}
    # A tenth of the way from 0.1 to 1 on both axes, no grid line is near. Memory's roof passes there, and not below.
    x, y = (1.1 * x_of["1"] - 0.1 * x_of["0.1"], 1.1 * y_of["10"] - 0.1 * y_of["1"])
    assert pixel(page, "roofline", {"x": x, "y": y})[3] > 0 == pixel(page, "roofline", {"x": x + 15, "y": y})[3]


def test_a_point_of_the_roofline_says_which_limit_applies(opened):
    page = opened(report_of(working_rows(), peaks=[peaks(1)]))
    points = read_by_keyboard(page, "roofline")
    assert points["sum"]["details"][-1] == "100% of its roof, which is the bandwidth of memory"
    point_at(page, "roofline", points["product"])
    details = ["400 µs (40.0%)", "10 GFLOP/s at 100 FLOP/B", "10.0% of its roof, which is arithmetic"]
    assert reading(page, "roofline") == ["product", "MatMul", *details]


def test_the_roofline_sets_integer_kernels_apart_and_says_what_it_leaves_out(opened):
    page = opened(report_of(working_rows(), peaks=[peaks(1)]))
    points = read_by_keyboard(page, "roofline")
    assert pixel(page, "roofline", points["integers"])[3] == 0 < pixel(page, "roofline", points["product"])[3]
    assert "no roof" in points["integers"]["details"][-1]
    remark = page.text_content("#roofline-remark")
    assert "15.0% of the time does no arithmetic" in remark and "5.0% of the time has no formula" in remark
    assert "hollow point, such as an integer kernel" in remark


def test_a_report_without_peaks_or_work_says_why_it_has_no_roofline(opened):
    assert "does not hold the machine's peaks" in opened(report_of(working_rows())).text_content("#roofline")
    page = opened(report_of(working_rows()[-1:], peaks=[peaks(1)]))
    assert "no row has a value of gflops or intensity" in page.text_content("#roofline")


def test_any_kept_run_can_be_chosen_and_the_median_one_opens(opened):
    calls = [call(run, 1000 * US * run, length * US, run=run) for run, length in enumerate([900, 100, 300])]
    page = opened(report_of([node(name, "Add", 1) for name in "abc"], calls=calls))
    assert page.text_content("#run-about") == "run 3 of 3 kept: 300 µs, 1 call"
    page.click("#slowest-run")
    assert page.input_value("#run") == "1" and list(read_by_keyboard(page, "timeline")) == ["a"]
    page.fill("#run", "2")
    assert page.text_content("#run-about").startswith("run 2 of 3 kept: 100 µs")
    assert list(read_by_keyboard(page, "timeline")) == ["b"]


def test_a_call_far_narrower_than_a_pixel_can_be_picked_and_zoomed_to(opened):
    middle = 10_000 * US
    short = [call(1 + at, middle + 100 * at, 100) for at in range(5)]
    calls = [call(0, 0, middle), *short, call(6, middle + 500, middle)]
    order = ["before", "a", "b", "c", "d", "e", "after"]
    page = opened(report_of([node(name, "Add", 1) for name in order], calls=calls))
    assert list(read_by_keyboard(page, "timeline")) == order
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    box, width = picked_box(page, "timeline"), page.locator("#timeline canvas").bounding_box()["width"]
    assert reading(page, "timeline")[:3] == ["c", "Add", "100 ns from 10.0 ms on"]
    assert (box["x"], box["width"]) == pytest.approx((width / 2, width / 3), abs=2)
    point_at(page, "timeline", {**box, "x": width - 50})
    assert reading(page, "timeline")[0] == "d"
    page.click("#whole-run")
    assert picked_box(page, "timeline")["width"] == 1 and "in view" not in page.text_content("#run-about")


def test_the_wheel_zooms_the_timeline_and_dragging_pans_it(opened):
    calls = [call(at, 100 * US * at, 100 * US) for at in range(4)]
    page = opened(report_of([node(name, "Add", 1) for name in "abcd"], calls=calls))
    first = read_by_keyboard(page, "timeline")["a"]
    point_at(page, "timeline", first)
    frame = page.locator("#timeline canvas").bounding_box()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_selector("#run-about:has-text('200 µs in view')")
    page.mouse.move(frame["x"] + frame["width"] - 10, frame["y"] + first["y"])
    page.mouse.down()
    page.mouse.move(frame["x"] + 10, frame["y"] + first["y"], steps=2)
    page.mouse.up()
    point_at(page, "timeline", {**first, "x": frame["width"] - 100})
    assert reading(page, "timeline")[0] == "d"


def test_every_thread_and_every_depth_has_a_lane(opened):
    calls = [call(0, 0, 9 * US, thread=100 + at) for at in range(64)] + [call(1, US, US, thread=163, depth=2)]
    page = opened(report_of([node("outer", "Loop", 1), node("inner", "Add", 1)], calls=calls))
    labels = {text: y for text, _, y in written(page, "timeline") if text.startswith("thread")}
    assert list(labels) == [f"thread {100 + at}" for at in range(64)]
    page.press("#timeline canvas", "End")
    inner = picked_box(page, "timeline")
    assert reading(page, "timeline")[3:] == ["thread 163", "depth 2"] and inner["y"] > labels["thread 163"]
    assert pixel(page, "timeline", {**inner, "x": inner["x"] + 20})[3] == 255
