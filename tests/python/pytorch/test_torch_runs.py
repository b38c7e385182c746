"""Runs, models, layers and ranges, on small models whose calls are known."""

import threading
import time

import pytest
import torch
from support import HOSTILE, checked, counted_runs, row, wait_for
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint
from torch_support import WORK, calls_by_name, calls_by_op, measured, notes_with, phase_of, product_flops, small

import opmeter.torch


class Calls(nn.Module):
    """A module that calls a function with itself."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def test_self_time_leaves_out_nested_calls():
    def forward(_):
        with record_function("outer"):
            time.sleep(0.01)
            with record_function("inner"):
                time.sleep(0.05)

    began = time.perf_counter_ns()
    data = measured(Calls(forward))
    outer, inner = (row(data, name)["values"]["duration"] for name in ("outer", "inner"))
    assert inner["self"] >= 50e6
    assert 10e6 <= outer["self"] == outer["sum"] - inner["sum"]
    assert outer["sum"] < time.perf_counter_ns() - began


def test_an_encoder_layer_keeps_its_fused_path_and_its_products_are_counted_once():
    layer, tokens = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), torch.ones(2, 5, 32)
    model = nn.Sequential(layer)
    data = measured(torch.no_grad()(lambda: model(tokens)))
    assert calls_by_name(data)["0/aten::_transformer_encoder_layer_fwd"] == 1
    # For each of 10 tokens: four projections, two feed-forward products, and the scores and their mix.
    assert product_flops(data) == 2 * 10 * (4 * 32 * 32 + 2 * 32 * 64 + 2 * 5 * 32)


def test_two_living_models_of_one_class_stay_apart_and_throwaway_ones_do_not():
    (teacher, inputs), (student, _) = small(), small()

    def work():
        for _ in range(3):
            nn.MSELoss()(teacher(inputs), student(inputs))
        teacher(inputs)

    expected = {"Sequential/forward": 4, "Sequential #2/forward": 3, "MSELoss/forward": 3}
    assert counted_runs(measured(work)) == expected


def test_layers_follow_a_model_that_changes():
    model, inputs = small()

    def work():
        model(inputs)
        model[1] = nn.Sequential(nn.Tanh())
        model.double()(inputs.double())

    data = measured(work)
    assert [calls_by_name(data)[name] for name in ("1/aten::relu", "1.0/aten::tanh")] == [1, 1]
    weights = [it["weights"]["bytes"] for it in data["rows"] if it["name"] == "0/aten::addmm"]
    assert sorted(weights) == [4 * (8 * 16 + 16), 8 * (8 * 16 + 16)]


def test_a_module_that_is_not_registered_is_part_of_its_caller():
    model = nn.Sequential(Calls(lambda _, inputs: nn.Sigmoid()(inputs)))
    inputs = torch.ones(2)
    assert calls_by_name(measured(lambda: [model(inputs) for _ in range(9)])) == {"0/aten::sigmoid": 9}


def test_a_lazy_module_is_profiled_from_its_first_call():
    model, inputs = nn.Sequential(nn.LazyLinear(4)), torch.ones(3, 8)
    data = measured(lambda: [model(inputs), model(inputs)])
    assert counted_runs(data) == {"Sequential/forward": 2}
    assert product_flops(data) == 2 * 2 * 3 * 8 * 4


def test_a_model_that_cannot_be_listed_still_runs():
    class Secretive(nn.Tanh):
        def named_modules(self, *_, **__):
            raise NotImplementedError("no")

    model, inputs = nn.Sequential(Secretive()), torch.ones(2)
    data = measured(lambda: model(inputs))
    assert calls_by_name(data) == {"aten::tanh": 1}
    assert notes_with(data, "the calls of Sequential are outside runs")


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_is_computed_again_in_its_own_layer(is_reentrant):
    block, inputs = small()
    model = Calls(lambda self, it: checkpoint(self.block, it, use_reentrant=is_reentrant), block=block)
    inputs.requires_grad_()
    gradient = torch.ones(3, 4)
    data = measured(lambda: model(inputs).backward(gradient))
    assert counted_runs(data) == {"Calls/forward": 1, "Calls/backward": 1}
    backward = calls_by_name(phase_of(data, "Calls/backward"))
    assert [backward[name] for name in ("block.0/aten::addmm", "block.0/aten::mm", "block.2/aten::mm")] == [1, 2, 2]


def test_a_backward_pass_is_not_of_a_model_that_was_frozen_for_it():
    (generator, noise), critic = small(), nn.Linear(4, 1)

    def work():
        for _ in range(3):
            critic.requires_grad_(True)(generator(noise).detach()).sum().backward()
            critic.requires_grad_(False)(generator(noise)).sum().backward()

    runs = counted_runs(measured(work))
    assert (runs["Linear/backward"], runs["Sequential/backward"]) == (3, 3)


def test_each_backward_pass_is_of_the_model_that_made_its_loss():
    (first, inputs), second = small(), nn.Linear(8, 1)

    def work():
        losses = [first(inputs).sum(), second(inputs).sum()]
        for loss in losses:
            loss.backward()
        second(checkpoint(first, inputs.requires_grad_(), use_reentrant=True).repeat(1, 2)).sum().backward()

    data = measured(work)
    assert [counted_runs(data)[f"{name}/backward"] for name in ("Sequential", "Linear")] == [1, 2]
    assert calls_by_name(phase_of(data, "Linear/backward"))["Sequential.2/aten::mm"] == 2


def test_a_weight_that_is_replaced_is_followed_and_no_activation_takes_its_place():
    model, inputs = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))), torch.ones(100, 8)
    model.register_buffer("average", torch.zeros(8))
    model.register_forward_pre_hook(lambda *_: setattr(model, "average", model.average + 1))

    def work():
        for _ in range(20):
            model(inputs)
        model[1].weight.data = torch.ones(8, 8)
        model(inputs)
        # This fails for a tensor that anyone has a weak reference to.
        torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.ones(8, 8)))

    data = measured(torch.no_grad()(work))
    assert [row(data, f"{place}/aten::addmm")["weights"]["bytes"] for place in range(3)] == [4 * (8 * 8 + 8)] * 3


@pytest.mark.filterwarnings("ignore")
def test_quantised_models_of_different_sizes_stay_apart():
    def work():
        for width in (8, 64):
            torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, width)))(torch.ones(2, 8))

    runs = counted_runs(measured(work))
    assert (runs["Sequential/forward"], runs["Sequential #2/forward"]) == (1, 1)


def test_profile_makes_one_run_of_a_module_with_a_call_of_its_own():
    class Twice(nn.Sequential):
        def __call__(self, inputs):
            return self[0](self[0](inputs))

    data = checked(opmeter.torch.profile(Twice(nn.Tanh()), torch.ones(2), runs=3, metrics=WORK))
    assert (counted_runs(data), calls_by_name(data)) == ({"Twice/forward": 3}, {"0/aten::tanh": 6})


def test_a_detached_profiler_marks_no_run_of_the_next():
    with opmeter.torch.attach(metrics=WORK) as first:
        model, inputs = small()
    with opmeter.torch.attach(metrics=WORK) as second, first.run():
        model(inputs)
    assert counted_runs(checked(second.report())) == {"Sequential/forward": 1}


def test_a_marked_run_holds_a_whole_step():
    model, inputs = small()
    loss, optimiser = nn.MSELoss(), torch.optim.SGD(model.parameters(), lr=0.1)
    with opmeter.torch.attach(metrics=WORK) as profiler:
        for _ in range(2):
            with profiler.run():
                loss(model(inputs), torch.zeros(3, 4)).backward()
                optimiser.step()
    data = checked(profiler.report())
    assert counted_runs(data) == {"/": 2}
    names = ("2/aten::addmm", "2/AddmmBackward0", "MSELoss/aten::mse_loss", "Optimizer.step#SGD.step")
    assert [calls_by_name(data)[name] for name in names] == [2] * 4
    assert data["totals"]["duration"]["status"] == "exact"


def test_a_users_phase_keeps_forward_and_backward_apart():
    model, inputs = small()
    data = measured(opmeter.phase("train")(lambda: model(inputs).backward(torch.ones(3, 4))))
    assert counted_runs(data) == {"Sequential/train": 1, "/train": 0, "Sequential/train backward": 1}


def test_a_run_that_raises_is_left_out_and_the_next_is_whole():
    model, inputs = small()

    def work():
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(inputs.t())
        model(inputs)

    data = measured(work)
    assert (data["runs"]["failed"], data["runs"]["counted"]) == (1, 1)
    assert product_flops(data) == 2 * 3 * (8 * 16 + 16 * 4)


def test_the_work_of_an_operator_that_throws_is_not_known():
    def work():
        with pytest.raises(RuntimeError):
            torch.mm(matrix, matrix)

    matrix = torch.ones(30, 20)
    assert row(measured(work), "aten::mm")["values"]["work.flops"]["status"] == "missing"


def test_a_range_around_a_model_is_in_each_of_its_runs():
    model, inputs = small()

    def work():
        with record_function("inference"):
            model(inputs), model(inputs)

    data = measured(work)
    assert counted_runs(data) == {"Sequential/forward": 2}
    around = row(data, "inference")
    inside = sum(it["values"]["duration"]["self"] for it in data["rows"])
    assert (around["calls"], around["values"]["duration"]["sum"]) == (2, inside)
    assert notes_with(data, "holds whole runs")


def test_ranges_that_cross_or_end_on_another_thread_lose_no_operator():
    tensor = torch.ones(2)

    def work():
        first, second, travelling = (record_function(name).__enter__() for name in ("first", "second", "travelling"))
        thread = threading.Thread(target=travelling.__exit__, args=(None, None, None))
        thread.start()
        thread.join()
        tensor.neg()
        first.__exit__(None, None, None)
        tensor.neg()
        second.__exit__(None, None, None)
        tensor.neg()

    data = measured(work)
    assert calls_by_name(data) == {"first": 1, "aten::neg": 3}
    assert notes_with(data, "ended on another thread")


def test_the_names_of_ranges_and_modules_stay_text():
    def forward(self):
        for name in HOSTILE:
            with record_function(name):
                self.get_submodule("</b>,矩")(tensor)

    tensor = torch.ones(2)
    calls = calls_by_name(measured(Calls(forward, **{"</b>,矩": nn.Tanh()})))
    assert calls == dict.fromkeys(HOSTILE, 1) | {"</b>,矩/aten::tanh": len(HOSTILE)}


def test_each_thread_has_its_own_runs_and_joins_no_other_threads():
    model, inputs = small()
    is_running, has_called = threading.Event(), threading.Event()
    waiting = Calls(lambda _: (is_running.set(), has_called.wait(60)))

    def beside():
        is_running.wait(60)
        inputs.neg()
        for _ in range(50):
            model(inputs)
        has_called.set()

    def work():
        thread = threading.Thread(target=beside)
        thread.start()
        waiting()
        thread.join()

    data = measured(work)
    assert counted_runs(data) == {"Calls/forward": 1, "/": 0, "Sequential/forward": 50}
    assert phase_of(data, "Calls/forward")["rows"] == []
    assert calls_by_name(phase_of(data, "/")) == {"aten::neg": 1}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_forks_of_torchscript_work_for_their_run():
    source = "def forks(x):\n  future = torch.jit.fork(torch.neg, x)\n  return torch.jit.wait(future)\n"
    forks, tensor = torch.jit.CompilationUnit(source).forks, torch.ones(2)
    with opmeter.torch.attach(metrics=WORK) as profiler:
        Calls(lambda _: forks(tensor))()
        # The pool's thread gives its result just before it ends its outermost call.
        wait_for(lambda: calls_by_op(checked(profiler.report()))["aten::neg"])
    data = checked(profiler.report())
    assert counted_runs(data) == {"Calls/forward": 1}
    assert calls_by_op(data)["aten::neg"] == 1


def test_a_thread_is_measured_while_another_compiles():
    model, inputs = small()

    def train():
        for _ in range(3):
            model(inputs).backward(torch.ones(3, 4))

    def backend(graph, _):
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
        return graph.forward

    data = measured(lambda: torch.compile(lambda tensor: tensor.neg(), backend=backend)(torch.ones(2)))
    runs = {label: count for label, count in counted_runs(data).items() if count}
    assert runs == {"Sequential/forward": 3, "Sequential/backward": 3}


def test_sampling_measures_one_run_in_each_block_and_keeps_backward_layers():
    model, inputs = small()
    gradient = torch.ones(3, 4)
    data = measured(lambda: [model(inputs).backward(gradient) for _ in range(60)], sample=10)
    for phase in data["phases"]:
        assert (phase["runs"]["counted"], phase["runs"]["unsampled"]) == (6, 54)
        assert phase["totals"]["duration"]["unprofiled"]["runs"] == 54
    assert [calls_by_name(data)[name] for name in ("0/aten::addmm", "2/aten::mm")] == [6, 12]


def test_profile_takes_a_function_and_says_what_is_wrong():
    model, inputs = small()
    report = opmeter.torch.profile(lambda: model(input=inputs), runs=4, metrics=WORK)
    assert counted_runs(checked(report)) == {"/": 4}
    assert calls_by_name(checked(report))["0/aten::addmm"] == 4

    with pytest.raises(TypeError, match=r"profile\(lambda: model\(attention_mask=...\)\)"):
        opmeter.torch.profile(model, inputs, attention_mask=inputs)
    with pytest.raises(opmeter.Error, match="takes a module or a function"):
        opmeter.torch.profile("model.pt", inputs)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        opmeter.torch.profile(model, inputs.t())
    with pytest.raises(TypeError, match="attach takes no model"):
        opmeter.torch.attach(model)
    with opmeter.torch.attach(), pytest.raises(opmeter.Error, match="attached to PyTorch already"):
        opmeter.torch.attach()


def test_two_modules_are_compared_by_layer_when_their_operators_differ():
    old, inputs = small()
    new = nn.Sequential(nn.Linear(8, 160), nn.Tanh(), nn.Linear(160, 4))
    with torch.no_grad():
        diff = opmeter.compare(old, new, inputs, metrics="work.flops", runs=60)
    flops = {(it["of"], it["name"]): it for it in diff.changes if it["metric"] == "work.flops"}
    # Three inputs of 8 values, through 16 and then 160 columns.
    assert (flops["layer", "0"]["old"], flops["layer", "0"]["new"]) == (2 * 3 * 8 * 16, 2 * 3 * 8 * 160)
    assert flops["layer", "0"]["is_regression"] and flops["op", "aten::tanh"]["verdict"] == "added"
    assert not opmeter.torch.Profiler._attached
