"""What PyTorch's tests share. Expected values come from PyTorch's own profiler and flop counter."""

import functools
from collections import Counter

import torch
import torchvision
from support import checked, need
from torch import nn

import opmeter.torch

# Time, and work with no roofs, which would have this machine's peaks measured.
WORK = ["duration", "work.flops", "work.bytes"]


def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(), torch.randn(2, 3, 64, 64)


@functools.cache
def gpt2(attention="sdpa"):
    import transformers

    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            "distilbert/distilgpt2", attn_implementation=attention
        )
    except OSError:
        return need(None, "distilgpt2")
    return model.eval(), torch.arange(100, 116).unsqueeze(0)


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), torch.randn(3, 8)


def measured(work, **config):
    """The data of a report of whatever `work` does."""
    with opmeter.torch.attach(**{"metrics": WORK} | config) as profiler:
        work()
    return checked(profiler.report())


def own_events(work):
    """What torch.profiler records of the same."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profiler:
        work()
    # Its raw events, since `events()` merges an operator with a child of the same name.
    return list(profiler.profiler.kineto_results.events())


def calls_by_op(part):
    calls = Counter()
    for row in part["rows"]:
        calls[row["op"]] += row["calls"]
    return calls


def calls_by_name(part):
    calls = Counter()
    for row in part["rows"]:
        calls[row["name"]] += row["calls"]
    return calls


def phase_of(data, label):
    (phase,) = (it for it in data["phases"] if f"{it['model']}/{it['phase']}" == label)
    return phase


def product_flops(part):
    products = [row for row in part["rows"] if "product" in row.get("work", {}).get("kind", "")]
    return sum(row["values"]["work.flops"]["sum"] for row in products)


def notes_with(data, words):
    return [note for note in data.get("notes", []) if words in note]
