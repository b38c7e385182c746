"""What `opmeter record` adds to a program, as whole commands that take turns."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx.parser
from timing import interleave, show

ROUNDS = 7
SESSIONS = """
import numpy, onnxruntime
for _ in range({count}):
    onnxruntime.InferenceSession({model!r}).run(None, {{"image": numpy.zeros((1, 3, 64, 64), "f")}})
"""
TINY = """<ir_version: 8, opset_import: ["": 17]>
    g (float[1, 3, 64, 64] image) => (float[1, 3, 64, 64] y) { x = Neg(image) y = Abs(x) }"""


def seconds(code: str, rounds: int = ROUNDS) -> list[tuple[float, float]]:
    """For each round: alone, and recorded. The latter holds opmeter's own start and its report too."""
    alone = [sys.executable, "-c", code]
    recorded = [str(Path(sys.executable).with_name("opmeter")), "record", "--", *alone]
    sides = [partial(subprocess.run, command, check=True, capture_output=True) for command in (alone, recorded)]
    return [(first / 1e9, second / 1e9) for first, second in interleave(rounds, sides, dropped=1)]


def main(example: str) -> None:
    starts = {"an empty program": "pass", "one session and one run": SESSIONS.format(count=1, model=example)}
    for title, code in starts.items():
        added = statistics.median(recorded - alone for alone, recorded in seconds(code))
        print(f"{'Added to ' + title:62} {added:6.3f} s {'':30} target 0.3  {'met' if added <= 0.3 else 'MISSED'}")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(TINY), tiny := f"{folder}/tiny.onnx")
        for title, model in {"the example model": example, "a model of two nodes": tiny}.items():
            times = seconds(SESSIONS.format(count=1000, model=model), rounds=3)
            ratio = statistics.median(recorded / alone for alone, recorded in times)
            alone = statistics.median(alone for alone, _ in times)
            show(f"1,000 short sessions of {title} / alone", ratio, f"{alone:.1f} s alone", 2)


if __name__ == "__main__":
    main(sys.argv[1])
