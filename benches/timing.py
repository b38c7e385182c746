"""Timing several sides in turn, and printing their ratio."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Side = Callable[[], Any]
# One run in this many is measured in the benchmarks of sampling.
SAMPLE = 100
# The first rounds warm every side up.
DROPPED_ROUNDS = 5


def interleave(rounds: int, sides: Sequence[Side], dropped: int = DROPPED_ROUNDS) -> list[list[int]]:
    """For each round, each side's nanoseconds. The sides take turns at going first."""
    results = []
    for first in range(dropped + rounds):
        times = [0] * len(sides)
        for at in ((first + step) % len(sides) for step in range(len(sides))):
            began = time.perf_counter_ns()
            sides[at]()
            times[at] = time.perf_counter_ns() - began
        results.append(times)
    return results[dropped:]


def show(title: str, ratio: float, detail: str, target: float | None) -> None:
    verdict = "" if target is None else f"target {target}  {'met' if ratio <= target else 'MISSED'}"
    print(f"{title:62} {ratio:6.3f}x  {detail:30} {verdict}")


def pairs(count: int, make_first: Side, make_second: Side) -> list[Side]:
    """Sides of two kinds in turn. The kinds take turns at being made first, since that one tends to be slower."""
    sides: list[Any] = []
    for pair in range(count):
        if pair % 2:
            second = make_second()
            sides += [make_first(), second]
        else:
            sides += [make_first(), make_second()]
    return sides


def ratio_of_halves(rounds: list[list[int]], block: int = 1) -> float:
    """The even sides' time over the odd sides'. It is the median over blocks of so many rounds.

    Where a model's weights land in memory moves its time by a percent or two, so each kind has several sides.
    With sampling, a block must hold `SAMPLE` runs of each side, or the median would leave the measured ones out.
    """
    ratios = []
    for first in range(0, len(rounds) - block + 1, block):
        own = rounds[first : first + block]
        ratios.append(sum(sum(times[0::2]) for times in own) / sum(sum(times[1::2]) for times in own))
    return statistics.median(ratios)
