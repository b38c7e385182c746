"""What the hook reads from PyTorch's memory, what it shows to collectors, and what it leaves behind."""

import ctypes
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from support import checked, counted_runs, row, run
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode
from torch_support import WORK, calls_by_name, calls_by_op, measured, notes_with, own_events, product_flops, small

import opmeter.torch


def has_callbacks():
    """PyTorch's own answer."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    library._ZN2at12hasCallbacksEv.restype = ctypes.c_bool
    return library._ZN2at12hasCallbacksEv()


def test_detaching_leaves_no_hook_and_no_wrapper():
    import torch._dynamo
    import torch._inductor.compile_fx
    from transformers import GenerationMixin

    def state():
        wrapped = [nn.Module.__call__, torch.autograd._engine_run_backward, GenerationMixin.generate]
        compiler = [torch._dynamo.convert_frame._compile, torch._inductor.compile_fx.fx_codegen_and_compile]
        return [has_callbacks(), *wrapped, *compiler, list(sys.meta_path)]

    (model, inputs), before = small(), state()
    with pytest.raises(ZeroDivisionError), opmeter.torch.attach(metrics=WORK, sample=2) as profiler:
        assert all(now != then for now, then in zip(state(), before, strict=True))
        model(inputs), model(inputs), 1 / 0
    model(inputs)
    assert state() == before
    assert not has_callbacks()
    assert profiler.report().runs["counted"] + profiler.report().runs["unsampled"] == 2


def test_a_run_that_is_detached_from_is_unseen():
    model, inputs = small()
    profiler = opmeter.torch.attach(metrics=WORK)
    model[1].register_forward_hook(lambda *_: profiler.detach())
    model(inputs)
    assert (profiler.report().runs["unseen"], profiler.report().rows) == (1, [])


def test_it_runs_beside_torch_profiler_even_in_runs_that_are_left_out():
    model, inputs = small()
    with opmeter.torch.attach(metrics=WORK, sample=4) as profiler:
        events = own_events(lambda: [model(inputs) for _ in range(8)])
    assert Counter(event.name() for event in events)["aten::addmm"] == 16
    assert calls_by_op(checked(profiler.report()))["aten::addmm"] == 4


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors_have_their_shapes_or_none():
    ones = torch.ones
    tensors = {
        "bfloat16[2, 1, 3, 1, 2, 1, 2]": ones(2, 1, 3, 1, 2, 1, 2, dtype=torch.bfloat16),
        "int16[]": ones((), dtype=torch.int16),
        "float32[0]": ones(0),
        "complex64[3, 2]": ones(2, 3, dtype=torch.complex64).t(),
        "float32[4, 5]": ones(4, 5).to_sparse(),
        "float32[6, 7]": ones(6, 7).to_sparse_csr(),
        "float32[8, 9]": ones(8, 9).to_mkldnn(),
        "uint8[5]": torch.quantize_per_tensor(ones(5), 0.1, 0, torch.quint8),
        "opaque[]": torch.nested.nested_tensor([ones(2, 3), ones(4, 3)]),
    }
    jagged = torch.nested.nested_tensor([ones(2, 3), ones(4, 3)], layout=torch.jagged)
    for shapes, tensor in [*tensors.items(), ("opaque[]", jagged)]:
        data = measured(tensor.clone, metrics=[*WORK, "tensors.nans"])
        assert shapes in [it["shapes"] for it in data["rows"] if it["op"] == "aten::clone"]
    assert row(measured(lambda: torch.cat([tensors["float32[0]"], ones(2), ones(3)])), "aten::cat")["shapes"] == (
        "float32[0], float32[2], float32[3]"
    )


def test_a_sparse_product_has_no_count_of_operations():
    sparse, dense = torch.eye(50).to_sparse(), torch.ones(50, 50)
    data = measured(lambda: torch.mm(sparse, dense))
    assert row(data, "aten::mm")["values"]["work.flops"]["status"] == "missing"
    assert product_flops(data) == 0


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Conv1d(4, 6, 3, stride=2), (2, 4, 17)),
        (nn.Conv2d(8, 8, 3, groups=8, dilation=2), (2, 8, 12, 12)),
        (nn.Conv2d(4, 6, 3).double(), (2, 4, 9, 9)),
        (nn.Conv2d(4, 6, 3, groups=2).double(), (2, 4, 9, 9)),
        (nn.Conv3d(2, 3, 2), (1, 2, 5, 5, 5)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2), (2, 4, 5, 5)),
        (nn.ConvTranspose1d(4, 6, 3).double(), (2, 4, 5)),
        (nn.Linear(7, 5, bias=False).bfloat16(), (2, 3, 7)),
        (nn.GRU(6, 5), (4, 2, 6)),
    ],
    ids=str,
)
def test_the_operations_of_other_products_equal_those_of_the_flop_counter(module, shape):
    inputs = torch.ones(shape, dtype=next(module.parameters()).dtype)
    with FlopCounterMode(display=False) as counter:
        module(inputs)
    assert product_flops(measured(lambda: module(inputs))) == counter.get_total_flops() > 0


def test_a_transposed_convolution_has_its_work_in_the_innermost_convolution():
    module, inputs = nn.ConvTranspose2d(16, 16, 4, 2, 1), torch.ones(2, 16, 32, 32)
    data = measured(lambda: module(inputs))
    assert row(data, "aten::convolution")["values"]["work.flops"]["sum"] == 0
    assert product_flops(data) == 2 * inputs.numel() * 16 * 4 * 4


def test_an_operator_keeps_the_arithmetic_that_it_does_not_hand_on():
    def flops(call, name):
        data = measured(call)
        return row(data, name)["values"]["work.flops"]["sum"], data["totals"]["work.flops"]["sum"]

    tensor = torch.ones(1, 10, 100)
    # A difference, its square and their sum, of which `sum` does the last; and one division.
    assert flops(lambda: nn.functional.mse_loss(tensor, tensor), "aten::mse_loss") == (1999, 3000)
    assert flops(tensor.relu, "aten::relu") == (0, 1000)
    assert flops(lambda: nn.functional.max_pool1d(tensor, 4), "aten::max_pool1d") == (1000, 1000)


def test_bytes_count_each_tensor_once():
    matrix, line, out = torch.ones(100, 10), torch.ones(10), torch.empty(100, 10)
    expanded = line.expand(100, 10)
    for call in (lambda: matrix + line, lambda: torch.add(matrix, expanded, out=out), lambda: matrix.add_(line)):
        totals = measured(call)["totals"]
        assert (totals["work.flops"]["sum"], totals["work.bytes"]["sum"]) == (1000, 4 * (1000 + 10 + 1000))
    assert measured(lambda: matrix.t().contiguous())["totals"]["work.bytes"]["sum"] == 4 * 2000


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_an_operator_on_another_device_is_host_time_and_gets_no_verdict(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    model, inputs = nn.Sequential(*(nn.Linear(512, 512) for _ in range(12))).to(device), torch.ones(64, 512).to(device)
    report = opmeter.torch.profile(model, inputs, metrics=["roof", "tensors.nans"])
    product = row(checked(report), "0/aten::addmm")
    assert (product["device"], product["shapes"]) == (f"{device}0", "float32[512], float32[64, 512], float32[512, 512]")
    assert product["values"]["roof"]["status"] == product["values"]["tensors.nans"]["status"] == "missing"
    assert notes_with(checked(report), f"calls on {device}0 show what the host spent")

    def kinds(device):
        tensor = torch.ones(2, 2, device=device)
        views = opmeter.torch.profile(lambda: [tensor.t() for _ in range(100)], metrics="roof")
        data = json.loads(views.json())
        # On a busy machine, that would be the only finding.
        for part in [data, *data["phases"]]:
            part.pop("cpu_wait", None)
        findings = opmeter.Report.from_json(json.dumps(data)).findings
        return {it["kind"] for it in findings if "aten::t" in it["rows"]} - {"disturbed", "profiler-overhead"}

    assert (kinds(device), kinds("cpu")) == (set(), {"small-calls"})


def test_collectors_see_values_in_their_logical_order_and_passes_take_turns():
    model, inputs = nn.Sequential(nn.Identity(), nn.LogSigmoid(), nn.Threshold(0, float("nan"))), torch.rand(6, 4).t()
    options = {"tensors": {"dump": "dumped"}}
    metrics = ["duration", "page-faults", "tensors.nans"]
    data = checked(opmeter.torch.profile(model, inputs, runs=2, metrics=metrics, collector_options=options))
    assert (data["configuration"]["passes"], data["runs"]["counted"]) == (2, 4)
    assert row(data, "2/aten::threshold")["values"]["tensors.nans"]["mean"] == 24
    dumped = [np.load(path) for path in Path("dumped").rglob("*.npy")]
    assert any(np.array_equal(array, inputs.numpy()) for array in dumped)


def test_an_expanded_tensor_that_is_too_large_to_copy_is_not_read():
    huge, index = torch.zeros(1).expand(100_000, 100_000), torch.tensor([0])
    assert calls_by_op(measured(lambda: huge.index_select(0, index), metrics="tensors.nans"))["aten::index_select"] == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_tracing_a_model_gives_the_same_graph():
    model, inputs = small()
    with opmeter.torch.attach(metrics=WORK) as profiler:
        traced = torch.jit.trace(model, inputs)
        profiler.reset()
        traced(inputs)
    assert traced.code == torch.jit.trace(model, inputs).code
    assert list(counted_runs(checked(profiler.report()))) == ["Sequential #2/forward"]


def test_a_collector_in_python_sees_each_layer_and_may_use_pytorch():
    class Watch(opmeter.Collector):
        metrics = (opmeter.Metric("in-last-layer", "value"),)

        def stop(self, call):
            return int(nn.ReLU()(torch.tensor(list(call.layer) == ["2"]).int()))

    model, inputs = small()
    data = measured(lambda: model(inputs), collectors=[Watch])
    assert calls_by_op(data) == Counter(event.name() for event in own_events(lambda: model(inputs)))
    for it in data["rows"]:
        assert it["values"]["in-last-layer"]["self"] == it["calls"] * (it["layer"] == ["2"])


def test_the_hooks_cost_is_measured_again_for_a_model_that_comes_after_other_calls():
    class Clock(opmeter.Collector):
        metrics = (opmeter.Metric("ticks", scope="thread"),)
        ticks, step = 0, 1

        def read(self):
            self.ticks += self.step
            return self.ticks

    def overhead(step):
        clock = Clock()
        with opmeter.torch.attach(metrics="ticks", collectors=[clock]) as profiler:
            model, inputs = small()
            clock.step = step
            model(inputs)
        return next(it["overhead"] for it in profiler.report().metrics if it["name"] == "ticks")

    assert (overhead(1), overhead(100)) == (1, 100)


def test_counters_see_the_threads_that_help_an_operator():
    threads, tensor = torch.get_num_threads(), torch.ones(1)
    torch.set_num_threads(2)
    try:
        # Each thread touches its own half of 256 MiB that is fresh from the kernel.
        fill = nn.Sequential(nn.ConstantPad1d((0, (64 << 20) - 1), 1.0))
        faults = {}
        for which in ("all", "caller"):
            options = {"perf": {"threads": which}}
            data = checked(
                opmeter.torch.profile(fill, tensor, runs=2, metrics="page-faults", collector_options=options)
            )
            faults[which] = row(data, "0/aten::fill_")["values"]["page-faults"]["sum"]
    finally:
        torch.set_num_threads(threads)
    assert faults["all"] > 1.4 * faults["caller"] > 0


@pytest.mark.filterwarnings("ignore")
def test_the_workers_of_a_data_loader_leave_the_profile_alone():
    model, _ = small()
    rows = torch.randn(12, 8)
    loader = DataLoader(
        TensorDataset(rows), batch_size=3, num_workers=2, collate_fn=lambda it: model(it[0][0]).detach()
    )
    batches = []
    data = measured(lambda: batches.extend((batch, model(rows)) for batch in loader))
    assert torch.allclose(torch.stack([batch for batch, _ in batches]), model(rows[::3]))
    assert counted_runs(data)["Sequential/forward"] == 4
    assert calls_by_name(data)["0/aten::addmm"] == 4


def test_attaching_works_in_any_mode():
    script = """
import torch, opmeter.torch
from torch.utils.flop_counter import FlopCounterMode
tensor = torch.ones(2, 3)
with torch.inference_mode(), torch.device("meta"), torch.autocast("cpu"), FlopCounterMode(display=False):
    profiler = opmeter.torch.attach(metrics="duration")
tensor.neg()
print(profiler.report().json())
"""
    data = checked(run(sys.executable, "-c", script).stdout)
    assert (row(data, "aten::neg")["shapes"], data["notes"]) == ("float32[2, 3]", notes_with(data, "no open run"))


def test_an_unknown_layout_gives_names_alone_and_an_unknown_hook_a_refusal():
    script = """
import torch, opmeter.torch
from opmeter.torch import _trial
model, inputs = torch.nn.Sequential(torch.nn.Linear(2, 3)), torch.ones(1, 2)
torch.autograd._enable_record_function(False)
try:
    opmeter.torch.attach()
except opmeter.Error as why:
    print(why)
torch.autograd._enable_record_function(True)
described = _trial._described
_trial._described = lambda tensor: described(tensor) | {"strides": [1] * tensor.dim()}
print(opmeter.torch.profile(model, inputs).json())
"""
    refusal, _, report = run(sys.executable, "-c", script).stdout.partition("\n")
    assert "cannot be profiled, because its RecordFunction did not report known operators" in refusal
    data = json.loads(report)
    assert calls_by_name(data)["0/aten::addmm"] == 10
    assert not any(it.get("shapes") or "work" in it for it in data["rows"])
    assert notes_with(data, "rows have no shapes")
