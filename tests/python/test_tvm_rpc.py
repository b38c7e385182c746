"""The same calls on a VM behind a real RPC server and tracker, on 127.0.0.1."""

import os
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_models as models
from support import checked, counted_runs
from test_tvm import counts, independent_counts
from tvm import relax, rpc
from tvm.rpc.tracker import Tracker

import opmeter
import opmeter.tvm
from opmeter._bridge import LIBRARY

HOST = "127.0.0.1"


@pytest.fixture
def server():
    server = rpc.Server(HOST, port=19090, port_end=19990, silent=True)
    try:
        yield server
    finally:
        server.terminate()


def load(remote, executable):
    executable.export_library("model.so")
    remote.upload("model.so")
    return remote.load_module("model.so")


def remote_vm(remote, name):
    return relax.VirtualMachine(load(remote, models.executable(name)), remote.cpu()), models.inputs(name, remote.cpu())


def test_a_collector_in_python_goes_to_the_remote_as_a_file_and_not_as_an_object(server):
    Path("mine.py").write_text(
        "import os, opmeter\nclass Mine(opmeter.Collector):\n read = lambda _: os.getpid()\n"
        " metrics = [opmeter.Metric('pid', 'gauge', aggregation='max')]"
    )
    remote = rpc.connect(HOST, server.port)
    vm, inputs = remote_vm(remote, "mlp")
    data = checked(opmeter.tvm.profile(vm, "main", *inputs, runs=1, plugins="mine.py"))
    assert data["rows"][0]["values"]["pid"]["max"] not in (0, os.getpid())
    with pytest.raises(opmeter.Error, match="cannot go to a remote"):
        opmeter.tvm.profile(vm, "main", *inputs, collectors=opmeter.counter("n", int))


@pytest.mark.parametrize("name", ["mlp", "tuples"])
def test_counts_and_outputs_are_those_of_a_local_vm(server, name, c_plugin):
    expected, outputs = independent_counts(name)
    remote = rpc.connect(HOST, server.port)
    vm, inputs = remote_vm(remote, name)
    data = checked(opmeter.tvm.profile(vm, "main", *inputs, runs=1, metrics="thread-cpu-time", plugins=c_plugin))
    assert counts(data) == expected and all(row["values"]["thread-cpu-time"]["sum"] > 0 for row in data["rows"])
    vm.set_input("main", *inputs)
    with opmeter.tvm.attach(vm, metrics="page-faults") as profiler:
        vm.invoke_stateful("main")
        assert models.flat(vm.get_outputs("main")) == outputs and counts(checked(profiler.report())) == expected
    assert counts(checked(opmeter.tvm.profile(vm, "main", isolate=True, repeat=2)))["matmul"] == 2 * expected["matmul"]


def test_through_the_tracker_for_a_vm_and_a_function():
    tracker = Tracker(HOST, port=19090, port_end=19990, silent=True)
    server = rpc.Server(HOST, port=19090, port_end=19990, key="box", tracker_addr=(HOST, tracker.port), silent=True)
    try:
        remote = rpc.connect_tracker(HOST, tracker.port).request("box")
        vm, _ = remote_vm(remote, "mlp")
        assert counts(checked(opmeter.tvm.profile(vm, "main", *models.arrays("mlp"))))["relu"] == 10
        tvm.compile(models.parallel_kernel(8), "llvm").export_library("kernel.so")
        remote.upload("kernel.so")
        tensors = [tvm.runtime.tensor(np.ones((8, 8), np.float32), remote.cpu()) for _ in range(3)]
        data = checked(opmeter.tvm.profile_function(remote.load_module("kernel.so"), "main", *tensors, number=2))
        assert (data["rows"][0]["calls"], data["rows"][0]["device"], tensors[2].numpy()[0, 0]) == (10, "cpu0", 8)
    finally:
        server.terminate()
        tracker.terminate()


def for_another_architecture(library, name):
    content = bytearray(library.read_bytes())
    content[18:20] = (243).to_bytes(2, "little")  # The ELF header's machine: RISC-V.
    Path(name).write_bytes(content)
    return name


def test_what_does_not_load_there_and_a_dropped_connection_name_their_cause(server, c_plugin):
    remote = rpc.connect(HOST, server.port)
    vm, inputs = remote_vm(remote, "mlp")
    with pytest.raises(opmeter.Error, match=r"architecture.*library="):
        opmeter.tvm.profile(vm, "main", *inputs, library=for_another_architecture(LIBRARY, "other.so"))
    with pytest.raises(opmeter.Error, match=r"on the remote: cannot use plugin .*foreign\.so: it does not load"):
        opmeter.tvm.profile(vm, "main", *inputs, plugins=for_another_architecture(c_plugin, "foreign.so"))
    profiler = opmeter.tvm.attach(vm, library=LIBRARY)
    server.terminate()
    with pytest.raises(opmeter.Error, match="connection to the RPC server was lost"):
        profiler.report()


def test_the_callers_phase_reaches_the_remote(server):
    remote = rpc.connect(HOST, server.port)
    vm, (x,) = remote_vm(remote, "two")
    with opmeter.tvm.attach(vm, metrics="duration") as profiler:
        with opmeter.phase("prefill"):
            vm["first"](x)
        vm["first"](x)
        with opmeter.phase("decode"), profiler.run():
            vm["second"](x)
    assert counted_runs(checked(profiler.report())) == {"first/prefill": 1, "first/": 1, "/decode": 1}
    assert counted_runs(checked(opmeter.tvm.profile(vm, "second", x, runs=2))) == {"second/": 2}
