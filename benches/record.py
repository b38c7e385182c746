"""What `opmeter record` adds to a program, as whole commands that take turns."""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx.parser
from timing import interleave, show

OPMETER = str(Path(sys.executable).with_name("opmeter"))
ROUNDS = 15
SESSIONS = """
import numpy, onnxruntime
for _ in range({count}):
    onnxruntime.InferenceSession({model!r}).run(None, {{"image": numpy.zeros((1, 3, 64, 64), "f")}})
"""
KILLED = """
import numpy, onnxruntime, os, time
session = onnxruntime.InferenceSession({model!r})
for _ in range({runs}):
    session.run(None, {{"image": numpy.zeros((1, 3, 64, 64), "f")}})
    print(time.monotonic(), flush=True)
    time.sleep(0.01)
os.kill(os.getpid(), 9)
"""
VMS = """
import numpy, tvm
from tvm import relax
x, builder = relax.Var("x", relax.TensorType((64,), "float32")), relax.BlockBuilder()
with builder.function("main", [x]):
    builder.emit_func_output(builder.emit(relax.op.exp(x)))
built, values = tvm.compile(builder.get(), "llvm"), tvm.runtime.tensor(numpy.zeros(64, "f"))
for _ in range(1000):
    relax.VirtualMachine(built, tvm.cpu())["main"](values)
"""
TINY = """<ir_version: 8, opset_import: ["": 17]>
    g (float[1, 3, 64, 64] image) => (float[1, 3, 64, 64] y) { x = Neg(image) y = Abs(x) }"""


def seconds(code: str, rounds: int = ROUNDS) -> list[tuple[float, float]]:
    """For each round: alone, and recorded. The latter holds opmeter's own start and its report too."""
    alone = [sys.executable, "-c", code]
    recorded = [OPMETER, "record", "--", *alone]
    sides = [partial(subprocess.run, command, check=True, capture_output=True) for command in (alone, recorded)]
    return [(first / 1e9, second / 1e9) for first, second in interleave(rounds, sides, dropped=1)]


def seconds_lost_to_sigkill(example: str, folder: str) -> float:
    """The worst of some programs that make one run every 10 ms until they kill themselves."""
    worst = 0.0
    for runs in range(200, 300, 20):
        code = KILLED.format(model=example, runs=runs)
        command = [OPMETER, "record", "-o", f"{folder}/r.json", "--", sys.executable, "-c", code]
        ends = [float(line) for line in subprocess.run(command, capture_output=True).stdout.split()]
        kept = json.loads(Path(folder, "r.json").read_text())["runs"]["counted"]
        worst = max(worst, ends[-1] - ends[kept - 1])
    return worst


def show_seconds(title: str, seconds: float, target: float) -> None:
    print(f"{title:62} {seconds:6.3f} s {'':30} target {target}  {'met' if seconds <= target else 'MISSED'}")


def main(example: str) -> None:
    starts = {"an empty program": "pass", "one session and one run": SESSIONS.format(count=1, model=example)}
    for title, code in starts.items():
        added = statistics.median(recorded - alone for alone, recorded in seconds(code))
        show_seconds(f"Added to {title}", added, 0.3)
    with tempfile.TemporaryDirectory() as folder:
        show_seconds("Lost to SIGKILL", seconds_lost_to_sigkill(example, folder), 2)
        onnx.save(onnx.parser.parse_model(TINY), tiny := f"{folder}/tiny.onnx")
        programs = {
            "sessions of the example model": SESSIONS.format(count=1000, model=example),
            "sessions of a model of two nodes": SESSIONS.format(count=1000, model=tiny),
            "VMs of one kernel": VMS,
        }
        for title, code in programs.items():
            times = seconds(code, rounds=3)
            ratio = statistics.median(recorded / alone for alone, recorded in times)
            alone = statistics.median(alone for alone, _ in times)
            show(f"1,000 short {title} / alone", ratio, f"{alone:.1f} s alone", 2)


if __name__ == "__main__":
    main(sys.argv[1])
