"""How the peaks and roofs stand to real kernels, and the gain that the manual's example wins."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic
from planted import chain, floats, in_ort, model_of
from timing import Side, interleave, pairs, ratio_of_halves, show

import opmeter
import opmeter.ort

RESNET50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
THREADS = sorted({1, len(os.sched_getaffinity(0))})


def bench_probe() -> None:
    """A report of nothing measures the peaks the first time, and then has them."""
    times = []
    for _ in range(2):
        began = time.perf_counter()
        opmeter.profile_function(int, flops=1, warmup=0, repeat=1, metrics="duration")
        times.append(time.perf_counter() - began)
    print(f"Measuring the peaks takes {times[0] - times[1]:.2f} s; target 1")


def bench_float_peak() -> None:
    for threads in THREADS:
        reports = [
            in_ort("y = MatMul(x, w)", floats(size, size), threads, w=floats(size, size)) for size in (768, 2048)
        ]
        values = [report.rows[0]["values"] for report in reports]
        best = max(it["work.flops"]["min"] / it["duration"]["min"] for it in values)
        peak = json.loads(reports[-1].json())["peaks"][0]["gflops"]
        show(f"The best call of a large MatMul / the peak, threads={threads}", best / peak, f"{peak:.0f} GFLOP/s", 1)


def bench_highest_roof(command: str, minilm: str, quantised: str) -> None:
    tokens = ["--dim", "sequence_length=128"]
    models = {"MiniLM": [minilm, *tokens], "quantised MiniLM": [quantised, *tokens], "ResNet-50": [str(RESNET50)]}
    for executor in ("ort", "tract"):
        for name, arguments in models.items():
            flags = ["--executor", executor, "--threads", ",".join(map(str, THREADS)), "--format", "json"]
            data = json.loads(
                subprocess.run([command, "run", *arguments, *flags], capture_output=True, check=True).stdout
            )
            rows = [row for phase in data["phases"] for row in phase["rows"]]
            highest = max(rows, key=lambda row: row["values"]["roof"].get("value", 0))
            share = highest["values"]["roof"]["value"] / 100
            show(f"The highest row of {name} under {executor} / its roof", share, highest["op"], 1.1)


def bench_cost_of_counting() -> None:
    """On calls that do next to nothing, where any cost would show most."""
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    import opmeter.tvm

    x = floats(4)
    model = model_of(chain(["Sin", "Cos"] * 100), x, {})
    executable = tvm.compile(from_onnx(onnx.load_from_string(model)), "llvm")

    def in_a_session(metrics: str) -> Side:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return partial(opmeter.ort.attach(options, metrics=metrics).session(model).run, None, {"x": x})

    def in_a_vm(metrics: str) -> Side:
        vm = relax.VirtualMachine(executable, tvm.cpu())
        opmeter.tvm.attach(vm, metrics=metrics)
        return partial(vm["main"], tvm.runtime.tensor(x))

    for name, make in [("ONNX Runtime", in_a_session), ("TVM", in_a_vm)]:
        sides = pairs(4, partial(make, "roof,work.live-bytes"), partial(make, "duration"))
        show(f"200 tiny operators under {name}, with work / without", ratio_of_halves(interleave(200, sides)), "", 1.02)


def bench_gain(minilm: str, folder: Path) -> None:
    """The change that `docs/tuning.md` makes."""
    quantised = str(folder / "int8.onnx")
    quantize_dynamic(minilm, quantised)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed: dict[str, Any] = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 128), np.int64))
    sessions = [onnxruntime.InferenceSession(path, options) for path in [quantised, minilm] * 2]
    rounds = interleave(40, [partial(session.run, None, feed) for session in sessions])
    show("MiniLM after quantize_dynamic / before, with no profiler", ratio_of_halves(rounds), "", None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        # So that the peaks are measured now.
        os.environ["OPMETER_CACHE"] = cache
        bench_probe()
        bench_float_peak()
        bench_highest_roof(*sys.argv[1:])
        bench_gain(sys.argv[2], Path(cache))
        # Last, since TVM pins the calling thread.
        bench_cost_of_counting()
