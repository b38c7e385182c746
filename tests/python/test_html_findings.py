"""The page's findings, phases and layers, in real headless Chromium."""

from pathlib import Path

import pytest
import tvm_models
from html_pages import blocks, finding, names, node, peaks, phase, report_of, tab_to, texts, with_work, written
from support import HOSTILE, checked, installed, minilm

import opmeter.tvm

pytest_plugins = ["html_browser"]

FINDINGS = [
    finding("compute-bound", 0.7, ["product0", "product1"], "Try `quantize` on them."),
    finding("small-calls", 0.25, ["softmax0", "softmax1", "logits", "cast"]),
    finding("profiler-overhead", 0.05, []),
]


def layers(page):
    """The text of each cell that is a layer, with each layer before those inside it."""
    return texts(page, "#layer-tree .cell:not(.op)")


def cell(page, name):
    return page.locator("#layer-tree .cell", has_text=name).first


def two_phases():
    prefill = [with_work(node("wide", "MatMul", 900, "blocks/0"), 9000, 100)]
    decode = [with_work(node("thin", "MatMul", 60, "blocks/1"), 100, 100), node("copy", "Concat", 40)]
    findings = [
        finding("compute-bound", 0.9, ["wide"], phase="m/prefill"),
        finding("data-movement", 0.4, ["copy"], phase="m/decode"),
    ]
    phases = [phase("prefill", prefill, threads=4), phase("decode", decode)]
    return report_of(
        prefill + decode, phases=phases, runs={"counted": 2}, findings=findings, peaks=[peaks(1), peaks(4)]
    )


def test_the_page_opens_with_the_findings_in_their_order(opened):
    page = opened(report_of(blocks(), findings=FINDINGS))
    tops = {part: page.locator(part).bounding_box()["y"] for part in ("#answer", "#by-op", "#findings", "#title")}
    assert sorted(tops, key=tops.get) == ["#title", "#findings", "#answer", "#by-op"]
    assert texts(page, "#findings .kind") == ["compute-bound", "small-calls", "profiler-overhead"]
    assert texts(page, "#findings .share") == ["70.0%", "25.0%", "5.0%"]
    assert texts(page, ".finding-text")[0] == "Try quantize on them."
    assert texts(page, ".finding-text code") == ["quantize"]
    rows = [text.strip() for text in texts(page, ".finding-rows")]
    assert rows == ["product0 product1", "softmax0 softmax1 logits and 1 more", ""]


def test_minilm_gets_its_findings_its_six_blocks_and_a_roofline(opened):
    installed("run", minilm(), "--dim", "sequence_length=16", "--runs", 3, "-o", "minilm.json")
    page, data = opened("minilm.json"), checked(Path("minilm.json"))
    assert texts(page, ".finding-text") == [it["text"].replace("`", "") for it in data["findings"]]
    assert any(text.startswith("layer.* ×6") for text in layers(page))  # noqa: RUF001
    page.fill("#search", "layer.0/intermediate/dense/MatMul")
    page.press("#roofline canvas", "Home")
    # It takes 16 by 384 floats and weights of 384 by 1536, and gives 16 by 1536.
    intensity = 2 * 16 * 384 * 1536 / (4 * (16 * 384 + 384 * 1536 + 16 * 1536))
    assert f"at {intensity:.2f} FLOP/B" in page.text_content("#roofline .readout")


def test_choosing_a_finding_narrows_the_page_to_its_rows(opened):
    page = opened(report_of(blocks(), findings=FINDINGS))
    assert page.locator("#findings button").count() == 2
    page.fill("#search", "product")
    page.click("#findings .kind:text('small-calls')")
    assert names(page) == texts(page, "#by-node .name") == FINDINGS[1]["rows"]
    assert page.text_content("#narrowed-text").endswith("small-calls. 4 of 6 rows: 300 µs, 30.0% of duration")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert names(page) == FINDINGS[0]["rows"] and page.locator("[aria-pressed=true]").count() == 1
    page.keyboard.press("Enter")
    assert len(names(page)) == 6 and page.is_hidden("#narrowed")


def test_findings_whose_rows_were_grouped_away_stay_but_cannot_be_chosen(opened):
    page = opened(report_of(blocks(), findings=FINDINGS), "--by", "op")
    assert len(texts(page, "#findings .kind")) == 3 and page.locator("#findings button").count() == 0
    assert "before any grouping" in page.text_content("#findings-remark")
    assert opened(report_of(blocks(), findings=[])).text_content("#findings-remark") == "Nothing stands out."


def test_every_part_follows_the_phase(opened):
    page = opened(two_phases())
    for label, rows, kinds, roof, tree in [
        ("m/prefill", ["wide"], ["compute-bound"], 400, ["blocks 100.0%", "* 100.0%"]),
        ("m/decode", ["thin", "copy"], ["data-movement"], 100, ["blocks 60.0%", "* 60.0%", "(no layer) 40.0%"]),
    ]:
        page.select_option("#phase", label=label)
        assert page.get_by_role("radio", name=label).is_checked() and label in page.text_content("#answer")
        assert names(page) == texts(page, "#by-node .name") == texts(page, "#spread .name") == rows
        assert texts(page, "#findings .kind") == kinds and layers(page) == tree
        assert f"float32 {roof} GFLOP/s" in [text for text, *_ in written(page, "roofline")]


def test_the_keyboard_moves_between_phases_and_a_finding_leads_to_its_own(opened):
    page = opened(two_phases())
    tab_to(page, "#phase-rows :checked")
    page.keyboard.press("ArrowDown")
    assert names(page) == ["thin", "copy"] and page.text_content("#phase :checked") == "m/decode"
    page.keyboard.press("ArrowDown")
    assert texts(page, ".finding-phase") == ["of m/prefill", "of m/decode"] and len(names(page)) == 3
    page.locator("#findings button").last.click()
    assert names(page) == ["copy"] and page.text_content("#phase :checked") == "m/decode"
    assert texts(opened(two_phases(), "--phase", "decode"), "#findings .kind") == ["data-movement"]


def test_each_phase_of_a_real_program_has_a_line_and_its_own_runs(opened):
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
    first, second = {"subtract", "divide"}, {"tir_tanh"}
    for choice, rows, runs in [("first", first, 1), ("All together", first | second, 4), ("second", second, 3)]:
        page.get_by_role("radio", name=choice).check()
        assert set(names(page)) == rows and f"of {runs} kept" in page.text_content("#run-about")
        page.press("#timeline canvas", "End")
        assert page.text_content("#timeline .readout b") in rows
    assert "of second/decode" in page.text_content("#answer") and "3 counted; median" in page.text_content("#runs")
    assert page.evaluate("window.hacked") is None
    assert set(names(opened("phases.json", "--by", "model"))) == {"first", "second"}


def test_the_tree_gives_each_layer_its_share_and_folds_repeated_blocks(opened):
    page = opened(report_of(blocks()))
    encoder = ["encoder 90.0%", "layer.* ×2 90.0%", "attention 70.0%", "norm 20.0%"]  # noqa: RUF001
    assert layers(page) == [*encoder, "head 6.0%", "* 6.0%", "(no layer) 4.0%"]
    tree, norm = page.locator("#layer-tree").bounding_box(), cell(page, "norm").bounding_box()
    assert (norm["x"] - tree["x"], norm["width"]) == pytest.approx((0.7 * tree["width"], 0.2 * tree["width"]), abs=2)
    page.uncheck("#fold")
    first, second = (
        ["layer.0 52.0%", "attention 40.0%", "norm 12.0%"],
        ["layer.1 38.0%", "attention 30.0%", "norm 8.0%"],
    )
    assert layers(page) == ["encoder 90.0%", *first, *second, "head 6.0%", "0 6.0%", "(no layer) 4.0%"]


def test_choosing_a_layer_zooms_into_it_and_the_breadcrumb_leads_back(opened):
    page = opened(report_of(blocks()))
    page.uncheck("#fold")
    cell(page, "layer.1").click()
    assert texts(page, "#breadcrumb button") == ["All layers", "encoder", "layer.1"]
    assert names(page) == ["product1", "softmax1"] and layers(page) == ["attention 30.0%", "norm 8.0%"]
    width = page.locator("#layer-tree").bounding_box()["width"]
    assert cell(page, "attention").bounding_box()["width"] == pytest.approx(width * 30 / 38, abs=2)
    page.check("#fold")
    assert texts(page, "#breadcrumb button")[-1] == "layer.*" and len(names(page)) == 4
    page.click("#breadcrumb :text('All layers')")
    cell(page, "(no layer)").click()
    assert names(page) == ["cast"]


def test_the_keyboard_moves_through_the_tree_and_reaches_a_layer_too_narrow_to_draw(opened):
    page = opened(report_of([*blocks(), node("pool", "Tanh", 0.01, "pooler")]))
    tab_to(page, "#layer-tree .cell")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    assert page.text_content("#layer-readout") == "encoder/layer.*/norm · 200 µs (20.0%) · 2 rows"
    page.keyboard.press("Enter")
    assert names(page) == ["softmax0", "softmax1"]
    for _ in range(3):
        page.keyboard.press("Backspace")
    tab_to(page, "#narrow-layers button")
    page.keyboard.press("Enter")
    assert names(page) == ["pool"]


def test_a_report_with_no_layers_says_so(opened):
    page = opened(report_of([node("a", "Add", 1)]))
    assert page.text_content("#layer-tree").startswith("No row has a layer") and page.is_hidden("#fold")
