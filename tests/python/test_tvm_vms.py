"""What users do to a Relax VM while it is profiled, and the runs that are left out."""

import copy
import pickle
import sys
import time
from pathlib import Path

import pytest
import tvm_ffi
import tvm_models as models
from support import checked, counted_runs, module, row, run

import opmeter
import opmeter.tvm

TESTS = Path(__file__).parent


def test_sampling_measures_one_run_in_each_block_and_times_the_others():
    inside = []

    def sleep(tensor):
        began = time.perf_counter_ns()
        time.sleep(0.001)
        inside.append(time.perf_counter_ns() - began)
        return tensor

    tvm_ffi.register_global_func("test.maybe_throw", sleep, override=True)
    vm, inputs = models.vm("throws"), models.inputs("throws")
    with opmeter.tvm.attach(vm, metrics="duration", sample=5) as profiler:
        began = time.perf_counter_ns()
        for _ in range(50):
            vm["main"](*inputs)
        passed = time.perf_counter_ns() - began
    data = checked(profiler.report())
    total = data["totals"]["duration"]
    assert (row(data, "tir_tanh")["calls"], total["runs"], total["unprofiled"]["runs"]) == (10, 10, 40)
    assert 0.999 * sum(inside) < total["sum"] + total["unprofiled"]["sum"] < 1.001 * passed


def test_a_run_marked_by_hand_is_unprofiled_only_if_its_function_was_looked_up_after_attaching():
    vm, inputs = models.vm("mlp"), models.inputs("mlp")
    early = vm["main"]
    with opmeter.tvm.attach(vm, metrics="duration", sample=5) as profiler:
        for main, unprofiled_runs in [(vm["main"], 8), (early, None)]:
            profiler.reset()
            for _ in range(10):
                with profiler.run():
                    main(*inputs)
            report = profiler.report()
            assert report.totals["duration"].get("unprofiled", {}).get("runs") == unprofiled_runs
            assert any("paid for the VM's hook" in note for note in report.notes) == (main is early)


def test_a_run_that_is_left_out_and_fails_leaves_the_hook_in_place():
    calls = []

    def throw_at_first(tensor):
        calls.append(None)
        if len(calls) <= 10:
            raise ValueError("early")
        return tensor

    tvm_ffi.register_global_func("test.maybe_throw", throw_at_first, override=True)
    vm, inputs = models.vm("throws"), models.inputs("throws")
    with opmeter.tvm.attach(vm, sample=5) as profiler:
        for _ in range(10):
            with pytest.raises(ValueError, match="early"):
                vm["main"](*inputs)
        for _ in range(10):
            vm["main"](*inputs)
    assert profiler.report().runs == {"counted": 2, "warmup": 0, "unsampled": 8, "failed": 10, "unseen": 0}


def test_the_users_own_instrument_stays_through_sampling_and_detaching():
    vm, inputs, seen = models.vm("mlp"), models.inputs("mlp"), []
    with opmeter.tvm.attach(vm, sample=2):
        vm.set_instrument(lambda _, name, before, *rest: seen.extend([name] * before))
        for _ in range(6):
            vm["main"](*inputs)
    vm["main"](*inputs)
    assert seen.count("relu") == 7


def test_runs_after_another_instrument_took_the_slot_are_unseen_and_those_after_detaching_are_nothing():
    vm, inputs = models.vm("mlp"), models.inputs("mlp")
    with opmeter.tvm.attach(vm) as profiler:
        main = vm["main"]
        main(*inputs)
        vm.set_instrument(lambda *_: None)
        main(*inputs)
    main(*inputs)
    assert profiler.report().runs == {"counted": 1, "warmup": 0, "unsampled": 0, "failed": 0, "unseen": 1}


def test_a_copy_shares_its_vms_profiler_and_pickling_fails_as_it_does_without_one():
    vm, inputs = models.vm("mlp"), models.inputs("mlp")
    with pytest.raises(Exception) as unprofiled:
        pickle.loads(pickle.dumps(vm))
    with opmeter.tvm.attach(vm) as profiler:
        twin = copy.copy(vm)
        with pytest.raises(opmeter.Error, match="attached to this VM already"):
            opmeter.tvm.attach(twin)
        with pytest.raises(unprofiled.type):
            pickle.loads(pickle.dumps(vm))
        for main in (vm["main"], twin["main"], vm.module.get_function("main"), vm.module["main"]):
            main(*inputs)
    twin["main"](*inputs)
    data = checked(profiler.report())
    assert counted_runs(data) == {"main/": 4} and row(data, "relu")["calls"] == 4
    assert row(checked(opmeter.tvm.profile(twin, "main", *inputs, runs=3)), "relu")["calls"] == 3


def test_a_scripts_subclass_and_its_vm_that_is_initialised_again_are_profiled():
    Path("script.py").write_text("""
import tvm, tvm_models
from tvm import relax
class Mine(relax.VirtualMachine):
    def __init__(self, name):
        super().__init__(tvm_models.executable(name), tvm.cpu())
        self.main = self["main"]
vm = Mine("mlp")
for _ in range(2):
    vm.main(*tvm_models.inputs("mlp"))
vm.__init__("tuples")
for _ in range(5):
    vm.main(*tvm_models.inputs("tuples"))
""")
    module("-o", "r.json", "script.py", env={"PYTHONPATH": TESTS})
    first, second = checked(Path("r.json")), checked(Path("r.2.json"))
    assert (row(first, "relu")["calls"], row(second, "tir_exp")["calls"]) == (2, 5)


def test_profiling_a_model_with_no_parallel_kernel_leaves_the_callers_affinity_and_threads_alone():
    Path("script.py").write_text("""
import os, opmeter.tvm, tvm_models
vm, inputs = tvm_models.vm("mlp"), tvm_models.inputs("mlp")
state = lambda: (os.sched_getaffinity(0), len(os.listdir("/proc/self/task")))
before = state()
assert opmeter.tvm.profile(vm, "main", *inputs).configuration["threads"] == 2
assert state() == before, (before, state())
""")
    run(sys.executable, "script.py", env={"PYTHONPATH": TESTS, "TVM_NUM_THREADS": 2})
