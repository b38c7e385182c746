"""ResNet-18 and distilgpt2, against PyTorch's own profiler and flop counter."""

import re
from collections import Counter

import pytest
import torch
from support import checked, counted_runs
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_support import calls_by_name, calls_by_op, gpt2, measured, own_events, phase_of, product_flops, resnet

import opmeter.torch


def resnet_inference():
    model, images = resnet()
    return torch.no_grad()(lambda: model.eval()(images))


def resnet_training():
    model, images = resnet()
    optimiser, labels = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), torch.tensor([1, 2])

    def step():
        optimiser.zero_grad()
        nn.CrossEntropyLoss()(model(images), labels).backward()
        optimiser.step()

    return step


def gpt2_inference(attention="sdpa"):
    model, tokens = gpt2(attention)
    return torch.no_grad()(lambda: model(tokens))


def gpt2_training(attention="sdpa"):
    model, tokens = gpt2(attention)
    return lambda: torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))


def gpt2_generation(attention="sdpa", **options):
    model, tokens = gpt2(attention)
    return lambda: model.generate(tokens, max_new_tokens=4, do_sample=False, pad_token_id=0, **options)


@pytest.mark.parametrize("make", [resnet_inference, resnet_training, gpt2_inference, gpt2_training, gpt2_generation])
def test_calls_by_operator_and_shapes_equal_those_of_torch_profiler(make):
    work = make()
    work()
    events, data = own_events(work), measured(work)
    assert len(events) > 300
    assert calls_by_op(data) == Counter(event.name() for event in events)

    # torch.profiler gives an empty shape for scalars, and for arguments that are no tensors.
    expected, found = Counter(), Counter()
    for event in events:
        if event.name() in ("aten::addmm", "aten::mm", "aten::convolution", "aten::add", "aten::view", "aten::mul"):
            expected[event.name(), str([shape for shape in event.shapes() if shape])] += 1
    for row in data["rows"]:
        if any(op == row["op"] for op, _ in expected):
            shapes = ", ".join(re.findall(r"\[[\d, ]+\]", row["shapes"]))
            found[row["op"], f"[{shapes}]"] += row["calls"]
    assert found == expected


# The flop counter has no formula for the CPU's fused attention, so these use plain products.
@pytest.mark.parametrize(
    "make",
    [resnet_inference, resnet_training, lambda: gpt2_inference("eager"), lambda: gpt2_generation("eager")],
    ids=["resnet", "resnet training", "gpt2", "gpt2 generation"],
)
def test_the_operations_of_products_equal_those_of_the_flop_counter(make):
    work = make()
    with FlopCounterMode(display=False) as counter:
        work()
    assert product_flops(measured(work)) == counter.get_total_flops() > 1e8


def test_the_operations_of_gpt2s_training_equal_those_of_the_flop_counter_with_either_attention():
    model, tokens = gpt2("eager")
    with FlopCounterMode(display=False) as counter:
        model(tokens, labels=tokens).loss.backward()
    model.zero_grad()
    assert product_flops(measured(gpt2_training("eager"))) == counter.get_total_flops()
    # Fused attention makes its scores again in the backward pass: 6 layers, 12 heads, 16 by 16 tokens, 64 wide.
    assert product_flops(measured(gpt2_training())) == counter.get_total_flops() + 6 * 2 * 12 * 16 * 16 * 64


def test_each_layer_has_the_flop_counters_operations_and_its_gradients_twice_as_many():
    model, images = resnet()
    with FlopCounterMode(display=False) as counter:
        model(images)
    data = measured(lambda: model(images).sum().backward())
    layers = [path for path, module in model.named_modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    assert len(layers) == 21
    for path in layers:
        expected = sum(counter.get_flop_counts()[f"ResNet.{path}"].values())
        # The images need no gradient.
        for phase, times in (("forward", 1), ("backward", 1 if path == "conv1" else 2)):
            rows = [row for row in phase_of(data, f"ResNet/{phase}")["rows"] if row.get("layer") == path.split(".")]
            assert product_flops({"rows": rows}) == times * expected, (path, phase)


def test_a_training_step_has_phases_and_its_optimiser_is_counted():
    step = resnet_training()
    step()
    data = measured(lambda: [step() for _ in range(3)])
    assert counted_runs(data) == {"ResNet/forward": 3, "CrossEntropyLoss/forward": 3, "ResNet/backward": 3, "/": 0}
    backward, outside = calls_by_name(phase_of(data, "ResNet/backward")), calls_by_name(phase_of(data, "/"))
    assert backward["CrossEntropyLoss/aten::nll_loss_backward"] == 3
    assert backward["layer2.0.bn1/autograd::engine::evaluate_function: NativeBatchNormBackward0"] == 3
    assert backward["fc/torch::autograd::AccumulateGrad"] == 3 * 2
    assert outside["Optimizer.step#SGD.step"] == 3
    # ResNet-18 has 62 parameters, and momentum is one product for each.
    assert outside["aten::mul_"] == 3 * 62


def test_generate_has_one_prefill_and_then_decodes():
    generate = gpt2_generation()
    data = measured(lambda: [generate(), generate()])
    assert counted_runs(data) == {"/": 0, "GPT2LMHeadModel/prefill": 2, "GPT2LMHeadModel/decode": 6}
    for phase, tokens in (("prefill", 16), ("decode", 1)):
        rows = phase_of(data, f"GPT2LMHeadModel/{phase}")["rows"]
        (product,) = (row for row in rows if row["name"] == "transformer.h.5.mlp.c_fc/aten::addmm")
        assert product["shapes"] == f"float32[3072], float32[{tokens}, 768], float32[768, 3072]"
        assert product["weights"]["bytes"] == 4 * (3072 + 768 * 3072)


@pytest.mark.parametrize("metrics", [None, "tensors.nans"])
def test_outputs_gradients_and_random_numbers_are_bit_identical(metrics):
    def results():
        model, images = resnet()
        output = nn.functional.dropout(model(images))
        output.square().sum().backward()
        return [output, *(it.grad for it in model.parameters()), gpt2_inference()().logits, torch.get_rng_state()]

    gpt2()
    expected = results()
    with opmeter.torch.attach(metrics=metrics):
        found = results()
    assert all(torch.equal(one, other) for one, other in zip(found, expected, strict=True))


def test_profile_gives_roofs_and_findings():
    model, images = resnet()
    with torch.no_grad():
        report = opmeter.torch.profile(model.eval(), images, runs=3, metrics="roof")
    data = checked(report)
    assert [data["runs"][which] for which in ("counted", "unsampled", "failed", "unseen")] == [3, 3, 0, 0]
    assert data["configuration"]["threads"] == torch.get_num_threads()
    first = max((row for row in data["rows"] if row.get("layer") == ["conv1"]), key=product_flops_of_row)
    assert first["values"]["roof"]["value"] > 0
    assert first["outputs"]["shapes"] == "float32[2, 64, 32, 32]"
    assert report.findings
    # A narrow terminal still shows both the layer and the operator.
    assert re.search(r"^maxpool/\S*with_indices ", report.table(width=100, all_rows=True), re.M)


def product_flops_of_row(row):
    return product_flops({"rows": [row]})
