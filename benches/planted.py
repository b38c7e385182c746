"""Programs with one known cause of lost time each, and the finding that must come first for it.

With a folder as its argument, it saves their reports there. Those in `tests/fixtures/findings` were made so.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx.numpy_helper
import onnx.parser
import onnxruntime

import opmeter
import opmeter.ort

HEADER = '<ir_version: 8, opset_import: ["": 17]>'


def floats(*shape: int) -> Any:
    return np.random.default_rng(0).random(shape, np.float32)


def model_of(nodes: str, x: Any, weights: dict[str, Any]) -> bytes:
    """Of nodes that lead from `x` to `y`."""
    model = onnx.parser.parse_model(f"{HEADER} planted (float{list(x.shape)} x) => (float[] y) {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    return bytes(model.SerializeToString())


def in_ort(nodes: str, x: Any, threads: int = 1, has_arena: bool = True, **weights: Any) -> opmeter.Report:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = threads, has_arena
    return opmeter.ort.profile(model_of(nodes, x, weights), {"x": x}, options=options)


def chain(operators: list[str]) -> str:
    names = ["x", *(f"v{place}" for place in range(1, len(operators))), "y"]
    return "\n".join(f"{names[place + 1]} = {operator}({names[place]})" for place, operator in enumerate(operators))


def square_product(threads: int = 1) -> opmeter.Report:
    return in_ort("y = MatMul(x, w)", floats(1536, 1536), threads, w=floats(1536, 1536))


def vector_by_weights() -> opmeter.Report:
    return in_ort("y = MatMul(x, w)", floats(1, 8192), w=floats(8192, 8192))


def huge_add() -> opmeter.Report:
    return in_ort("y = Add(x, w)", floats(32 << 20), w=floats(32 << 20))


def tiny_operators() -> opmeter.Report:
    return in_ort(chain(["Sin", "Cos"] * 500), floats(4))


def transposes() -> opmeter.Report:
    # A sum between them keeps ONNX Runtime from cancelling one against the next.
    turn = "Transpose <perm = [2, 0, 1]>"
    nodes = f"a = {turn}(x) \n b = Add(a, x) \n c = {turn}(b) \n d = Add(c, x) \n y = {turn}(d)"
    return in_ort(nodes, floats(128, 128, 128))


def unscheduled_product() -> opmeter.Report:
    import tvm
    from tvm import relax

    import opmeter.tvm

    x, w = (relax.Var(name, relax.TensorType((256, 256), "float32")) for name in "xw")
    builder = relax.BlockBuilder()
    with builder.function("main", [x, w]):
        builder.emit_func_output(builder.emit(relax.op.matmul(x, w)))
    vm = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
    return opmeter.tvm.profile(vm, "main", floats(256, 256), floats(256, 256))


def fresh_memory() -> opmeter.Report:
    return in_ort(chain(["Neg", "Abs", "Neg"]), floats(16 << 20), has_arena=False)


def one_of_two_threads() -> opmeter.Report:
    return in_ort("a = CumSum(x, axis) \n y = CumSum(a, axis)", floats(1 << 20), threads=2, axis=np.array(0))


@contextmanager
def sharing_a_cpu() -> Iterator[None]:
    """Puts this thread on one CPU, with a process that never sleeps."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()
            os.sched_setaffinity(0, cpus)


def beside_a_busy_process() -> opmeter.Report:
    with sharing_a_cpu():
        return square_product()


def product_in_a_session() -> opmeter.Report:
    x, options = floats(1024, 1024), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_of("y = MatMul(x, w)", x, {"w": x}), options)
    return opmeter.profile_function(session.run, None, {"x": x}, flops=2 * 1024**3, bytes=3 * x.nbytes)


def dot_in_numpy() -> opmeter.Report:
    x, y = floats(32 << 20), floats(32 << 20)
    return opmeter.profile_function(np.dot, x, y, flops=2 * x.size, bytes=2 * x.nbytes)


def product_in_python() -> opmeter.Report:
    x = floats(64, 64).tolist()

    def multiply() -> list[list[float]]:
        return [[sum(a * b for a, b in zip(row, column, strict=True)) for column in x] for row in x]

    return opmeter.profile_function(multiply, flops=2 * 64**3, bytes=3 * 4 * 64**2)


CASES: list[tuple[Callable[[], opmeter.Report], str]] = [
    (square_product, "compute-bound"),
    (vector_by_weights, "memory-bound"),
    (huge_add, "memory-bound"),
    (tiny_operators, "small-calls"),
    (transposes, "data-movement"),
    (fresh_memory, "allocation"),
    (one_of_two_threads, "idle-threads"),
    (beside_a_busy_process, "disturbed"),
    (product_in_python, "below-roof"),
    (dot_in_numpy, "memory-bound"),
    (product_in_a_session, "compute-bound"),
    # Last, since TVM pins the calling thread.
    (unscheduled_product, "below-roof"),
]


def main(folder: Path) -> None:
    for case, expected in CASES:
        report = case()
        first = report.findings[0] if report.findings else {"kind": "none", "share": 0}
        verdict = "met" if first["kind"] == expected else f"MISSED: it should be {expected}"
        print(f"{case.__name__.replace('_', ' '):24} {first['kind']:14} up to {first['share']:4.0%}  {verdict}")
        (folder / f"{case.__name__}.json.gz").write_bytes(gzip.compress(report.json().encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
