"""What ONNX Runtime's rows say about a model: outputs, weights, a decoder's phases, and a second provider."""

import csv
import io
import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from ort_models import TOKENS, account, options, own_node_events
from support import checked, counted_runs, module, need, onnx_file, row

import opmeter
import opmeter.ort


def with_weights(path, graph, **weights):
    model = onnx.load(onnx_file(path, graph))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("which", ["OPMETER_TEST_MINILM", "OPMETER_TEST_MINILM_QUANTIZED"])
def test_outputs_equal_those_of_orts_own_profile_and_the_weights_make_up_the_file(which):
    model, own = need(os.environ.get(which), "MiniLM"), options()
    data = checked(opmeter.ort.profile(model, TOKENS, options=options(), runs=1))
    own.enable_profiling = True
    session = ort.InferenceSession(model, own)
    session.run(None, TOKENS)
    events = own_node_events(session.end_profiling())
    assert len(events) == len(data["rows"])
    for event in events:
        ours, theirs = row(data, event["name"].removesuffix("_kernel_time")), event["args"]
        shapes = [str(shape) for tensor in theirs["output_type_shape"] for shape in tensor.values()]
        assert ["[" + part.split("]")[0] + "]" for part in ours["outputs"]["shapes"].split("[")[1:]] == shapes
        assert ours["outputs"]["bytes"] == int(theirs["output_size"])
        assert ours["weights"]["bytes"] >= int(theirs["parameter_size"])
    assert sum(it["weights"]["bytes"] for it in data["rows"]) == pytest.approx(os.path.getsize(model), rel=0.03)


def test_packed_weights_are_shown_too_in_the_table_and_the_csv():
    nodes = "[product] p = MatMul(x, w) \n [squash] s = Tanh(p) \n [shift] y = Sub(s, b)"
    weights = {"w": np.ones((8, 32), "f"), "b": np.ones(32, "f")}
    model = with_weights("m.onnx", f"g (float[2, 8] x) => (float[2, 32] y) {{ {nodes} }}", **weights)
    report = opmeter.ort.profile(model, {"x": np.ones((2, 8), "f")})
    data = checked(report)
    assert {it["name"]: it["weights"] for it in data["rows"]} == {
        "product": {"shapes": "float32[8, 32]", "bytes": weights["w"].nbytes},
        "squash": {"shapes": "", "bytes": 0},
        "shift": {"shapes": "float32[32]", "bytes": weights["b"].nbytes},
    }
    assert all(it["outputs"] == {"shapes": "float32[2, 32]", "bytes": 256} for it in data["rows"])
    assert "float32[8, 32]" in report.table()
    product = next(it for it in csv.DictReader(io.StringIO(report.csv())) if it["name"] == "product")
    assert (product["weight bytes"], product["output shapes"]) == ("1024", "float32[2, 32]")


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


NBITS = "com.microsoft.MatMulNBits <K = 64, N = 128, bits = 4, block_size = 32, accuracy_level = 4>"
BRANCH = "t () => (float[2, 128] o) { [a] e = Gather(w, i) \n [b] o = LayerNormalization(e, b, c) }"
# Each takes `x` of [2, 64], `z` of [2, 128], `i` and `yes`, and gives `y` of [2, 128].
MODELS_WITH_WEIGHTS = {
    "a bias that looks like a matrix": ("[a] p = Gemm(x, w, b) \n [b] y = Relu(p)", ones(64, 128), ones(1, 128)),
    "a residual": ("[a] p = MatMul(x, w) \n [b] s = Add(p, z) \n [c] y = Relu(s)", ones(64, 128)),
    "blocks": (
        f"[a] p = {NBITS} (x, w, b) \n [b] y = Add(p, c)",
        ones(128, 2, 16, dtype="u1"),
        ones(128, 2),
        ones(128),
    ),
    "an outer graph": (
        f"y = If <then_branch = {BRANCH}, else_branch = f () => (float[2, 128] q) {{ q = Neg(z) }}> (yes)",
        *(ones(1000, 128), ones(128), 2 * ones(128)),
    ),
}


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("which", MODELS_WITH_WEIGHTS)
def test_the_rows_weights_are_all_of_the_models(which, has_names):
    nodes, *weights = MODELS_WITH_WEIGHTS[which]
    graph = f"g (float[2, 64] x, float[2, 128] z, int64[2] i, bool yes) => (float[2, 128] y) {{ {nodes} }}"
    graph = graph if has_names else re.sub(r"\[[abc]\] ", "", graph)
    model = with_weights("m.onnx", graph, **dict(zip("wbc", weights, strict=False)))
    feed = {"x": ones(2, 64), "z": ones(2, 128), "i": np.array([0, 1]), "yes": np.array(True)}
    rows = checked(opmeter.ort.profile(model, feed, runs=1))["rows"]
    assert sum(it["weights"]["bytes"] for it in rows) == sum(array.nbytes for array in weights)


def test_an_input_is_not_taken_for_a_weight_of_the_same_size_and_what_has_no_size_is_not_zero():
    nodes = "[a] d = Sub(w, x) \n [b] e = Mul(d, u) \n [c] s = SplitToSequence(e)"
    nodes += "\n [d] y = ConcatFromSequence <axis = 0> (s)"
    graph = f"g (float[8, 1] x, int64[3] i) => (float[8, 8] y, string[3] t) {{ {nodes} \n [e] t = Gather(texts, i) }}"
    model = with_weights("m.onnx", graph, w=ones(1, 8), u=2 * ones(8, 1), texts=np.array(["a", "bb"], object))
    data = checked(opmeter.ort.profile(model, {"x": ones(8, 1), "i": np.zeros(3, np.int64)}))
    assert [row(data, name)["weights"]["shapes"] for name in "abe"] == ["float32[1, 8]", "float32[8, 1]", "string[2]"]
    assert "bytes" not in row(data, "e")["weights"] and "bytes" not in row(data, "c")["outputs"]


def test_outputs_that_depend_on_the_data_show_their_range_and_mean_size():
    profiler = opmeter.ort.attach(options())
    session = profiler.session(onnx_file("m.onnx", "g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }"))
    found = [session.run(None, {"x": np.array(x, "f")})[0] for x in ([1, 0, 0, 0], [1, 1, 1, 1])]
    (only,) = checked(profiler.report())["rows"]
    assert only["outputs"] == {"shapes": "int64[1, 1..4]", "bytes": np.mean([it.nbytes for it in found])}


def decoder(more_inputs=""):
    inputs = f"int64[1, new] input_ids, float[1, 2, past, 4] past {more_inputs}"
    nodes = """
        [embed] e = Gather(table, input_ids) \n k = Transpose <perm = [0, 2, 1, 3]> (e)
        [join] present = Concat <axis = 2> (past, k)"""
    graph = f"g ({inputs}) => (float[1, 2, all, 4] present) {{ {nodes} }}"
    model = onnx.load(with_weights("decoder.onnx", graph, table=np.ones((10, 2, 4), "f")))
    model.graph.input[1].name = model.graph.node[2].input[0] = "past_key_values.0.key"
    onnx.save(model, "decoder.onnx")
    return "decoder.onnx"


def step(session, new_tokens, past, way="run", **more):
    feed = {"input_ids": np.ones((1, new_tokens), np.int64), "past_key_values.0.key": np.ones((1, 2, past, 4), "f")}
    feed |= more
    if way == "run":
        return session.run(None, feed)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    if way == "values":
        return session.run_with_ort_values(None, values)
    binding = session.io_binding()
    for name, array in feed.items():
        if way == "bound arrays":
            binding.bind_cpu_input(name, array)
        elif way == "bound values":
            binding.bind_ortvalue_input(name, values[name])
        else:
            binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    binding.bind_output("present")
    return session.run_with_iobinding(binding)


WAYS = ["run", "values", "bound arrays", "bound values", "bound addresses"]


@pytest.mark.parametrize("way", WAYS)
def test_a_decoder_gets_prefill_and_decode_by_itself_unless_the_user_names_a_phase(way):
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(decoder())
    # A prompt, one of a single token, and a second turn of a chat.
    for prompt, before in [(5, 0), (1, 0), (3, 9)]:
        step(session, prompt, before, way)
        for token in range(4):
            step(session, 1, before + prompt + token, way)
    with opmeter.phase("mine"):
        step(session, 1, 7, way)
    runs = counted_runs(checked(profiler.report()))
    assert runs == {"decoder.onnx/prefill": 3, "decoder.onnx/decode": 12, "decoder.onnx/mine": 1}


def test_a_phase_that_sampling_left_out_has_its_share_of_the_time():
    profiler = opmeter.ort.attach(options(), metrics="duration", sample=2**40)
    session = profiler.session(decoder())
    for past in (0, 0, 1):
        step(session, 1, past)
    shares = re.findall(r"(?m)^decoder\.onnx .* ([\d.]+)%", profiler.report().table())
    assert len(shares) == 2 and sum(map(float, shares)) == pytest.approx(100, abs=0.2)


@pytest.mark.parametrize("way", WAYS)
def test_a_merged_decoder_that_is_told_to_ignore_its_past_is_in_prefill(way):
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(decoder(", bool[1] use_cache_branch"))
    for uses_past in [False, True, True]:
        step(session, 1, 1, way, use_cache_branch=np.array([uses_past]))
    assert counted_runs(checked(profiler.report())) == {"decoder.onnx/prefill": 1, "decoder.onnx/decode": 2}


@pytest.mark.parametrize("last_node", ["y = Neg(d)", "y = Hardmax(d)"])
def test_under_webgpu_the_wait_for_the_device_has_a_row_of_its_own(last_node):
    """WebGPU has no Hardmax, so that node runs on the CPU, after a copy which has to wait."""
    vulkan = need(os.environ.get("OPMETER_TEST_VULKAN"), "Mesa's software adapter, which micromamba fetches,")
    nodes = "a = MatMul(x, x) \n b = MatMul(a, x) \n c = MatMul(b, x) \n d = MatMul(c, x) \n " + last_node
    onnx_file("m.onnx", f"g (float[512, 512] x) => (float[512, 512] y) {{ {nodes} }}")
    Path("script.py").write_text("""
import time, numpy as np, onnxruntime as ort, onnxruntime_ep_webgpu as webgpu
ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
options = ort.SessionOptions()
options.add_provider_for_devices([it for it in ort.get_ep_devices() if it.ep_name == webgpu.get_ep_name()][:1], {})
session, x = ort.InferenceSession("m.onnx", options), np.eye(512, dtype="f")
for runs in (1, 3):
    began = time.perf_counter_ns()
    assert all((abs(session.run(None, {"x": x})[0]) == x).all() for _ in range(runs))
print(time.perf_counter_ns() - began)
""")
    env = {
        "LD_LIBRARY_PATH": f"{vulkan}/lib",
        "VK_DRIVER_FILES": next(Path(vulkan, "share/vulkan/icd.d").glob("lvp_icd*.json")),
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": 1,
    }
    passed = int(module("-e", "duration", "--warmup", 1, "-o", "r.json", "script.py", env=env).stdout.split()[0])
    data = checked(Path("r.json"))
    products = [it for it in data["rows"] if it["op"] == "MatMul"]
    assert [(it["device"], it["calls"]) for it in products] == [("WebGpuExecutionProvider (host side)", 3)] * 4
    wait = row(data, "(waiting for WebGpuExecutionProvider)")["values"]["duration"]["self"]
    assert sum(it["values"]["duration"]["min"] for it in products) < wait < data["totals"]["duration"]["sum"] < passed
    assert account(data) == {"counted": 3, "warmup": 1} and "MemcpyToHost" not in [it["op"] for it in data["rows"]]
