"""The stock Relax VM, in this process."""

import json
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
import tvm_ffi
import tvm_models as models
from support import MINILM_MULTIPLY_ADDS, checked, counted_runs, minilm, module, row, run, tool
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import opmeter
import opmeter.tvm
from opmeter._bridge import request

TESTS = Path(__file__).parent


def counts(data):
    found = Counter()
    for it in data["rows"]:
        found[it["name"]] += it["calls"]
    return found


def independent_counts(name):
    seen, vm = Counter(), models.vm(name)
    vm.set_instrument(lambda _, callee, before, *rest: seen.update([callee] * before))
    return seen, models.flat(vm["main"](*models.inputs(name)))


@pytest.mark.parametrize("name", ["mlp", "tuples", "symbolic", "recursive"])
def test_calls_equal_those_of_a_python_instrument_and_outputs_are_identical(name):
    expected, outputs = independent_counts(name)
    vm = models.vm(name)
    with opmeter.tvm.attach(vm, metrics=["page-faults"]) as profiler:
        assert models.flat(vm["main"](*models.inputs(name))) == outputs
    data = checked(profiler.report())
    assert counts(data) == expected and all(it["values"]["duration"]["self"] >= 0 for it in data["rows"])
    assert (data["configuration"]["executor"], data["configuration"]["tvm_version"]) == ("tvm", tvm.__version__)
    assert data["configuration"]["threads"] >= 1 and data["configuration"]["runs"] == 1
    if name == "tuples":
        assert expected["vm.builtin.make_tuple"] == 3
    if name == "symbolic":
        assert row(data, "matmul")["shapes"] == "float32[5, 64], float32[64, 64], float32[5, 64]"
    if name == "recursive":
        inner = row(data, "main")["values"]["duration"]
        assert inner["calls"] == 4 and inner["self"] < inner["sum"] / 2


def test_profile_uses_arguments_or_set_inputs_and_leaves_the_vm_as_it_was():
    vm, (x, w) = models.vm("mlp"), models.inputs("mlp")
    module_before, expected = vm.module, vm["main"](x, w).numpy()
    vm.set_input("main", x, w)
    data = checked(opmeter.tvm.profile(vm, "main", x.numpy() * 2, w, warmup=1, runs=3, builtins=False))
    assert counts(data) == {"matmul": 6, "relu": 3}
    assert counts(checked(opmeter.tvm.profile(vm, "main")))["relu"] == 10
    vm.invoke_stateful("main")
    assert (vm.get_outputs("main").numpy() == expected).all() and vm.module is module_before
    vm.save_function("main", "saved", x, w)
    assert counts(checked(opmeter.tvm.profile(vm, "saved", runs=1)))["relu"] == 1


def test_attach_marks_runs_resets_and_empties_the_slot():
    vm, inputs = models.vm("mlp"), models.inputs("mlp")
    fetched_early = vm["main"]
    with opmeter.tvm.attach(vm, warmup=1) as profiler:
        with pytest.raises(opmeter.Error, match="one instrument slot"):
            opmeter.tvm.attach(vm)
        assert not profiler.report().rows
        vm.set_input("main", *inputs)
        for _ in range(3):
            vm.invoke_stateful("main")
        assert profiler.report().configuration["runs"] == 2
        profiler.reset()
        with profiler.run():
            vm["main"](*inputs)
            fetched_early(*inputs)
    vm["main"](*inputs)
    data = checked(profiler.report())
    assert (data["configuration"]["runs"], counts(data)["relu"]) == (1, 2)


@pytest.mark.parametrize("is_marked", [True, False])
def test_an_operators_exception_reaches_the_user_and_the_next_profile_is_right(is_marked):
    errors = [ValueError("first"), ValueError("second")]

    def maybe_throw(tensor):
        if errors:
            raise errors.pop()
        return tensor

    tvm_ffi.register_global_func("test.maybe_throw", maybe_throw, override=True)
    vm, inputs = models.vm("throws"), models.inputs("throws")
    with pytest.raises(ValueError, match="second"):
        opmeter.tvm.profile(vm, "main", *inputs)
    unmarked = vm["main"]
    with opmeter.tvm.attach(vm) as profiler:
        with pytest.raises(ValueError, match="first"):
            (vm["main"] if is_marked else unmarked)(*inputs)
        vm["main"](*inputs)
    data = checked(profiler.report())
    assert (counts(data)["test.maybe_throw"], counts(data)["tir_tanh"], data["configuration"]["runs"]) == (1, 1, 1)


def test_bad_input_names_its_cause():
    vm, inputs = models.vm("mlp"), models.inputs("mlp")
    compiled = relax.VirtualMachine(models.executable("mlp", "compiled"), tvm.cpu())
    for call, cause in [
        (lambda: opmeter.tvm.profile(vm, "mian", *inputs), "no function `mian`"),
        (lambda: opmeter.tvm.profile(vm, "main"), "has no inputs"),
        (lambda: opmeter.tvm.profile(vm, "main", inputs[0]), "takes 2 arguments, but got 1"),
        (lambda: opmeter.tvm.profile(compiled, "main", *inputs), 'exec_mode="compiled"'),
        (lambda: opmeter.tvm.profile(vm, "main", *inputs, metrics="cycels"), "did you mean `cycles`"),
        (lambda: opmeter.tvm.profile(vm, "main", *inputs, runs=0), "`runs`"),
        (lambda: opmeter.tvm.attach("vm"), "VirtualMachine"),
    ]:
        with pytest.raises(opmeter.Error, match=cause):
            call()
    assert opmeter.tvm.profile(vm, "main", *inputs).rows


def test_a_planted_nan_is_traced_though_reused_buffers_hold_stale_ones():
    vm, x = models.vm("nan"), np.array([[1, 2, -3], [4, -5, 6]], np.float32)
    report = opmeter.tvm.profile(
        vm, "main", x, metrics=["tensors.nans", "tensors.bytes"], dump_tensors="d", builtins=False
    )
    rows = {it["op"].removeprefix("tir_"): it["values"] for it in checked(report)["rows"]}
    assert {op: values["tensors.nans"]["max"] for op, values in rows.items()} == {
        "tanh": 0,
        "sqrt": 2,
        "negative": 2,
        "exp": 2,
    }
    assert "the first NaN is in the output of `tir_sqrt`" in report.notes and rows["exp"]["tensors.bytes"]["max"] == 48
    with np.errstate(invalid="ignore"):
        index = json.loads(Path("d/index.json").read_text())
        for entry, function in zip(index, (np.tanh, np.sqrt, np.negative, np.exp), strict=True):
            np.testing.assert_allclose(np.load(f"d/{entry['inputs'][0]['file']}"), x, rtol=1e-5)
            np.testing.assert_allclose(np.load(f"d/{entry['outputs'][0]['file']}"), x := function(x), rtol=1e-5)
    clean = opmeter.tvm.profile(vm, "main", np.ones((2, 3), np.float32), metrics="tensors.nans", warmup=0)
    assert clean.totals["tensors.nans"]["sum"] == 0


def test_isolation_gives_a_kernel_that_works_in_place_its_real_input_each_time():
    seen = []

    def add_one(tensor):
        seen.append(tensor.numpy())
        tensor.copyfrom(seen[-1] + 1)
        return tensor

    tvm_ffi.register_global_func("test.add_one_in_place", add_one, override=True)
    x = models.arrays("in_place")[0]
    data = checked(opmeter.tvm.profile(models.vm("in_place"), "main", x, isolate=True, warmup=2, number=3, repeat=4))
    assert (
        data["configuration"]["isolated"]
        and [len(it["values"]["duration"]["repeats"]) for it in data["rows"]] == [4] * 3
    )
    # Two calls find out that it works in place. Then come the warm-up, the repeats, and the model's own call.
    assert len(seen) == 2 + 2 + 4 + 1 and all((it == seen[0]).all() for it in seen[2:])


def test_a_function_is_called_natively_as_often_as_documented():
    x = tvm.te.placeholder((4,))
    y = tvm.te.compute((4,), lambda at: x[at] + 1)
    library = tvm.compile(tvm.te.create_prim_func([x, y]).without_attr("tirx.noalias"), "llvm")
    counter, setups = tvm.runtime.tensor(np.zeros(4, np.float32)), []
    options = {"warmup": 2, "number": 3, "repeat": 4, "setup": lambda *arguments: setups.append(len(arguments))}
    data = checked(opmeter.tvm.profile_function(library, "main", counter, counter, **options))
    assert (counter.numpy()[0], setups, len(data["rows"][0]["values"]["duration"]["repeats"])) == (14, [2] * 5, 4)


def test_a_parallel_kernels_worker_time_lands_on_its_own_row(c_plugin):
    Path("script.py").write_text("""
import numpy as np, tvm, tvm_models
from tvm import relax
builder, tensor = relax.BlockBuilder(), relax.TensorType((256, 256), "float32")
x = relax.Var("x", tensor)
kernel = builder.add_func(tvm_models.parallel_kernel(256).without_attr("global_symbol"), "product")
with builder.function("main", [x]):
    builder.emit_func_output(relax.op.sum(relax.call_tir(kernel, (x, x), tensor)))
vm = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
for _ in range(10):
    vm["main"](tvm.runtime.tensor(np.ones((256, 256), np.float32)))
""")
    env = {"TVM_NUM_THREADS": 2, "TVM_THREAD_POOL_SPIN_COUNT": 0, "PYTHONPATH": TESTS}
    module("-e", "task-clock,thread-cpu-time", "--plugin", c_plugin, "-o", "r.json", "script.py", env=env)
    data = checked(Path("r.json"))
    product = row(data, "product")["values"]
    assert (
        data["configuration"]["threads"] == 2
        and product["task-clock"]["sum"] > 0.8 * data["totals"]["task-clock"]["sum"]
    )
    assert product["task-clock"]["sum"] > 1.2 * product["thread-cpu-time"]["sum"]


def test_a_kernel_behind_call_tir_dyn_gets_a_row_of_its_own():
    builder = relax.ExecBuilder()
    for name in "ab":
        tvm_ffi.register_global_func(f"test.{name}", lambda *_: None, override=True)
        builder.declare_function(f"test.{name}")
    with builder.function("main", num_inputs=2):
        for name in "aba":
            builder.emit_call("vm.builtin.call_tir_dyn", args=[builder.f(f"test.{name}"), builder.r(0), builder.r(1)])
        builder.emit_ret(builder.r(0))
    vm = relax.VirtualMachine(builder.get(), tvm.cpu())
    data = checked(opmeter.tvm.profile(vm, "main", np.zeros(3), tvm_ffi.Shape([3]), runs=1, builtins=False))
    assert counts(data) == {"call_tir_dyn #1": 2, "call_tir_dyn #2": 1}


def test_minilm_with_counters_work_and_a_c_plugin(c_plugin):
    shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (1, 128))
    model = relax.transform.DecomposeOpsForInference()(
        from_onnx(onnx.load(minilm()), {k: list(v) for k, v in shapes.items()})
    )
    model = relax.get_pipeline("zero")(model)
    vm = relax.VirtualMachine(tvm.compile(model, "llvm"), tvm.cpu())
    inputs = [tvm.runtime.tensor(np.ones((1, 128), np.int64))] * 3
    expected = models.flat(vm["main"](*inputs))
    with opmeter.tvm.attach(vm, metrics="task-clock,page-faults,thread-cpu-time,roof", plugins=c_plugin) as profiler:
        assert models.flat(vm["main"](*inputs)) == expected
    data = checked(profiler.report())
    total = data["totals"]["thread-cpu-time"]
    assert sum(counts(data).values()) > 300 and total["unattributed"] < 0.05 * total["sum"]

    flops = {it["name"]: it["values"]["work.flops"]["sum"] for it in data["rows"]}
    assert sum(count for name, count in flops.items() if "matmul" in name) == 2 * MINILM_MULTIPLY_ADDS
    calls, count_in_source = counts(data), tvm.s_tir.analysis.estimate_tir_flops
    kernels = {it.name_hint: tvm.IRModule({"main": model[it]}) for it in model.get_global_vars() if calls[it.name_hint]}
    in_source = sum(calls[name] * count_in_source(kernel) for name, kernel in kernels.items())
    assert sum(flops.values()) == pytest.approx(in_source, rel=0.01)


def test_the_layouts_match_tvms_header():
    checks = "".join(f'static_assert({expression} == {value}, "");\n' for expression, value in request("tvm_layout"))
    Path("check.cc").write_text(f"#include <stddef.h>\n#include <tvm/ffi/c_api.h>\n{checks}")
    folders = [run("tvm-ffi-config", flag).stdout.strip() for flag in ("--includedir", "--dlpack-includedir")]
    run("c++", "-std=c++17", "-fsyntax-only", *(f"-I{folder}" for folder in folders), "check.cc")
    assert checks.count("\n") > 15


def test_an_unchanged_script_gets_a_report_for_each_vm_even_when_it_fails():
    Path("script.py").write_text("""
import sys, tvm_models
for name in sys.argv[1:]:
    tvm_models.vm(name)["main"](*tvm_models.inputs(name))
sys.exit(3)
""")
    done = module("-e", "cycles", "-o", "r.json", "script.py", "mlp", "tuples", env={"PYTHONPATH": TESTS}, status=3)
    assert counts(checked(Path("r.json")))["relu"] == 1 and counts(checked(Path("r.2.json")))["tir_exp"] == 1
    assert done.stdout.count("\nTotal") == 2 and "cycles" in done.stdout


def test_simulated_a_column_wise_walk_misses_far_more_than_a_row_wise_one():
    tool("valgrind")
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((1024, 1024), "float32"))
    with builder.function("main", [x]):
        walks = {"rows": lambda a: tvm.topi.sum(a, axis=1), "columns": lambda a: tvm.topi.sum(a, axis=0)}
        builder.emit_func_output([builder.emit_te(walk, x, primfunc_name_hint=name) for name, walk in walks.items()])
    relax.build(builder.get(), "llvm").export_library("walks.so")
    Path("script.py").write_text("""
import numpy as np, tvm
from tvm import relax
vm = relax.VirtualMachine(tvm.runtime.load_module("walks.so"), tvm.cpu())
vm["main"](tvm.runtime.tensor(np.ones((1024, 1024), "f")))
""")
    module("--simulate", "-o", "r.json", "script.py")
    data = checked(Path("r.json"))
    rows, columns = (row(data, name)["values"]["sim.l1d-misses"]["sum"] for name in ("rows", "columns"))
    assert rows == pytest.approx(1024 * 1024 * 4 / 64, rel=0.05) and columns > 3 * rows


def test_code_for_tvm_0_23_keeps_working():
    Path("old.py").write_text("""
import opmeter.tvm.compat
import numpy as np, tvm, tvm_models
from tvm import relax
from tvm.runtime.profiling import Count, Duration, PAPIMetricCollector, Report

vm = relax.VirtualMachine(tvm_models.executable("mlp"), tvm.cpu(), profile=True)
faults = PAPIMetricCollector({tvm.cpu(): ["perf::PAGE-FAULTS"]})
report = vm.profile("main", *tvm_models.inputs("mlp"), collectors=[faults])
kernels = [call for call in report.calls if call["Name"] == "matmul"]
assert len(kernels) == 2 and kernels[0]["Count"].value == 1 and kernels[0]["perf::PAGE-FAULTS"].value >= 0
assert kernels[0]["Argument Shapes"] == "float32[1, 64], float32[64, 64], float32[1, 64]"
total = report.device_metrics["cpu0"]["Duration (us)"].microseconds
assert 0 < sum(call["Duration (us)"].microseconds for call in report.calls) <= total
assert str(report).startswith("Name  ") and report.configuration["Executor"] == "VM"
assert report.table(sort=False, aggregate=False, col_sums=False).count("matmul") == 2
assert report.csv().startswith("Argument Shapes,Count,Device,Duration (us),Name,Percent")
assert Report.from_json(report.json()).calls == report.calls
assert "relu" in str(vm.profile("main", *tvm_models.inputs("mlp"), collectors=[PAPIMetricCollector()]))
assert "1.50" in Report([{"Name": "a", "Duration (us)": Duration(1.5), "Count": Count(1)}], {}, {}).table()

library = tvm.compile(tvm_models.parallel_kernel(8), "llvm")
measure = tvm.runtime.profiling.profile_function(library, tvm.cpu(), [faults])
print(list(measure(*[tvm.runtime.tensor(np.ones((8, 8), "f")) for _ in range(3)])))
""")
    assert run(sys.executable, "old.py", env={"PYTHONPATH": TESTS}).stdout == "['perf::PAGE-FAULTS']\n"


def test_two_functions_in_turn_are_two_models_and_each_gets_every_pass():
    vm, (x,) = models.vm("two"), models.inputs("two")
    assert np.isinf(vm["first"](x).numpy()).sum() == 8
    vm.set_input("second", x)
    with opmeter.tvm.attach(vm, metrics="tensors.infs") as profiler:
        for _ in range(50):
            vm["first"](x)
            vm.invoke_stateful("second")
    data = checked(profiler.report())
    assert counted_runs(data) == {"first/": 50, "second/": 50}
    for part, infinities in [(data["phases"][0], 8), (data["phases"][1], 0), (data, 4)]:
        total = part["totals"]["tensors.infs"]
        assert (total["sum"] / total["runs"], total["status"]) == (infinities, "exact")
    assert row(data, "divide")["values"]["tensors.infs"]["mean"] == 8


def test_a_phases_latency_lies_between_the_clocks_inside_and_around_its_runs():
    inside, around = [], []

    def sleep(tensor):
        began = time.perf_counter_ns()
        time.sleep(0.002 * (1 + len(inside)))
        inside.append(time.perf_counter_ns() - began)
        return tensor

    tvm_ffi.register_global_func("test.maybe_throw", sleep, override=True)
    vm, inputs = models.vm("throws"), models.inputs("throws")
    with opmeter.tvm.attach(vm, metrics="duration") as profiler:
        for _ in range(5):
            began = time.perf_counter_ns()
            vm["main"](*inputs)
            around.append(time.perf_counter_ns() - began)
    total = checked(profiler.report())["phases"][0]["totals"]["duration"]
    for field, statistic in [("sum", sum), ("median", np.median), ("p99", max)]:
        assert 0.999 * statistic(inside) <= total[field] <= 1.001 * statistic(around)


def test_tensors_that_cannot_be_saved_are_an_error():
    def remove_the_folder(tensor):
        shutil.rmtree("d", ignore_errors=True)
        return tensor

    tvm_ffi.register_global_func("test.maybe_throw", remove_the_folder, override=True)
    with pytest.raises(opmeter.Error, match=r"not all saved in d: cannot write d/.*No such file"):
        opmeter.tvm.profile(models.vm("throws"), "main", *models.inputs("throws"), dump_tensors="d")
