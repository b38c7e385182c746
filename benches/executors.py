"""Benchmarks under TVM and ONNX Runtime, and the regression gate's error rates. `scripts/bench` runs them."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import opmeter

MODEL = Path(__file__).parents[1] / "examples/model.onnx"
# An instrument that does nothing, and the floor that the others are taken against.
HELPERS = """
#include <time.h>
int __tvm_ffi_nothing(void *self, void *arguments, int count, void *result) { return 0; }
int __tvm_ffi_clocks(void *self, long *arguments, int count, void *result) {
  struct timespec now;
  for (long at = 0; at < 2 * arguments[1]; at++) clock_gettime(CLOCK_MONOTONIC, &now);
  return 0;
}
"""


def interleave(rounds: int, sides: Sequence[Callable[[], object]]) -> list[list[int]]:
    """For each round, each side's nanoseconds. The sides take turns at going first."""
    results = []
    for first in range(rounds + 5):
        times = [0] * len(sides)
        for at in ((first + step) % len(sides) for step in range(len(sides))):
            began = time.perf_counter_ns()
            sides[at]()
            times[at] = time.perf_counter_ns() - began
        results.append(times)
    return results[5:]


def show(title: str, ratio: float, detail: str, target: float | None) -> None:
    verdict = "" if target is None else f"target {target}  {'met' if ratio <= target else 'MISSED'}"
    print(f"{title:62} {ratio:6.3f}x  {detail:30} {verdict}")


def bench_tvm(folder: Path) -> None:
    import tvm
    import tvm_ffi
    from tvm import relax

    import opmeter.tvm

    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "h.so"], input=HELPERS, text=True, check=True
    )
    helpers = tvm_ffi.load_module(str(folder / "h.so"))
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((1, 4), "float32"))
    with builder.function("main", [x]):
        value = x
        for _ in range(500):
            value = builder.emit(relax.op.add(value, x))
        builder.emit_func_output(value)
    executable = relax.build(builder.get(), "llvm")
    empty, ours = (relax.VirtualMachine(executable, tvm.cpu()) for _ in range(2))
    empty.set_instrument(helpers["nothing"])
    tensor, clocks = tvm.runtime.tensor(np.ones((1, 4), np.float32)), helpers["clocks"]
    with opmeter.tvm.attach(ours, metrics="duration") as profiler:
        run_empty, run_ours = empty["main"], ours["main"]
        run_ours(tensor)
        calls = sum(row["calls"] for row in profiler.report().rows)
        rounds = interleave(1000, [lambda: run_ours(tensor), lambda: run_empty(tensor), lambda: clocks(calls)])
    added, floor = statistics.median(a - b for a, b, _ in rounds), statistics.median(c for *_, c in rounds)
    ratio = statistics.median((a - b) / c for a, b, c in rounds)
    show(
        "A TVM call, over an empty instrument / two clock_gettime",
        ratio,
        f"{added / calls:.1f} / {floor / calls:.1f} ns",
        3,
    )


def bench_ort(model: str) -> None:
    import onnxruntime

    import opmeter.ort

    feed = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 32), np.int64))
    profilers = []

    def side(with_ours: bool) -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, "/dev/null/ort"
        if with_ours:
            profilers.append(opmeter.ort.attach(options, metrics="duration"))
        session = onnxruntime.InferenceSession(model, options)
        return lambda: session.run(None, feed)

    # Where a session's weights land in memory moves its time by a percent or two, so there are several of each.
    rounds = interleave(100, [side(with_ours) for with_ours in (True, False, False, True) * 2])
    ratio = statistics.median(sum(times[0::4] + times[3::4]) / sum(times[1::4] + times[2::4]) for times in rounds)
    show("MiniLM in ONNX Runtime with duration / its own profiler alone", ratio, "", 1.02)


def bench_gate(folder: Path, command: str) -> None:
    def profile() -> opmeter.Report:
        arguments = ["run", str(MODEL), "-e", "duration", "--runs", "30", "-o", str(folder / "r.json")]
        subprocess.run([command, *arguments], check=True, capture_output=True)
        return opmeter.Report.load(folder / "r.json")

    def slower(report: opmeter.Report) -> opmeter.Report:
        data = json.loads(report.json())
        value = next(row for row in data["rows"] if row["name"] == "attn.softmax")["values"]["duration"]
        value.update(self=int(1.5 * value["self"]), run_stddev=1.5 * value["run_stddev"])
        return opmeter.Report.from_json(json.dumps(data))

    pairs = [(profile(), profile()) for _ in range(100)]
    alarms = sum(bool(old.diff(new, threshold=10).regressions) for old, new in pairs)
    found = sum(
        any(it["name"] == "attn.softmax" for it in old.diff(slower(new), threshold=10).regressions)
        for old, new in pairs
    )
    print(f"The gate at 10%, in 100 pairs: {alarms} false alarms; a row made 50% slower found {found} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        match sys.argv[1:]:
            case ["tvm"]:
                bench_tvm(Path(temporary))
            case ["ort", model]:
                bench_ort(model)
            case ["gate", command]:
                bench_gate(Path(temporary), command)
            case _:
                sys.exit("run this through scripts/bench")
