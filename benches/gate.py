"""How often the gate finds a model that is really slower, and how often it fails one that is not."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnx

MODEL = Path(__file__).parents[1] / "examples/model.onnx"
GATE = ["--fail-above", "10", "--format", "json"]
PLANTED = "planted"
# The columns of the planted product: a twentieth of the model's time, and then 30% more.
OLD_COLUMNS, NEW_COLUMNS = 208, 272
# From this batch on, twice as many images take about twice as long.
BATCH = 4
# It keeps a CPU busy, and goes through more memory than the caches hold.
BUSY = "import numpy\nvalues = numpy.zeros(1 << 23)\nwhile True: values += 1"


def with_product(columns: int, path: Path) -> Path:
    """The example model with one more output, which is a product with so many columns."""
    model = onnx.load(MODEL)
    weights = np.random.default_rng(0).standard_normal((64, columns), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["mlp.residual", "weights"], [PLANTED], PLANTED))
    model.graph.output.append(onnx.helper.make_tensor_value_info(PLANTED, onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)
    return path


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BUSY]) as process:
        try:
            yield
        finally:
            process.kill()


def result(*command: object) -> Any:
    done = subprocess.run([*map(str, command), *GATE], capture_output=True, text=True, check=False)
    answer = json.loads(done.stdout)
    assert done.returncode == (answer["verdict"] == "regression"), done.stderr
    return answer


def counted(answers: list[Any]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in Counter(it["verdict"] for it in answers).most_common())


def bench_compare(command: str, executor: str, tries: int, folder: Path) -> None:
    old, new = with_product(OLD_COLUMNS, folder / "old.onnx"), with_product(NEW_COLUMNS, folder / "new.onnx")
    for is_busy in (False, True):
        setting = "beside a busy process" if is_busy else "alone"
        same, slower, began = [], [], time.monotonic()
        with busy_process() if is_busy else nullcontext():
            for _ in range(tries):
                same.append(result(command, "compare", old, old, "--executor", executor))
                slower.append(result(command, "compare", old, new, "--executor", executor))
        seconds = (time.monotonic() - began) / (2 * tries)
        planted = [next(it for it in answer["changes"] if it["name"] == PLANTED) for answer in slower]
        shares = [
            row["old"] / sum(it["old"] for it in answer["changes"][1:])
            for row, answer in zip(planted, slower, strict=True)
        ]
        share, growth = statistics.median(shares), statistics.median(it["percent"] for it in planted)
        print(
            f"compare under {executor}, {setting}, {seconds:.1f} s each:\n"
            f"  a row of {share:.1%} of the time, {growth:+.0f}%: "
            f"found in {sum(it['is_regression'] for it in planted)} of {tries}; target 95 in 100\n"
            f"  the same model: {counted(same)}; target at most 2 regressions in 100",
            flush=True,
        )


def bench_diff(command: str, executor: str, tries: int, folder: Path) -> None:
    def profile(name: str, batch: int) -> Path:
        flags = ["--executor", executor, "-e", "duration", "--dim", f"batch={batch}", "-o", str(folder / name)]
        subprocess.run([command, "run", str(MODEL), *flags], check=True, capture_output=True)
        return folder / name

    same, slower = [], []
    for _ in range(tries):
        old = profile("old.json", BATCH)
        same.append(result(command, "diff", old, profile("same.json", BATCH)))
        slower.append(result(command, "diff", old, profile("new.json", 2 * BATCH)))
    factor = statistics.median(it["changes"][0]["new"] / it["changes"][0]["old"] for it in slower)
    print(
        f"diff under {executor}, of separate processes with 10 runs each:\n"
        f"  twice the batch, {factor:.2f} times as slow: {counted(slower)}; target 98 regressions in 100\n"
        f"  the same model: {counted(same)}",
        flush=True,
    )


if __name__ == "__main__":
    _, opmeter_command, how_often, *executors = sys.argv
    with tempfile.TemporaryDirectory() as temporary:
        for each in executors:
            bench_diff(opmeter_command, each, int(how_often), Path(temporary))
            bench_compare(opmeter_command, each, int(how_often), Path(temporary))
