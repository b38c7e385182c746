"""Benchmarks under TVM. `scripts/bench` runs them."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import SAMPLE, interleave, ratio_of_halves, show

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


def tvm_side(executable: Any, inputs: list[Any], sample: int | None) -> Callable[[], Any]:
    """A VM of its own, with no profiler unless `sample` is given."""
    import tvm

    import opmeter.tvm

    vm = tvm.relax.VirtualMachine(executable, tvm.cpu())
    if sample:
        opmeter.tvm.attach(vm, metrics="duration", sample=sample)
    main = vm["main"]
    return lambda: main(*inputs)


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
        2,
    )
    rounds = interleave(30 * SAMPLE, [tvm_side(executable, [tensor], sample) for sample in (SAMPLE, None) * 2])
    show(f"{calls} tiny TVM calls with sample = {SAMPLE} / no profiler", ratio_of_halves(rounds, SAMPLE), "", None)


def bench_tvm_model(path: str) -> None:
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    names = ["input_ids", "attention_mask", "token_type_ids"]
    module = from_onnx(onnx.load(path), shape_dict={name: [1, 16] for name in names})
    executable = tvm.compile(relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(module)), "llvm")
    inputs = [tvm.runtime.tensor(np.ones((1, 16), np.int64)) for _ in names]
    rounds = interleave(30, [tvm_side(executable, inputs, sample) for sample in (1, None)])
    show("MiniLM in TVM with duration / no profiler", ratio_of_halves(rounds), "", None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        match sys.argv[1:]:
            case ["tvm", model]:
                bench_tvm(Path(temporary))
                bench_tvm_model(model)
            case _:
                sys.exit("run this through scripts/bench")
