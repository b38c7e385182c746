"""What ABI 1.1 tells a collector, and plugins and hosts of different versions together."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm_models
from programs import recorded
from support import BUILD, FIXTURES, MODEL, ROOT, cc, cli, onnx_file, run

import opmeter
import opmeter.ort
import opmeter.tvm


@pytest.fixture
def in_c():
    return cc(ROOT / "tests/c/context.c", "./context.so", "-std=c99", "-shared", "-fPIC")


@pytest.fixture(params=["C", "Python, through the Rust SDK"])
def plugin(request, in_c):
    """Each writes a line for each call."""
    Path("context.py").write_text(
        """
import opmeter
class Context(opmeter.Collector):
    metrics = [opmeter.Metric("lines", "value")]
    def stop(self, call):
        if call.is_measured and not call.is_run:
            layer = "".join(f"/{name}" for name in call.layer)
            attributes = [f"{name}={value}" for name, value in call.attributes.items()]
            with open("calls", "a") as file:
                print(call.model, call.phase, call.op, layer, *attributes, sep="|", file=file)
        return 1
"""
    )
    return in_c if request.param == "C" else "context.py"


def calls():
    lines = set(Path("calls").read_text().splitlines())
    Path("calls").unlink()
    return lines


def pooling_model(path, stride):
    nodes = f"y = MaxPool <kernel_shape = [2, 2], strides = [{stride}, 1]> (x) \n z = Softmax <axis = 2> (y)"
    graph = f"g (float[1, 1, 8, 8] x) => (float[1, 1, h, 7] z) {{ {nodes} }}"
    return onnx_file(path, graph, ["/body/pool/MaxPool", "/head/Softmax"])


def test_a_call_has_its_model_phase_layer_and_attributes_under_onnx_runtime(plugin):
    # The two models' nodes have the same names.
    for name, stride in [("a.onnx", 2), ("b.onnx", 3)]:
        pooling_model(name, stride)
    Path("program.py").write_text(
        """
import numpy, onnxruntime, opmeter
sessions = {name: onnxruntime.InferenceSession(name) for name in ("a.onnx", "b.onnx")}
for name, phase in [("a.onnx", "first"), ("b.onnx", "first"), ("a.onnx", "second")]:
    with opmeter.phase(phase):
        sessions[name].run(None, {"x": numpy.ones((1, 1, 8, 8), "f")})
"""
    )
    recorded(sys.executable, "program.py", flags=["--plugin", plugin])
    lines = calls()
    assert len(lines) == 6
    for model, phase, stride in [("a.onnx", "first", 2), ("b.onnx", "first", 3), ("a.onnx", "second", 2)]:
        (pool,) = (line for line in lines if line.startswith(f"{model}|{phase}|MaxPool|/body/pool|"))
        assert "|kernel_shape=[2, 2]" in pool and pool.endswith(f"|strides=[{stride}, 1]")
        assert f"{model}|{phase}|Softmax|/head|axis=2" in lines


def test_the_same_under_tract(plugin):
    cli("run", pooling_model("m.onnx", 2), "--plugin", plugin)
    pool, softmax = sorted(calls(), key=lambda line: "head" in line)
    assert pool.startswith("m.onnx||") and pool.endswith("|/body/pool|kernel_shape=[2, 2]|strides=[2, 1]")
    assert softmax.endswith("|/head|axis=2")


def test_tvm_and_a_function_give_what_they_know(plugin):
    with opmeter.phase("decode"):
        opmeter.tvm.profile(tvm_models.vm("mlp"), "main", *tvm_models.inputs("mlp"), plugins=plugin)
    lines = calls()
    assert "main|decode|matmul|" in lines and all(line.startswith("main|decode|") for line in lines)
    opmeter.profile_function(np.ones, 4, plugins=plugin)
    assert all(line.startswith("||") for line in calls())


@pytest.fixture
def old_host():
    return cc(ROOT / "tests/c/old_host.c", "./old_host", f"-I{FIXTURES}/v1", "-ldl")


def test_a_plugin_of_1_1_works_in_a_host_of_1_0(old_host, in_c):
    assert run(old_host, in_c, "is-1.1", 0).stdout == "0 0 state=1 value=0\n"
    assert run(old_host, BUILD / "libopmeter_plugin_time.so", "duration", 0).stdout.startswith("0 0 state=1")
    # This one is in Rust, and asks each call for all that 1.1 has.
    assert run(old_host, BUILD / "libopmeter_test_plugin.so", "", 0).stdout.startswith("0 0 state=1")


@pytest.mark.parametrize("size", [8, 24, 40])
def test_the_sdk_refuses_a_record_that_is_too_short_and_reads_nothing_past_it(old_host, size):
    assert run(old_host, BUILD / "libopmeter_plugin_time.so", "duration", size).stdout == "1 1 state=0 value=0\n"


def test_a_plugin_that_cannot_unwind_says_why_the_process_ends(monkeypatch):
    monkeypatch.delenv("CARGO_TARGET_DIR", raising=False)
    cli("plugin", "new", "mine")
    source = Path("mine/src/lib.rs")
    source.write_text(
        source.read_text().replace("values[0] =", 'assert!(values.is_empty(), "on purpose");\nvalues[0] =')
    )
    run("cargo", "build", cwd="mine", env={"CARGO_PROFILE_DEV_PANIC": "abort"})
    command = f"ulimit -c 0; exec {BUILD}/opmeter run {MODEL} --plugin mine/target/debug/libmine.so 2>error"
    run("sh", "-c", command, status=-signal.SIGABRT)
    assert "on purpose" in Path("error").read_text() and 'built with `panic = "abort"`' in Path("error").read_text()
