"""Tokens per second under `opmeter record` against none, as llama-bench itself reports them."""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

OPMETER = str(Path(sys.executable).with_name("opmeter"))
# 102 million parameters.
SIZES = ["--blocks", "12", "--width", "768", "--hidden", "2048", "--vocabulary", "16000"]
ROUNDS = 9
# Long enough for the saves of a recording to be in it.
SECONDS = 3
# Its repetitions stay this short, so that a fast build does not measure a long context.
TOKENS = 40


@dataclass
class Case:
    threads: int
    flags: list[str]
    target: float | None


CASES = [
    Case(1, [], 0.98),
    Case(2, [], 0.88),
    Case(2, ["--sample", "20"], 0.98),
    Case(2, ["-e", "task-clock,page-faults"], None),
]


def tokens_per_second(command: list[str]) -> float:
    (test,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return float(1e9 * TOKENS / test["avg_ns"])


def measure(case: Case, llama_bench: str, model: str) -> None:
    alone = [llama_bench, "-m", model, "-t", str(case.threads), "-p", "0", "-n", str(TOKENS), "-o", "json", "-r"]
    alone.append(str(max(1, round(SECONDS * tokens_per_second([*alone, "1"]) / TOKENS))))
    recorded = [OPMETER, "record", *case.flags, "--", *alone]
    ratios, rates = [], []
    for number in range(ROUNDS):
        # The sides take turns at going first.
        order = -1 if number % 2 else 1
        without, under = [tokens_per_second(command) for command in [alone, recorded][::order]][::order]
        ratios.append(under / without)
        rates.append(without)
    ratio, title = statistics.median(ratios), f"Tokens a second, -t {case.threads} {' '.join(case.flags)} / alone"
    detail = f"{min(ratios):.3f} to {max(ratios):.3f}; {statistics.median(rates):.0f} a second alone"
    verdict = "" if case.target is None else f"target {case.target}  {'met' if ratio >= case.target else 'MISSED'}"
    print(f"{title:60} {ratio:6.3f}x  {detail:40} {verdict}", flush=True)


def main(llama_bench: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model.gguf"
        subprocess.run([sys.executable, "examples/make_gguf.py", model, *SIZES], check=True)
        for case in CASES:
            measure(case, llama_bench, model)


if __name__ == "__main__":
    main(sys.argv[1])
