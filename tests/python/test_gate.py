"""`opmeter diff` and `opmeter compare` as gates. Where a test judges times, they differ a hundredfold."""

import gzip
import itertools
import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from markdown_it import MarkdownIt
from ort_models import options
from support import (
    BUILD,
    FIXTURES,
    HOSTILE,
    MODEL,
    cli,
    installed,
    minilm,
    need,
    onnx_file,
    start_as_from_a_terminal,
    wait_for,
)

import opmeter

executors = pytest.mark.parametrize("executor", ["tract", "ort"])
# A metric that goes up by one at each reading, so that a row has exactly as much of it as it has calls.
TICKS = "import itertools, opmeter\nopmeter.counter('ticks', itertools.count().__next__)"


def answer(*arguments, **choices):
    return json.loads(cli(*arguments, "--format", "json", **choices).stdout)


def change(data, name, of="row", metric="duration"):
    (found,) = (it for it in data["changes"] if (it["name"], it["of"], it["metric"]) == (name, of, metric))
    return found


def product(path, columns):
    """Its product takes a hundred times as long with a hundred times the columns."""
    graph = f"""g (float[256, 256] x, float[256, {columns}] w) => (float[256, {columns}] y) {{ y = MatMul(x, w) }}"""
    return onnx_file(path, graph, ["/block/dense/MatMul"])


def test_the_gate_fails_on_a_real_regression_and_passes_without():
    for name, batch in [("old", 1), ("new", 2)]:
        cli("run", MODEL, "-e", "tensors.bytes", "--dim", f"batch={batch}", "-o", f"{name}.json")
    gate = ["-e", "tensors.bytes", "--by", "op", "--fail-above", 10]
    done = cli("diff", "old.json", "new.json", *gate, status=1)
    assert re.search(r"Softmax .* \+100.0%  REGRESSION", done.stdout) and "`dims` differs" in done.stderr
    assert "No regression" in cli("diff", "old.json", "old.json", *gate).stdout
    assert "REGRESSION" in cli("diff", "old.json", "new.json").stdout


def test_a_float_model_fails_against_its_quantised_one_on_a_busy_machine():
    for name in ("quantised", "float32"):
        Path(name).write_bytes(gzip.decompress((FIXTURES / f"gate/{name}.json.gz").read_bytes()))
    for flags in ([], ["--by", "op"]):
        slower = answer("diff", "quantised", "float32", "--fail-above", 10, *flags, status=1)
        total = change(slower, None, "total")
        assert (slower["verdict"], total["verdict"], round(total["percent"])) == ("regression", "regression", 174)
    assert answer("diff", "float32", "quantised", "--fail-above", 10, "--strict")["verdict"] == "improvement"


def test_only_a_strict_gate_fails_on_what_is_inconclusive():
    data = json.loads((FIXTURES / "v1/report.json").read_text())
    data["totals"]["duration"]["run_stddev"] = data["totals"]["duration"]["sum"] / 4
    Path("old.json").write_text(json.dumps(data))
    data["totals"]["duration"]["sum"] *= 2
    Path("new.json").write_text(json.dumps(data))
    gate = ["diff", "old.json", "new.json", "--fail-above", 10]
    text = cli(*gate).stdout
    assert re.search(r"Total .* \+100.0%  inconclusive", text) and re.search(r"About \d+ more runs", text)
    assert answer(*gate, "--strict", status=1)["verdict"] == "inconclusive"
    assert opmeter.Report.load("old.json").diff(opmeter.Report.load("new.json")).verdict == "inconclusive"


def test_markdown_renders_as_a_table_in_which_names_stay_text():
    names = [*HOSTILE, "a|b", "*bold* `code` [x](y) @user", "```"]
    data = json.loads((FIXTURES / "v1/report.json").read_text())
    for it, name in zip(data["rows"], names, strict=False):
        it["name"] = name
    Path("r.json").write_text(json.dumps(data))
    done = cli("diff", "r.json", "r.json", "-e", "duration", "--all", "-o", "d.md", "-o", "d.json")
    assert "Unchanged" in done.stdout and json.loads(Path("d.json").read_text())["verdict"] == "unchanged"
    parser = MarkdownIt("commonmark").enable("table")
    tokens = parser.parse(Path("d.md").read_text())
    first_cells = [tokens[place + 2].children for place, token in enumerate(tokens) if token.type == "tr_open"]
    assert {part.type for cell in first_cells for part in cell} == {"text"}
    spelt_out = {name.replace("\n", "\\n").replace("\x1b", "\\u{1b}") for name in names}
    assert {cell[0].content for cell in first_cells} >= spelt_out | {"Total"}
    (block,) = parser.parse(cli("report", "r.json", "--all", "--format", "markdown").stdout)
    assert block.type == "fence" and "a|b" in block.content and "Total" in block.content


@executors
def test_compare_finds_a_model_that_is_really_slower(executor):
    small, large = product("small.onnx", 16), product("large.onnx", 1600)
    gate = ["--executor", executor, "--fail-above", 50]
    data = answer("compare", small, large, *gate, "--runs", 3000, status=1)
    for it in (change(data, None, "total"), max(data["changes"][1:], key=lambda it: it["new"] or 0)):
        assert it["verdict"] == "regression" and 50 < it["interval"][0] <= it["percent"] <= it["interval"][1]
    assert data["runs"] < 3000 and any("matched by name" in warning for warning in data["warnings"])
    assert "the gate could not fail" in cli("compare", small, large, *gate, "--runs", 6, status=1).stderr
    too_few = answer("compare", small, large, "--executor", executor, "--runs", 6, "--strict", status=1)
    assert (too_few["verdict"], too_few["runs"]) == ("inconclusive", 6)


def test_graphs_that_differ_are_compared_by_layer_and_by_operator():
    head = "g (float[4] x) => (float[4] z)"
    onnx_file("old.onnx", f"{head} {{ a = Exp(x) z = Sin(a) }}", ["/first/Exp", "/second/Sin"])
    names = ["/first/Exp", "/second/inner/Cos", "/second/Tan", "/second/Cos"]
    onnx_file("new.onnx", f"{head} {{ a = Exp(x) b = Cos(a) c = Tan(b) z = Cos(c) }}", names)
    Path("ticks.py").write_text(TICKS)
    flags = ["--plugin", "ticks.py", "-e", "ticks", "--runs", 60, "--format", "json"]
    data = json.loads(installed("compare", "old.onnx", "new.onnx", *flags).stdout)
    found = {
        (it["of"], it["name"]): (it["old"], it["new"], it["verdict"])
        for it in data["changes"]
        if it["metric"] == "ticks"
    }
    assert found.pop(("total", None))[2] == "regression"
    assert found == {
        ("layer", "first"): (1, 1, "unchanged"),
        ("layer", "second"): (1, 3, "regression"),
        ("op", "Exp"): (1, 1, "unchanged"),
        ("op", "Sin"): (1, None, "removed"),
        ("op", "Cos"): (None, 2, "added"),
        ("op", "Tan"): (None, 1, "added"),
        ("row", "/first/Exp"): (1, 1, "unchanged"),
    }


def test_quantised_minilm_has_the_layers_of_the_float_one():
    quantised = need(os.environ.get("OPMETER_TEST_MINILM_QUANTIZED"), "Quantised MiniLM")
    data = answer("compare", minilm(), quantised, "--executor", "ort", "--runs", 3)
    layers = [it for it in data["changes"] if it["of"] == "layer"]
    assert all(it["old"] and it["new"] for it in layers) and any("layer.5" in it["name"] for it in layers)
    assert change(data, "DynamicQuantizeMatMul", "op")["verdict"] == "added"


@executors
def test_ctrl_c_gives_what_is_known(executor):
    Path("ticks.py").write_text(TICKS + "\nopen('loaded', 'a').write('.')")
    flags = ["--executor", executor, "--plugin", "ticks.py", "--fail-above", 0, "--runs", 30000, "-o", "d.json"]
    with start_as_from_a_terminal(BUILD / "opmeter", "compare", MODEL, MODEL, *flags) as process:
        wait_for(lambda: Path("loaded").exists())
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
    assert 3 <= json.loads(Path("d.json").read_text())["runs"] < 30000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([MODEL, "none.onnx"], "none.onnx"),
        ([MODEL, MODEL, "--dim", "batch=1,2"], "not a sweep"),
        ([MODEL, MODEL, "--runs", 1], "`runs` must be from 3"),
        ([MODEL, MODEL, "-o", "d.html"], "end it in .txt, .json or .md"),
        ([MODEL, MODEL, "-e", "sim.instructions"], "sim.instructions"),
        ([MODEL, MODEL, "--simulate"], "opmeter run --simulate"),
        ([FIXTURES / "v1/report.json"] * 2, "opmeter diff"),
    ],
)
def test_compare_names_the_cause_of_a_mistake(arguments, cause):
    assert cause in cli("compare", *arguments, status=1).stderr


def test_a_filter_that_leaves_no_row_to_judge_gets_a_warning():
    saved = FIXTURES / "v1/report.json"
    assert "no row matches `zzz`" in cli("diff", saved, saved, "--filter", "zzz", "--fail-above", 5).stderr


def test_python_says_so_when_a_session_cannot_be_made_again_as_it_was():
    feed = {"x": np.ones((256, 256), np.float32), "w": np.ones((256, 1600), np.float32)}
    old = ort.InferenceSession(product("m.onnx", 1600), options())
    tiny = "g (float[m, n] x, float[256, 1600] w) => (int64[2] y) { y = Shape(x) }"
    rewritten = ort.InferenceSession(onnx_file("m.onnx", tiny), options())
    with pytest.raises(opmeter.Error, match="written while this program ran"):
        opmeter.compare(old, rewritten, feed)
    warnings = opmeter.compare(old, old, feed, runs=15).warnings
    assert any("the old session takes" in warning for warning in warnings)


def test_a_result_never_overwrites_a_report():
    Path("r.json").write_bytes(saved := (FIXTURES / "v1/report.json").read_bytes())
    assert "overwritten" in cli("diff", "r.json", "r.json", "-o", "./r.json", status=1).stderr
    assert Path("r.json").read_bytes() == saved


def test_python_compares_two_sessions_and_leaves_them_as_they_were():
    head = "g (float[4] x) => (float[4] z)"
    once = onnx_file("once.onnx", f"{head} {{ z = Exp(x) }}", ["/block/a"])
    twice = onnx_file("twice.onnx", f"{head} {{ y = Exp(x) z = Exp(y) }}", ["/block/a", "/block/b"])
    old, new = ort.InferenceSession(once, options()), ort.InferenceSession(Path(twice).read_bytes(), options())
    feed, ticks = {"x": np.zeros(4, np.float32)}, opmeter.counter("ticks", itertools.count().__next__)
    diff = opmeter.compare(old, new, feed, collectors=[ticks], metrics="ticks", runs=60)
    assert change(json.loads(diff.json()), "block", "layer", "ticks")["interval"] == [100, 100]
    assert diff.verdict == "regression" and "**REGRESSION**" in diff.markdown()
    assert old.get_providers() == ["CPUExecutionProvider"] and old.run(None, feed)[0].tolist() == [1] * 4
    with pytest.raises(opmeter.Error, match="one dict of inputs"):
        opmeter.compare(old, new)
    with pytest.raises(opmeter.Error, match="wrap each in a function"):
        opmeter.compare(old, print, feed)


def test_python_compares_two_functions_and_passes_on_what_they_raise():
    diff = opmeter.compare(lambda size: sum(range(size)), lambda size: sum(range(100 * size)), 1000, runs=3000)
    (total,) = diff.changes
    assert diff.verdict == "regression" and total["percent"] > 1000 and total["verdict"] == "higher"
    with pytest.raises(ZeroDivisionError):
        opmeter.compare(int, lambda: 1 / 0)
    with pytest.raises(opmeter.Error, match="only when it is consumed"):
        opmeter.compare(int, lambda: (it for it in range(9)))
