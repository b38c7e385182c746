"""`opmeter run` under ONNX Runtime, the inputs that both executors get, and sweeps."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import (
    INSTALLED,
    MODEL,
    cc,
    checked,
    cli,
    counted_runs,
    hub_model,
    installed,
    minilm,
    onnx_file,
    profiled,
    row,
    start_as_from_a_terminal,
    tool,
    wait_for,
)

both = pytest.mark.parametrize("executor", ["tract", "ort"])
QUICK = ["-e", "duration", "--warmup", 0, "--runs", 1]


def under(executor, model, *arguments):
    return profiled("--executor", executor, *QUICK, *arguments, model=model)


def with_dims(graph, node_names, **dims):
    """A model whose placeholders for dimensions get names that ONNX's text format cannot spell."""
    model = onnx.load(onnx_file("m.onnx", graph, node_names))
    for dim in (dim for it in model.graph.input for dim in it.type.tensor_type.shape.dim):
        if dim.dim_param in dims:
            dim.dim_param = dims[dim.dim_param]
    onnx.save(model, "m.onnx")
    return "m.onnx"


def test_the_wheels_command_runs_onnx_runtime_and_counts_the_nodes_that_it_does():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(MODEL, options)
    data = checked(installed("run", MODEL, "--dim", "batch=2", "--runs", 3, "--format", "json").stdout)
    assert {it["name"]: it["calls"] for it in data["rows"]} == {
        it.name: 3 for it in onnx.load("optimised.onnx").graph.node
    }
    assert row(data, "attn.softmax")["shapes"] == "float32[2, 4, 256, 256]"
    assert data["runs"] == {"counted": 3, "warmup": 2, "unsampled": 3, "failed": 0, "unseen": 0}
    assert (data["configuration"]["executor"], data["configuration"]["threads"]) == ("onnxruntime", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--executor tract", "has no tract"),
        ("--isolate", "need tract"),
        ("--executor ort --dump-tensors d", "need tract"),
        ("--provider CUDA", "has no provider `CUDA` (it has "),
        ("--dim batch=1,99999999999999", "with batch=99999999999999: input `image`"),
        ("--dim bach=1,2", "did you mean `batch`"),
        (f"--dim batch={','.join(map(str, range(1, 200)))} --threads 1,2", "398 settings, over the limit of 256"),
    ],
)
def test_what_the_wheels_command_cannot_do_gets_one_clear_error(arguments, cause):
    done = installed("run", MODEL, *arguments.split(), status=1)
    assert cause in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_a_provider_is_named_in_any_way_and_chooses_onnx_runtime():
    for name in ("cpu", "CPUExecutionProvider"):
        assert profiled("--provider", name, *QUICK)["configuration"]["providers"] == "CPU"


def test_the_binary_says_what_onnx_runtime_needs():
    assert "install both with pip" in cli("run", MODEL, "--executor", "ort", status=1, env={"PATH": "/none"}).stderr


def test_both_executors_get_the_same_values():
    """NonZero's output has a column for each positive input, so its shape shows the values."""
    graph = """g (float[4000] x, int64[3000] ids) => (int64[1, ?] a, int64[1, ?] b) <float[3] table = {0, 0, 1}> {
        positive = Relu(x) found = NonZero(positive) a = Neg(found)
        looked_up = Gather(table, ids) last = NonZero(looked_up) b = Neg(last) }"""
    model = onnx_file("m.onnx", graph, ["relu", "find", "a", "gather", "find last", "b"])
    tract, ort = ([row(under(it, model), name)["shapes"] for name in "ab"] for it in ("tract", "ort"))
    assert [re.findall(r"\[.*", it) for it in tract] == [re.findall(r"\[.*", it) for it in ort]
    positive, last = (int(it.removesuffix("]").split()[-1]) for it in ort)
    assert 1800 < positive < 2200 and 850 < last < 1150


@both
def test_a_file_gives_its_values_in_any_order_of_bytes_and_axes(executor):
    graph = """g (float[2, 3, 4] x) => (int64[2, ?] y) <int64 one = {1}> {
        part = Gather<axis = 1>(x, one) found = NonZero(part) y = Neg(found) }"""
    values = np.zeros((2, 3, 4), np.float32)
    values[:, 1, :3] = 1
    for saved in (values, np.asfortranarray(values), values.astype(">f4")):
        np.save("x.npy", saved)
        data = under(executor, onnx_file("m.onnx", graph, ["gather", "find", "last"]), "--input", "x=x.npy")
        assert row(data, "last")["shapes"].endswith("[2, 6]")


@both
@pytest.mark.parametrize(
    ("name", "flags", "size"),
    [
        ("past + seq", "past=7 seq=1", 8),
        ("past+seq", "", 64),
        ("(seq//2) - 1", "seq=9", 3),
        ("Max(1, seq - 40)", "", 1),
        ("2*hidden + seq", "hidden=3 seq=1", 7),
        ("past + seq", "past+seq=5", 5),
        ("total-length", "total-length=6", 6),
        ("número de filas", "númerodefilas=4", 4),
        ("unk__17", "z.1=9", 9),
        ("-1", "z.1=2", 2),
    ],
)
def test_a_dimension_has_its_size_whatever_its_name(executor, name, flags, size):
    graph = "g (float[1, past] x, float[1, seq] y, float[1, D] z) => (float[1, ?] a, float[1, ?] b, float[1, ?] c)"
    model = with_dims(graph + "{ a = Exp(z) b = Exp(x) c = Exp(y) }", ["of z"], D=name)
    data = under(executor, model, *(f"--dim={flag}" for flag in flags.split()))
    assert row(data, "of z")["shapes"] == f"float32[1, {size}]"


@pytest.mark.parametrize(
    ("length", "flags", "phase", "size"),
    [
        ("past_sequence_length + 1", "", "decode", 33),
        ("past_sequence_length + 1", "--dim sequence_length=5", "prefill", 37),
        ("total_sequence_length", "--dim past_sequence_length=0", "prefill", 32),
    ],
)
def test_a_decoders_mask_covers_its_past_and_its_tokens(length, flags, phase, size):
    graph = """g (int64[1, sequence_length] input_ids, int64[1, D] attention_mask,
        float[1, 1, past_sequence_length, 1] "past_key_values.0.key") => (float[1, ?] y) <int64[2] flat = {1, -1}> {
        past = Reshape<allowzero = 0>("past_key_values.0.key", flat) new = Cast<to = 1>(input_ids)
        all = Concat<axis = 1>(past, new) mask = Cast<to = 1>(attention_mask) y = Mul(all, mask) }"""
    data = under("ort", with_dims(graph, ["a", "b", "c", "d", "masked"], D=length), *flags.split())
    assert counted_runs(data) == {f"m.onnx/{phase}": 1}
    assert row(data, "masked")["shapes"] == f"float32[1, {size}], float32[1, {size}]"


def test_an_image_gets_the_channels_and_the_size_that_the_weights_need():
    graph = """g (float[batch_size, num_channels, height, width] pixel_values) => (float[1, ?, 2] y)
        <int64[3] flat = {1, -1, 2}> {
        patches = Conv<strides = [4, 4]>(pixel_values, w) tokens = Reshape(patches, flat)
        y = Add(tokens, position_embeddings) }"""
    model = onnx.load(onnx_file("m.onnx", graph))
    for name, shape in {"w": (2, 5, 4, 4), "position_embeddings": (1, 36, 2)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, "m.onnx")
    assert under("ort", "m.onnx")["configuration"]["dims"] == "batch_size=1 height=24 num_channels=5 width=24"


@pytest.mark.parametrize(
    ("repository", "file", "op"),
    [
        ("Xenova/whisper-tiny", "onnx/encoder_model_quantized.onnx", "ConvInteger"),
        ("Xenova/whisper-tiny", "onnx/decoder_model_merged_quantized.onnx", "If"),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "ConvTranspose"),
    ],
)
def test_a_model_from_hugging_face_runs_with_no_inputs_given(repository, file, op):
    data = checked(installed("run", hub_model(repository, file), *QUICK, "--format", "json").stdout)
    assert data["runs"]["counted"] == 1 and op in {it["op"] for it in data["rows"]}


def test_a_model_that_fails_on_generated_inputs_names_the_one_to_give():
    graph = """g (float[6] x, int64[2] shape, float[2] other) => (float[?, ?] y, float[2] z) {
        y = Reshape(x, shape) z = Exp(other) }"""
    error = installed("run", onnx_file("m.onnx", graph, ["reshape", "exp"]), status=1).stderr
    assert "--input shape=FILE.npy" in error and "other=" not in error and error.count("\n") == 1
    np.save("shape.npy", np.array([2, 3]))
    assert "reshape" in installed("run", "m.onnx", "--input", "shape=shape.npy").stdout


def test_two_ifs_are_two_rows_with_their_nodes_names():
    node = """If<then_branch = t{0} () => (float[2] a{0}) {{ a{0} = Exp(x) }},
        else_branch = e{0} () => (float[2] b{0}) {{ b{0} = Neg(x) }}>(c)"""
    graph = f"g (bool c, float[2] x) => (float[2] y, float[2] z) {{ y = {node.format(1)} z = {node.format(2)} }}"
    data = under("tract", onnx_file("m.onnx", graph, ["first", "second"]))
    assert [(it["name"].split()[0], it["calls"]) for it in data["rows"]] == [("first", 1), ("second", 1)]


def beyond_tract(kind):
    texts = {
        "function": """g (float[2] x) => (float[2] y) { y = local.Twice(x) }
            <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }""",
        "Loop": """g (int64 n, float[2] x) => (float[2] y) { y = Loop<body = b (int64 i, bool c, float[2] v)
            => (bool d, float[2] w) { d = Identity(c) w = Exp(v) }>(n, , x) }""",
        "ZipMap": """g (float[1, 2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""",
        "sequence": "g (seq(float[3]) x) => (float[?] y) { y = ConcatFromSequence<axis = 0>(x) }",
        "bfloat16": "g (bfloat16[3] x) => (float[3] y) { y = Cast<to = 1>(x) }",
    }
    if kind == "ort":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "m.ort"
        onnxruntime.InferenceSession(MODEL, options)
        return "m.ort"
    header = '<ir_version: 8, opset_import: ["": 17, "local": 1, "ai.onnx.ml": 1]>'
    onnx.save(onnx.parser.parse_model(header + texts[kind]), "m.onnx")
    return "m.onnx"


@pytest.mark.parametrize(
    ("kind", "op"),
    [
        ("function", "Add"),
        ("Loop", "Exp"),
        ("ZipMap", "ZipMap"),
        ("sequence", "ConcatFromSequence"),
        ("bfloat16", "Cast"),
        ("ort", "Softmax"),
    ],
)
def test_what_tract_cannot_load_runs_under_onnx_runtime_and_its_error_says_so(kind, op):
    model = beyond_tract(kind)
    assert "try `--executor ort`" in cli("run", model, status=1).stderr
    assert op in {it["op"] for it in under("ort", model)["rows"]}


@both
def test_a_sweep_has_a_phase_for_each_setting_and_shows_how_each_operator_scales(executor):
    flags = ["--dim", "sequence_length=8, 64,", "--threads", "1,2", "--runs", 3, "-e", "duration", "-o", "r.json"]
    table = cli("run", minilm(), "--executor", executor, *flags).stdout
    data = checked(Path("r.json"))
    settings = [(length, threads) for length in (8, 64) for threads in (1, 2)]
    assert counted_runs(data) == {f"model.onnx/sequence_length={it[0]} threads={it[1]}": 3 for it in settings}
    name, times = "/encoder/layer.0/attention/self/Softmax", []
    for phase, (length, _) in zip(data["phases"], settings, strict=True):
        assert (
            row(phase, name)["shapes"].endswith(f"12, {length}, {length}]") and "median" in phase["totals"]["duration"]
        )
        times.append(row(phase, name)["values"]["duration"]["self"])
    assert re.search(r"\nsequence_length +8 +8 +64 +64 +8 to 64\nthreads +1 +2 +1 +2 +1 to 2\n", table)
    line = next(it for it in cli("report", "r.json", "--all").stdout.splitlines() if it.startswith(name))
    assert line.split()[-2:] == [f"{times[2] / times[0]:.2f}x", f"{times[1] / times[0]:.2f}x"]
    assert "Percent" in cli("report", "r.json", "--phase", "sequence_length=8 threads=2").stdout.splitlines()[0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dim threads=1,2 --dim x.0=3", "`threads` and `x.0` are the same dimension"),
        ("--dim threads=1,2 --threads 1,2", "name it as INPUT.AXIS"),
    ],
)
def test_a_sweep_whose_settings_would_be_misnamed_is_refused(flags, cause):
    model = onnx_file("m.onnx", "g (float[threads] x) => (float[threads] y) { y = Exp(x) }")
    assert cause in installed("run", model, *flags.split(), status=1).stderr


def test_a_setting_that_fails_keeps_those_before_it():
    model = onnx_file("m.onnx", "g (float[n] x) => (float[2, ?] y) <int64[2] s = {2, -1}> { y = Reshape(x, s) }")
    done = installed("run", model, "--dim", "n=2,4,5,6", "-o", "r.json", status=1)
    assert "error: with n=5: " in done.stderr and counted_runs(checked(Path("r.json"))) == {
        "m.onnx/n=2": 10,
        "m.onnx/n=4": 10,
    }


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_an_interrupted_run_under_onnx_runtime_saves_the_runs_that_had_finished(number, send):
    """The collector makes a file after thousands of calls, which shows that runs are under way."""
    Path("c.c").write_text("""
#include <stdio.h>
#include "opmeter_plugin.h"
static const char *count(uint64_t *values) {
  static int calls;
  if (++calls == 5000) fclose(fopen("running", "w"));
  values[0] = 0;
  return NULL;
}
OPMETER_COUNTERS("calls", count, {"none", "count", ""})""")
    flags = ["--runs", "99999999", "-o", "r.json", "--plugin", cc("c.c", "./c.so", "-shared", "-fPIC")]
    Path("tmp").mkdir()
    with start_as_from_a_terminal(INSTALLED, "run", MODEL, *flags, env={"TMPDIR": "tmp"}) as process:
        wait_for(Path("running").exists)
        send(process.pid, number)
        process.communicate()
    data = checked(Path("r.json"))
    assert process.returncode == -number and data["runs"]["failed"] == 0 and not list(Path("tmp").glob("opmeter*"))
    assert row(data, "attn.softmax")["calls"] == data["runs"]["counted"] > 10


def test_onnx_runtime_is_simulated():
    tool("valgrind")
    graph = "g (float[65536] x, float[1024] y) => (float[65536] a, float[1024] b) { a = Sin(x) b = Sin(y) }"
    data = profiled("--executor", "ort", "--simulate", model=onnx_file("m.onnx", graph, ["large", "small"]))
    large, small = (row(data, name)["values"]["sim.instructions"] for name in ("large", "small"))
    assert large["status"] == "simulated" and large["sum"] > 3 * small["sum"]
