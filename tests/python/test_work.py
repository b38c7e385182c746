"""Operations and bytes. Expected values are from each operator's definition, or from TVM's own count."""

import json
import os
from pathlib import Path

import numpy as np
import onnx.numpy_helper
import onnx.parser
import ort_models
import pytest
import tvm
import tvm_models
from support import FIXTURES, MINILM_MULTIPLY_ADDS, MODEL, checked, cli, minilm, names, need, onnx_file, profiled, row
from tvm import relax

import opmeter
import opmeter.ort
import opmeter.tvm

RESNET50_MULTIPLY_ADDS = 4_089_184_256
RESNET50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def in_a_run(values, metric):
    value = values[metric]
    return None if value["status"] == "missing" else value["sum"] / value["runs"]


def multiply_adds(data):
    products = [row for row in data["rows"] if "product" in row.get("work", {}).get("kind", "")]
    return sum(in_a_run(row["values"], "work.flops") for row in products) / 2


@pytest.mark.parametrize("executor", ["ort", "tract"])
@pytest.mark.parametrize("model", ["minilm", "quantised", "resnet50"])
def test_real_models_have_their_known_multiply_adds_and_every_row_has_its_work(model, executor):
    quantised = model == "quantised" and need(os.environ.get("OPMETER_TEST_MINILM_QUANTIZED"), "Quantised MiniLM")
    path = RESNET50 if model == "resnet50" else quantised or minilm()
    sizes = [] if model == "resnet50" else ["--dim", "sequence_length=128"]
    data = profiled("--executor", executor, "--runs", 1, "--warmup", 0, *sizes, model=path)
    assert multiply_adds(data) == (RESNET50_MULTIPLY_ADDS if model == "resnet50" else MINILM_MULTIPLY_ADDS)
    assert data["totals"]["work.flops"]["status"] == data["totals"]["work.bytes"]["status"] == "exact"
    for it in data["rows"]:
        is_integer = it["work"]["kind"] == "other-product"
        assert ("value" in it["values"]["roof"]) != is_integer and "value" in it["values"]["gflops"]
    if model == "minilm":
        words = row(data, "/embeddings/word_embeddings/Gather")["values"]
        assert in_a_run(words, "work.bytes") == 2 * 128 * 384 * 4 + 128 * 8
        assert words["bandwidth"]["value"] == pytest.approx(words["work.bytes"]["sum"] / words["duration"]["self"])
        weights = max(it["work"]["weight_bytes"] for it in data["rows"])
        assert weights == pytest.approx(384 * 1536 * 4, rel=0.01)


def f(*shape):
    return np.ones(shape, np.float32)


def u8(*shape):
    return np.ones(shape, np.uint8)


def ints(*values):
    return np.array(values, np.int64)


SCALE, ZERO = np.float32(0.5), np.uint8(0)
QUANTISED = {"s": SCALE, "z": ZERO}
# Each has its nodes, its inputs, its constants, and the operations and bytes of its last node.
OPERATORS = {
    "a batch against packed weights": (
        "y = MatMul(x, w)",
        {"x": f(2, 3, 8)},
        {"w": f(8, 5)},
        2 * 30 * 8,
        4 * (48 + 40 + 30),
    ),
    "weights as large as the input": ("y = MatMul(x, w)", {"x": f(8, 8)}, {"w": f(8, 8)}, 2 * 512, 4 * 3 * 64),
    "both operands broadcast": (
        "y = MatMul(x, v)",
        {"x": f(2, 1, 3, 8), "v": f(4, 8, 5)},
        {},
        2 * 120 * 8,
        4 * (48 + 160 + 120),
    ),
    "a vector": ("y = MatMul(x, v)", {"x": f(3, 8), "v": f(8)}, {}, 2 * 24, 4 * (24 + 8 + 3)),
    "a transposed first operand": (
        "y = Gemm <transA = 1> (x, v)",
        {"x": f(8, 3), "v": f(8, 5)},
        {},
        2 * 120,
        4 * (24 + 40 + 15),
    ),
    "a fused transposition": (
        "t = Transpose <perm = [0, 2, 1]> (x) \n y = MatMul(t, v)",
        {"x": f(2, 8, 3), "v": f(2, 8, 5)},
        {},
        2 * 240,
        4 * (48 + 80 + 30),
    ),
    "a transposed batch": (
        "y = com.microsoft.FusedMatMul <transBatchA = 1> (x, v)",
        {"x": f(3, 2, 8), "v": f(2, 8, 5)},
        {},
        2 * 240,
        4 * (48 + 80 + 30),
    ),
    "einsum": (
        'y = Einsum <equation = "...qd,...kd->...qk"> (x, v)',
        {"x": f(2, 3, 8), "v": f(2, 5, 8)},
        {},
        2 * 240,
        4 * (48 + 80 + 30),
    ),
    "integers": ("y = MatMulInteger(x, w)", {"x": u8(3, 8)}, {"w": u8(8, 5)}, 2 * 120, 24 + 40 + 4 * 15),
    "groups and strides": (
        "y = Conv <group = 2, strides = [2]> (x, w)",
        {"x": f(1, 6, 11)},
        {"w": f(4, 3, 3)},
        2 * 20 * 9,
        4 * (66 + 36 + 20),
    ),
    "a transposed convolution": (
        "y = ConvTranspose <strides = [2, 2]> (x, w)",
        {"x": f(1, 3, 4, 4)},
        {"w": f(3, 5, 2, 2)},
        2 * 48 * 20,
        4 * (48 + 60 + 320),
    ),
    "a quantised convolution": (
        "y = QLinearConv(x, s, z, w, s, z, s, z)",
        {"x": u8(1, 3, 6, 6)},
        {"w": u8(5, 3, 3, 3), **QUANTISED},
        2 * 80 * 27,
        108 + 135 + 80 + 15,
    ),
    "lstm": (
        "y = LSTM <hidden_size = 4> (x, w, r)",
        {"x": f(7, 2, 3)},
        {"w": f(1, 16, 3), "r": f(1, 16, 4)},
        2 * 14 * (48 + 64),
        4 * (42 + 48 + 64 + 56),
    ),
    "attention with its projections": (
        "y = com.microsoft.Attention <num_heads = 2> (x, w, b)",
        {"x": f(1, 5, 8)},
        {"w": f(8, 24), "b": f(24)},
        2 * (5 * 8 * 24 + 2 * 5 * 5 * 8),
        4 * (40 + 192 + 24 + 40),
    ),
    "attention over other keys": (
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, k, v)",
        {"x": f(1, 5, 8), "k": f(1, 7, 8), "v": f(1, 7, 4)},
        {},
        2 * 5 * 7 * (8 + 4),
        4 * (40 + 56 + 28 + 20),
    ),
    "a pool": ("y = MaxPool <kernel_shape = [3, 2]> (x)", {"x": f(1, 1, 5, 5)}, {}, 12 * 6, 4 * (25 + 12)),
    "a broadcast sum": ("y = Add(x, v)", {"x": f(8), "v": f(3, 8)}, {}, 24, 4 * (8 + 24 + 24)),
    "a reduction": ("y = ReduceMax <axes = [1]> (x)", {"x": f(3, 8)}, {}, 24, 4 * (24 + 3)),
    "a few rows": ("y = Gather(w, x)", {"x": ints(1, 2)}, {"w": f(1000, 8)}, 0, 2 * 64 + 16),
    "a slice": ("y = Slice(x, a, b)", {"x": f(1000, 8)}, {"a": ints(0), "b": ints(2)}, 0, 2 * 64 + 16),
    "an update": ("y = ScatterND(x, i, v)", {"x": f(1000, 8), "v": f(1, 8)}, {"i": np.array([[3]])}, 0, 2 * 32 + 8),
    "lstm with a constant state that is larger than its weights": (
        'y = LSTM <hidden_size = 4> (x, w, r, "", "", h)',
        {"x": f(7, 64, 3)},
        {"w": f(1, 16, 3), "r": f(1, 16, 4), "h": f(1, 64, 4)},
        2 * 448 * (48 + 64),
        4 * (1344 + 48 + 64 + 256 + 1792),
    ),
    "a bias that is larger than the weights": (
        "y = Gemm(x, w, c)",
        {"x": f(64, 2)},
        {"w": f(2, 4), "c": f(64, 4)},
        2 * 512,
        4 * (128 + 8 + 256 + 256),
    ),
    "a convolution that steps over its input": (
        "y = Conv <strides = [4]> (x, w)",
        {"x": f(1, 3, 16)},
        {"w": f(5, 3, 1)},
        2 * 20 * 3,
        4 * (12 + 15 + 20),
    ),
    "rotation by a few rows of long tables": (
        "y = com.microsoft.RotaryEmbedding(x, at, c, s)",
        {"x": f(1, 2, 3, 8), "at": ints(0)},
        {"c": f(4096, 4), "s": f(4096, 4)},
        3 * 48,
        4 * 2 * 48 + 8,
    ),
    "a crop": ("y = Pad(x, by)", {"x": f(100)}, {"by": ints(0, -90)}, 0, 2 * 40 + 16),
    "einsum that sums first": ('y = Einsum <equation = "ij,kl->ik"> (x, x)', {"x": f(8, 8)}, {}, None, None),
    "a view": ("y = Reshape(x, to)", {"x": f(3, 8)}, {"to": ints(24)}, 0, 0),
    "no formula": ("y, places = TopK(x, k)", {"x": f(3, 8)}, {"k": ints(2)}, None, None),
}


def model_of(nodes, inputs, constants, outputs=("y",)):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> g () => () {{ {nodes} }}'
    )
    for name, values in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, values.shape))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(it), name) for name, it in constants.items())
    return model.SerializeToString()


@pytest.mark.parametrize("case", OPERATORS)
def test_an_operator_under_onnx_runtime(case):
    nodes, inputs, constants, flops, moved = OPERATORS[case]
    report = opmeter.ort.profile(model_of(nodes, inputs, constants), inputs, runs=2, options=ort_models.options())
    (only,) = [it for it in checked(report)["rows"] if it["op"] != "Transpose"]
    assert (in_a_run(only["values"], "work.flops"), in_a_run(only["values"], "work.bytes")) == (flops, moved)


def nhwc_convolution(x, w):
    return relax.op.nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO")


def kernel_case(make, *shapes):
    arguments = [relax.Var(f"v{at}", relax.TensorType(shape, "float32")) for at, shape in enumerate(shapes)]
    builder = relax.BlockBuilder()
    with builder.function("main", arguments):
        with builder.dataflow():
            result = builder.emit_output(make(builder, *arguments))
        builder.emit_func_output(result)
    module = relax.get_pipeline("zero")(builder.get())
    vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    report = opmeter.tvm.profile(vm, "main", *(f(*shape) for shape in shapes), runs=1, builtins=False)
    (kernel,) = [it for it in module.functions.values() if not isinstance(it, relax.Function)]
    return checked(report)["rows"][0]["values"], tvm.s_tir.analysis.estimate_tir_flops(tvm.IRModule({"main": kernel}))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (relax.op.matmul, [(2, 3, 8), (8, 5)]),
        (lambda x, w: relax.op.nn.conv2d(x, w, strides=2, groups=2), [(1, 6, 9, 9), (4, 3, 3, 3)]),
        (nhwc_convolution, [(1, 7, 7, 3), (3, 3, 3, 5)]),
        (nhwc_convolution, [(1, 5, 5, 64), (3, 3, 64, 128)]),
        (nhwc_convolution, [(1, 1, 1, 128), (1, 1, 128, 100)]),
        (relax.op.add, [(8,), (3, 8)]),
        (lambda x: relax.op.sum(x, 1), [(3, 8)]),
        (lambda x, v: relax.op.sum(relax.op.subtract(x, v), 2), [(5, 1, 8), (1, 6, 8)]),
    ],
)
def test_a_kernel_has_the_operations_that_tvm_counts_in_its_source(make, shapes):
    values, counted_by_tvm = kernel_case(lambda _, *arguments: make(*arguments), *shapes)
    assert in_a_run(values, "work.flops") == counted_by_tvm > 0


def test_a_kernel_of_the_users_own_has_no_formula():
    def scale(x):
        return tvm.te.compute(x.shape, lambda i: x[i] * x[i] * x[i])

    values, _ = kernel_case(lambda builder, x: builder.call_te(scale, x), (8,))
    assert {values[name]["status"] for name in ("work.flops", "work.bytes", "gflops", "roof")} == {"missing"}


def test_a_fused_reduction_of_a_tensor_that_no_argument_shows_has_no_formula():
    for inner in (lambda x: relax.op.strided_slice(x, [0], [0], [32]), lambda x: relax.op.broadcast_to(x, (9, 64, 8))):
        values, _ = kernel_case(lambda _, x, inner=inner: relax.op.sum(inner(x)), (64, 8))
        assert values["work.flops"]["status"] == "missing"


def test_calls_past_the_limit_on_shapes_each_add_their_own_work():
    sizes = [*range(1, 1101), 1100, 1100]
    with opmeter.tvm.attach(vm := tvm_models.vm("symbolic")) as under_tvm:
        for size in sizes:
            vm["main"](tvm.runtime.tensor(f(size, 64)), tvm.runtime.tensor(f(64, 64)))
    under_ort = opmeter.ort.attach(ort_models.options())
    session = under_ort.session(ort_models.chain("m/chain.onnx", 2))
    for size in sizes:
        session.run(None, ort_models.vector(size))
    for profiler, for_each_element in [(under_tvm, 2 * 64 * 64 + 64), (under_ort, 2)]:
        data = checked(profiler.report())
        assert "(other shapes)" in {it["shapes"] for it in data["rows"]}
        assert data["totals"]["work.flops"]["sum"] == for_each_element * sum(sizes)
        assert data["totals"]["work.live-bytes"]["status"] == "estimated"


SKIP = """g (float[256] x) => (float[512] e) {
    [a] a = Sin(x) \n [b] b = Cos(a) \n [c] c = Tan(b) \n [d] d = Sin(c) \n [e] e = Concat <axis = 0> (d, a) }"""


@pytest.mark.parametrize("executor", ["ort", "tract"])
def test_an_output_is_live_until_its_last_use(executor):
    data = profiled("--executor", executor, "--runs", 2, model=onnx_file("skip.onnx", SKIP))
    assert [it["values"]["work.live-bytes"]["max"] for it in data["rows"]] == [1024, 2048, 3072, 3072, 4096]
    assert [in_a_run(it["values"], "work.output-bytes") for it in data["rows"]] == [1024] * 4 + [2048]
    assert (data["totals"]["work.live-bytes"]["value"], data["totals"]["work.live-bytes"]["status"]) == (4096, "exact")


def test_under_tvm_the_results_stay_live_and_each_function_has_its_own_peak():
    report = opmeter.tvm.profile(tvm_models.vm("tuples"), "main", *tvm_models.arrays("tuples"))
    assert (report.totals["work.live-bytes"]["value"], report.totals["work.live-bytes"]["status"]) == (3 * 256, "exact")
    with opmeter.tvm.attach(vm := tvm_models.vm("two")) as profiler:
        for name in ("first", "second"):
            vm[name](*tvm_models.inputs("two"))
    assert [phase["totals"]["work.live-bytes"]["value"] for phase in profiler.report().phases] == [64, 32]


def test_work_that_is_known_for_little_of_the_time_gives_no_rate_and_the_table_says_so():
    inputs = {"x": np.random.default_rng(0).random((1, 1 << 19), np.float32)}
    model = model_of("top, places = TopK(x, k) \n y = ReduceMax(top)", inputs, {"k": ints(1 << 18)})
    report = opmeter.ort.profile(model, inputs, runs=2, options=ort_models.options())
    sorting, reducing = (it["values"]["duration"]["self"] for it in report.rows)
    total = report.totals["work.flops"]
    assert total["status"] == "estimated" and total["coverage"] == pytest.approx(reducing / (sorting + reducing))
    (group,) = json.loads(report.json(by="model"))["rows"]
    assert group["values"]["gflops"]["status"] == report.totals["gflops"]["status"] == "missing"
    assert "of the rows' time, and not for TopK" in report.table()


def test_a_model_with_no_known_work_does_not_change_the_rates_of_another():
    inputs, profiler = {"x": f(64, 64)}, opmeter.ort.attach(ort_models.options())
    for nodes, runs in [("y = MatMul(x, x)", 2), ("y, places = TopK(x, k)", 6)]:
        session = profiler.session(model_of(nodes, inputs, {"k": ints(2)}))
        for _ in range(runs):
            session.run(None, inputs)
    report = profiler.report()
    alone = report.phases[0]["rows"][0]["values"]
    for whole in (report, opmeter.Report.merge([report, report]), opmeter.Report.from_json(report.json(by="op"))):
        for metric in ("gflops", "roof"):
            assert whole.rows[0]["values"][metric]["value"] == pytest.approx(alone[metric]["value"], rel=1e-3)


def test_named_metrics_bring_only_what_they_need_and_kept_calls_have_their_work():
    assert names(profiled("-e", "page-faults", "--runs", 1)) == ["duration", "page-faults"]
    data = profiled("-e", "ROOF", "--strict", "--sort", "roof", "--keep-calls", "--runs", 1)
    assert names(data) == ["duration", "work.flops", "work.bytes", "work.floor", "roof"]
    assert sum(call["values"][1] for call in data["calls"]) == data["totals"]["work.flops"]["sum"] > 0


def test_a_report_from_before_work_was_counted_merges_and_compares_with_a_new_one():
    Path("c.toml").write_text('metrics = "cycles, page-faults"\n[derived]\nbusy = "{task-clock} / {duration}"')
    Path("d.toml").write_text(Path("c.toml").read_text().replace("page-faults", "page-faults, roof"))
    cli("run", MODEL, "--config", "d.toml", "--runs", 2, "-o", "new.json")
    merged = checked(cli("report", FIXTURES / "v1/report.json", "new.json", "--format", "json").stdout)
    assert "roof" not in names(merged) and any("metrics of work" in note for note in merged["notes"])
    assert "work." not in cli("diff", FIXTURES / "v1/report.json", "new.json").stderr
    assert "work.flops" in cli("diff", "new.json", "new.json", "-e", "work.flops").stdout
