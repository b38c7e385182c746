"""TVM on a device other than the CPU."""

import ctypes

import numpy as np
import pytest
import tvm
import tvm_ffi
import tvm_models as models
from support import checked
from tvm import relax

import opmeter.tvm

RUN_OR_CAPTURE = "vm.builtin.cuda_graph.run_or_capture"


@pytest.fixture
def claimed():
    """With no GPU here, this tensor only claims to be on `cuda:1`."""
    tensor = tvm.runtime.tensor(np.zeros(4, np.float32))
    device = (ctypes.c_int32 * 2).from_address(tensor.__chandle__() + 24 + 8)
    device[:] = 2, 1
    yield tensor
    device[:] = 1, 0


@pytest.fixture
def events():
    """Each launch, and each stream sync, which is replaced."""
    seen, real = [], tvm_ffi.get_global_func("runtime.Device_StreamSync")
    tvm_ffi.register_global_func("test.launch", lambda _: seen.append("launch"), override=True)
    tvm_ffi.register_global_func("runtime.Device_StreamSync", lambda device, _: seen.append(str(device)), override=True)
    yield seen
    tvm_ffi.register_global_func("runtime.Device_StreamSync", real, override=True)


def launching(builder, name):
    with builder.function(name, num_inputs=1):
        builder.emit_call("test.launch", args=[builder.r(0)], dst=builder.r(1))
        builder.emit_ret(builder.r(1))


def test_a_call_on_another_device_is_fenced(claimed, events):
    launching(builder := relax.ExecBuilder(), "main")
    report = opmeter.tvm.profile(relax.VirtualMachine(builder.get(), tvm.cpu()), "main", claimed, warmup=0, runs=1)
    assert events == ["cuda:1", "launch", "cuda:1"] and report.rows[0]["device"] == "cuda1"
    assert "fenced" in report.notes[0]


def test_a_cuda_graph_is_captured_with_no_sync_and_its_replay_is_fenced_on_its_device(claimed, events):
    """The builtin is a stand-in too. Like TVM's, it calls the function once, and replays it from then on."""
    real = tvm_ffi.get_global_func(RUN_OR_CAPTURE, allow_missing=True)

    def run_or_capture(arguments):
        if "end capture" in events:
            return events.append("replay")
        events.append("begin capture")
        captured(*arguments)
        return events.append("end capture")

    builder = relax.ExecBuilder()
    launching(builder, "captured")
    with builder.function("main", num_inputs=1):
        builder.emit_call(RUN_OR_CAPTURE, args=[builder.r(0)], dst=builder.r(1))
        builder.emit_ret(builder.r(1))
    tvm_ffi.register_global_func(RUN_OR_CAPTURE, run_or_capture, override=True)
    try:
        vm = relax.VirtualMachine(builder.get(), tvm.cpu())
        captured = vm["captured"]
        with opmeter.tvm.attach(vm, builtins=False) as profiler:
            for _ in range(2):
                vm["main"](tvm_ffi.Array([claimed]))
    finally:
        if real:
            tvm_ffi.register_global_func(RUN_OR_CAPTURE, real, override=True)
    assert events == ["cuda:1", "begin capture", "launch", "end capture", "cuda:1", "cuda:1", "replay", "cuda:1"]
    rows = checked(profiler.report())["rows"]
    assert [(it["op"], it["device"], it["calls"]) for it in rows] == [("cuda_graph", "cuda1", 2)]


def test_on_a_real_gpu_a_kernels_duration_holds_its_work():
    if not tvm.cuda().exist:
        pytest.skip("there is no GPU here")
    vm = relax.VirtualMachine(
        tvm.compile(tvm.script.from_source(models.HEAD + models.SOURCES["mlp"]), "cuda"), tvm.cuda()
    )
    report = opmeter.tvm.profile(vm, "main", *models.inputs("mlp", tvm.cuda()), builtins=False)
    assert all(it["device"] == "cuda0" for it in report.rows) and "fenced" in report.notes[-1]
