"""Benchmarks under ONNX Runtime. `scripts/bench` runs them."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime
from timing import DROPPED_ROUNDS, SAMPLE, Side, interleave, pairs, ratio_of_halves, show

import opmeter.ort

FEED = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 16), np.int64))
ROUNDS = 100
PAIRS = 8
# A profiled run slows the next few down, and with turns of one run the other side would pay for that.
RUNS_IN_A_TURN = 20


def one_thread() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def side(model: str, options: Any) -> Side:
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, FEED)


def profiled_side(model: str, sample: int, profilers: list[opmeter.ort.Profiler]) -> Side:
    options = one_thread()
    profilers.append(opmeter.ort.attach(options, metrics="duration", sample=sample))
    return side(model, options)


def in_a_loop(run: Side, times: list[int]) -> Side:
    """A side that makes `RUNS_IN_A_TURN` runs, and adds the time of each to `times`."""

    def loop() -> None:
        for _ in range(RUNS_IN_A_TURN):
            began = time.perf_counter_ns()
            run()
            times.append(time.perf_counter_ns() - began)

    return loop


def unprofiled_median(report: opmeter.Report) -> float:
    return float(report.totals["duration"]["unprofiled"]["median"])


def bench_every_run(model: str, title: str, target: float | None) -> None:
    profilers: list[opmeter.ort.Profiler] = []
    sides = pairs(PAIRS, lambda: profiled_side(model, 1, profilers), lambda: side(model, one_thread()))
    show(f"{title}, every run, duration / no profiler", ratio_of_halves(interleave(ROUNDS, sides)), "", None)

    with tempfile.TemporaryDirectory() as folder:
        peers: list[Any] = []

        def own_profiler() -> Side:
            options = one_thread()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/{len(peers)}"
            peers.append(peer := onnxruntime.InferenceSession(model, options))
            return lambda: peer.run(None, FEED)

        rounds = interleave(ROUNDS, pairs(PAIRS, lambda: profiled_side(model, 1, profilers), own_profiler))
        began = time.perf_counter_ns()
        for peer in peers:
            peer.end_profiling()
        writing = (time.perf_counter_ns() - began) // (ROUNDS + DROPPED_ROUNDS)
    show("The same / its own profiler, whose file is left for later", ratio_of_halves(rounds), "", target)
    with_file = [[*times, 0, writing] for times in rounds]
    show("The same / its own profiler, with its file written", ratio_of_halves(with_file), "", target)
    assert all(profiler.report().runs["counted"] == ROUNDS + DROPPED_ROUNDS for profiler in profilers)


def bench_sampling(model: str) -> None:
    profilers: list[opmeter.ort.Profiler] = []
    bare_times: list[int] = []

    sides = pairs(
        PAIRS,
        lambda: in_a_loop(profiled_side(model, SAMPLE, profilers), []),
        lambda: in_a_loop(side(model, one_thread()), bare_times),
    )
    block = SAMPLE // RUNS_IN_A_TURN
    ratio = ratio_of_halves(interleave(12 * block, sides), block)
    show(f"Quantised MiniLM, sample = {SAMPLE} / no profiler", ratio, "", 1.02)
    reported = statistics.median(unprofiled_median(profiler.report()) for profiler in profilers)
    show_agreement("Its unprofiled latency, as reported / with no profiler", reported / statistics.median(bare_times))


def bench_defaults(model: str) -> None:
    """One session of each kind, since every session's pool has a thread on each CPU, and these spin."""
    options = onnxruntime.SessionOptions()
    profiler = opmeter.ort.attach(options)
    sides = [in_a_loop(side(model, own), []) for own in (options, onnxruntime.SessionOptions())]
    ratio, metrics = ratio_of_halves(interleave(20, sides)), [it["name"] for it in profiler.report().metrics]
    show("Quantised MiniLM, default metrics and threads / no profiler", ratio, ", ".join(metrics), None)


def bench_driven(model: str) -> None:
    ratios = []
    for _ in range(30):
        report = opmeter.ort.profile(model, FEED, options=one_thread(), metrics="duration", runs=30)
        bare = statistics.median(times[0] for times in interleave(30, [side(model, one_thread())]))
        ratios.append(unprofiled_median(report) / bare)
    show_agreement("The same from opmeter.ort.profile", statistics.median(ratios))


def show_agreement(title: str, ratio: float) -> None:
    show(title, ratio, f"within 5%: {'met' if abs(ratio - 1) <= 0.05 else 'MISSED'}", None)


def bench_memory() -> None:
    nodes = "\n".join(f"v{at + 1} = {('Sin', 'Cos')[at % 2]}(v{at})" for at in range(100))
    text = f'<ir_version: 8, opset_import: ["": 17]> chain (float[4] v0) => (float[4] v100) {{ {nodes} }}'
    profiler = opmeter.ort.attach(onnxruntime.SessionOptions())
    session, peaks = profiler.session(onnx.parser.parse_model(text).SerializeToString()), []
    for runs in (200, 20_000 - 200):
        for _ in range(runs):
            session.run(None, {"v0": np.ones(4, np.float32)})
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    assert [row["calls"] for row in profiler.report().rows] == [20_000] * 100
    detail = f"{peaks[1]:.1f} / {peaks[0]:.1f} MiB"
    show("Peak memory after 20,000 runs of 100 nodes / after 200", peaks[1] / peaks[0], detail, 1.1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["memory"]:
            bench_memory()
        case [model, quantised]:
            # In a process of its own, and first, since a child starts from its parent's peak.
            subprocess.run([sys.executable, __file__, "memory"], check=True)
            bench_every_run(quantised, "Quantised MiniLM", 1.05)
            bench_sampling(quantised)
            bench_driven(quantised)
            bench_defaults(quantised)
            bench_every_run(model, "MiniLM", None)
        case _:
            sys.exit("run this through scripts/bench")
