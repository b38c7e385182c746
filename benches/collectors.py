"""What a collector in Python adds to each call, and how long `doctor --validate` takes. `scripts/bench` runs it."""

import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime
from timing import Side, interleave

import opmeter
import opmeter.ort

NODES = 500
ROUNDS = 200
TARGET_NS = 3000


class Reads(opmeter.Collector):
    metrics = (opmeter.Metric("a"), opmeter.Metric("b", "gauge"), opmeter.Metric("c", resolution=0.01))

    def read(self) -> dict[str, float]:
        return {"a": 1, "b": 2, "c": 0.5}


class Looks(opmeter.Collector):
    metrics = (opmeter.Metric("depth-of-layer", "value"),)

    def stop(self, call: opmeter.Call) -> int:
        return len(call.layer)


def side(*collectors: opmeter.Collector) -> Side:
    """Runs a chain of tiny nodes. ONNX Runtime has let go of the GIL when it calls the hooks."""
    steps = "\n".join(f"v{at + 1} = {('Sin', 'Cos')[at % 2]}(v{at})" for at in range(NODES))
    text = f'<ir_version: 8, opset_import: ["": 17]> chain (float[1] v0) => (float[1] v{NODES}) {{ {steps} }}'
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    profiler = opmeter.ort.attach(options, metrics="duration", collectors=collectors)
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)
    feed = {"v0": np.ones(1, np.float32)}

    def run() -> object:
        return session.run(None, feed), profiler

    return run


def nanoseconds_of(function: Callable[..., Any], *arguments: object) -> float:
    timer = timeit.Timer("function(*arguments)", globals={"function": function, "arguments": arguments})
    return min(timer.repeat(5, 100_000)) * 1e4


def main() -> None:
    def read() -> int:
        return 0

    call = opmeter.Call("", "", "", "", "", "", (), {}, 1, True)
    cases = {
        "opmeter.counter": (opmeter.counter("zero", read), 2 * nanoseconds_of(read)),
        "A class that reads three metrics": (Reads(), 2 * nanoseconds_of(Reads().read)),
        "A class that is given the call": (Looks(), nanoseconds_of(Looks().stop, call)),
    }
    rounds = interleave(ROUNDS, [side(), *(side(collector) for collector, _ in cases.values())])
    for place, (title, (_, own)) in enumerate(cases.items(), start=1):
        added = statistics.median(times[place] - times[0] for times in rounds) / NODES - own
        ratio = statistics.median(times[place] / times[0] for times in rounds)
        verdict = "met" if added <= TARGET_NS else "MISSED"
        figures = f"{added:5.0f} ns a call beyond its own {own:3.0f} ns; {ratio:.2f}x a run"
        print(f"{title:34} {figures}  target {TARGET_NS} ns  {verdict}")

    for flags in ([], ["--simulate"]):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "opmeter", "doctor", "--validate", *flags], capture_output=True)
        print(f"{' '.join(['doctor --validate', *flags]):34} {time.perf_counter() - began:5.1f} s  target 15 s")


if __name__ == "__main__":
    main()
