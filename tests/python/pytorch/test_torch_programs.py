"""Whole programs: under `opmeter record`, with torch.compile, and the examples of the guide."""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
from support import INSTALLED, ROOT, blocks, checked, counted_runs, installed, module, row, run, tool
from torch_support import calls_by_name, calls_by_op, gpt2, notes_with, phase_of

TRAINING = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, labels in DataLoader(TensorDataset(torch.randn(18, 8), torch.randn(18, 4)), batch_size=3, num_workers=2):
    loss = nn.MSELoss()(model(inputs), labels)
    loss.backward()
    optimiser.step()
print(loss.item().hex())
"""

COMPILED = """
import json
from concurrent.futures import ThreadPoolExecutor
import torch
from torch import nn
from torch._dynamo.utils import counters
import opmeter.torch

class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        return self.second(x)

def graphs():
    torch._dynamo.reset()
    counters.clear()
    in_place = Broken()
    in_place.compile(backend="eager")
    for model in (torch.compile(Broken(), backend="eager"), in_place):
        model(inputs), model(inputs)
    torch.compile(lambda x: in_place.second(x), backend="eager", fullgraph=True)(inputs)
    return counters["stats"]["unique_graphs"]

def attached(work):
    with opmeter.torch.attach(metrics="duration") as profiler:
        result = work()
    return result, json.loads(profiler.report().json())

inputs = torch.ones(2, 4)
found = {"graphs": [graphs(), attached(graphs)[0], graphs()]}
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Sigmoid()).requires_grad_(False)
compiled = torch.compile(model, fullgraph=True)
shown, found["shown"] = attached(lambda: list(ThreadPoolExecutor(1).map(compiled, [inputs] * 4)))
found["again"] = attached(lambda: compiled(inputs))[1]
found["exported"] = attached(lambda: torch.export.export(model, (inputs,), strict=False))[1]
torch._dynamo.reset()
hidden = compiled(inputs)
found["hidden"] = attached(lambda: compiled(inputs))[1]
print(json.dumps(found | {"is_identical": torch.equal(shown[0], hidden)}))
"""


def test_record_profiles_an_unchanged_training_script_with_its_workers():
    Path("train.py").write_text(TRAINING)
    done = installed("record", "-o", "r.json", "--", sys.executable, "train.py")
    assert done.stdout == run(sys.executable, "train.py").stdout
    data = checked(Path("r.json"))
    assert counted_runs(data) == {"/": 0, "Sequential/forward": 6, "MSELoss/forward": 6, "Sequential/backward": 6}
    assert (data["configuration"]["processes"], data["configuration"]["model"]) == (3, "MSELoss | Sequential")
    assert calls_by_name(phase_of(data, "Sequential/backward"))["2/aten::mm"] == 12

    # The workers stack each batch's inputs and labels. Three processes with no runs are not three runs.
    outside = phase_of(data, "/")
    assert [calls_by_op(outside)[op] for op in ("aten::stack", "Optimizer.step#SGD.step")] == [12, 6]
    assert (outside["totals"]["duration"]["runs"], data["totals"]["duration"]["runs"]) == (1, 18)
    assert {it["values"]["duration"]["runs"] for it in outside["rows"]} == {1}
    assert "(no phase), summed over all calls outside runs:" in done.stderr


def test_a_programs_own_profiler_gets_its_calls_and_record_the_others():
    script = """
import opmeter.torch, torch
model, inputs = torch.nn.Tanh(), torch.ones(2)
model(inputs)
print(opmeter.torch.profile(model, inputs, runs=5, metrics="duration").runs["counted"])
model(inputs)
"""
    done = installed("record", "-e", "duration", "-o", "r.json", "--", sys.executable, "-c", script)
    assert done.stdout == "5\n"
    assert row(checked(Path("r.json")), "aten::tanh")["calls"] == 2


def test_a_report_for_each_session_leaves_pytorch_to_record():
    done = module("-c", "import torch; torch.nn.Tanh()(torch.ones(2))", status=1)
    assert "for PyTorch and llama.cpp, use `opmeter record" in done.stderr


def test_run_sends_a_saved_model_to_record():
    torch.save({}, "model.pt")
    assert "to profile PyTorch or a script, use `opmeter record" in installed("run", "model.pt", status=1).stderr


def test_compiled_kernels_are_rows_or_else_are_said_to_be_hidden(tmp_path):
    tool("g++")
    environment = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "TORCHINDUCTOR_COMPILE_THREADS": 1}
    Path("compiled.py").write_text(COMPILED)
    found = json.loads(run(sys.executable, "compiled.py", env=environment).stdout)

    def kernels(which):
        return [it["calls"] for it in found[which]["rows"] if "cpp_fused" in it["op"]]

    assert len(set(found["graphs"])) == 1
    assert found["is_identical"]
    assert (found["shown"]["runs"]["warmup"], counted_runs(found["shown"])) == (1, {"Sequential/forward": 3})
    assert (kernels("shown"), kernels("again"), kernels("hidden")) == ([3], [1], [])
    assert [bool(notes_with(found[it], "are hidden")) for it in ("shown", "again", "hidden")] == [False, False, True]
    assert found["exported"]["runs"]["counted"] == 0


def test_simulated_instructions_follow_the_size_of_an_operator():
    tool("valgrind")
    script = """
import torch
model = torch.nn.Sequential(torch.nn.Tanh())
for size in (200_000, 200_000, 800_000):
    model(torch.ones(size))
"""
    installed("record", "--simulate", "--warmup", 1, "-o", "r.json", "--", sys.executable, "-c", script)
    rows = [it for it in checked(Path("r.json"))["rows"] if it["name"] == "0/aten::tanh"]
    counts = {it["shapes"]: it["values"]["sim.instructions"]["self"] for it in rows}
    assert 3 < counts["float32[800000]"] / counts["float32[200000]"] < 4.1


def test_the_examples_of_the_guide_run():
    gpt2()
    page = ROOT / "docs/pytorch.md"
    shutil.copytree(ROOT / "examples", "examples")
    run("bash", "-ec", "".join(blocks(page, "sh")), env={"PATH": f"{INSTALLED.parent}:{os.environ['PATH']}"})
    Path("page.py").write_text("".join(blocks(page, "python")))
    assert "layer4" in run(sys.executable, "page.py").stdout
