"""Rolling rows up by the model's structure. `tests/fixtures/layers` has one model from each of PyTorch's exporters."""

import json
from functools import cache

import numpy as np
import pytest
from support import FIXTURES, MODEL, checked, cli, minilm, profiled

import opmeter
import opmeter.ort

# From the sizes in `export.py`: 25 positions of width 16.
LINEAR, MIXING = 2 * 25 * 16 * 16, 2 * 25 * 25 * 16
PRODUCTS = {"stem/conv": 2 * 25 * 16 * 16 * 9}
for block in ("blocks.0", "blocks.1"):
    PRODUCTS |= {f"{block}/attention/{name}": LINEAR for name in ("query", "key", "value")}
    PRODUCTS |= {
        f"{block}/attention": 2 * MIXING,
        f"{block}/up": 4 * LINEAR,
        f"{block}/down/down.0/down.0.0": 4 * LINEAR,
    }


@cache
def exported(exporter, executor):
    data = profiled("--executor", executor, "--runs", 1, model=FIXTURES / f"layers/{exporter}.onnx")
    return opmeter.Report.from_json(json.dumps(data))


def flops_by_layer(rows):
    found = {}
    for row in (row for row in rows if row.get("work", {}).get("kind") == "product"):
        layer, flops = "/".join(row["layer"]), row["values"]["work.flops"]
        found[layer] = found.get(layer, 0) + flops["sum"] // flops["runs"]
    return found


def grouped(report, **view):
    return {row["name"]: row for row in checked(report.json(**view))["rows"]}


@pytest.mark.parametrize("executor", ["ort", "tract"])
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_each_product_is_in_its_own_module_whatever_was_fused_into_it(exporter, executor):
    rows = exported(exporter, executor).rows
    assert flops_by_layer(rows) == PRODUCTS
    activations = ["/".join(row["layer"]) for row in rows if "Gelu" in row["op"] or row["op"] == "Erf"]
    assert activations == ["blocks.0/act", "blocks.1/act"]


def test_a_model_in_memory_has_the_layers_of_its_file():
    model = (FIXTURES / "layers/dynamo.onnx").read_bytes()
    report = opmeter.ort.profile(model, {"image": np.ones((1, 16, 7, 7), np.float32)}, runs=1)
    assert flops_by_layer(report.rows) == PRODUCTS


def test_depth_rolls_up_and_folding_makes_repeated_blocks_one():
    report = exported("dynamo", "ort")
    assert set(grouped(report, by="layer", depth=1)) == {"stem", "blocks.0", "blocks.1"}
    apart, folded = grouped(report, depth=2), grouped(report, depth=2, fold=True)
    assert {"blocks.*/attention", "blocks.*/up", "stem/conv"} <= set(folded) and "blocks.0/up" not in folded
    for metric in ("duration", "work.flops"):
        parts = [apart[f"blocks.{at}/attention"]["values"][metric]["self"] for at in (0, 1)]
        assert folded["blocks.*/attention"]["values"][metric]["self"] == sum(parts)
    assert "blocks.*" in [change["name"] for change in report.diff(report, depth=1, fold=True).changes]


def test_every_node_of_minilm_that_is_in_a_module_has_its_layer_also_when_fusion_took_its_name():
    data = profiled("--executor", "ort", "--runs", 1, model=minilm())
    fused = [row["layer"] for row in data["rows"] if "Gelu" in row["op"]]
    assert fused == [["encoder", f"layer.{at}", "intermediate", "intermediate_act_fn"] for at in range(6)]
    assert all(row["name"].count("/") == 1 for row in data["rows"] if "layer" not in row)


@pytest.mark.parametrize(
    ("pattern", "layers"),
    [
        ("blocks.1/up", {"blocks.1/up"}),
        ("*/[tu]p", {"blocks.0/up", "blocks.1/up"}),
        ("BLOCKS.?/attention/k*", {"blocks.0/attention/key", "blocks.1/attention/key"}),
        ("attention/**ry", {"blocks.0/attention/query", "blocks.1/attention/query"}),
        ("*Conv", {"stem/conv"}),
    ],
)
def test_a_filter_is_text_or_a_pattern_over_names_operators_and_layers(pattern, layers):
    report = exported("dynamo", "ort")
    assert set(grouped(report, by="layer", filter=pattern)) == layers | {"(filtered out)"}
    assert not layers & set(grouped(report, by="layer", exclude=pattern))


def test_plain_text_is_tried_on_layers_only_where_rows_are_shown_as_layers():
    report = exported("dynamo", "ort")
    assert set(grouped(report, filter="blocks.1")) == {"(filtered out)"}
    assert set(grouped(report, filter="blocks.1*")) > {"(filtered out)", "node_gelu_1"}


def test_dotted_names_are_layers_too():
    assert {"stem", "attn"} <= {row["name"] for row in profiled("--depth", 1, "--runs", 1)["rows"]}


def test_mistakes_are_named():
    assert "at least 1" in cli("run", MODEL, "--depth", 0, status=1).stderr
    assert "grouping by `layer`" in cli("record", "--by", "op", "--fold", "--", "true", status=1).stderr
    old = FIXTURES / "v1/report.json"
    assert "no row has a layer" in cli("report", old, "--by", "layer").stderr
    assert "no row matches `Conv|Mat[`" in cli("report", old, "--filter", "Conv|Mat[").stderr
