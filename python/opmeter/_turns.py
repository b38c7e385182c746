"""Running two models in turns until their comparison is clear."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from opmeter._bridge import request
from opmeter._profiler import Base

# Makes a few runs of one model, and returns the JSON of their report.
Turn = Callable[[], str]

_numbers = itertools.count(1)


def ask(kind: str, **fields: object) -> Any:
    return request("compare", **{kind: fields})


def take_turn(profiler: Base, run: Callable[[], object]) -> str:
    """Makes the profiler's warm-up, if it has had none, and the runs of one turn."""
    profiler._drive(run)
    return str(profiler._control("mergeable_report"))


def take_turns(
    comparison: dict[str, Any],
    turns: Sequence[Turn],
    goes_on: Callable[[], bool] = lambda: True,
    warnings: Callable[[], list[str]] = list,
) -> Any:
    """Returns the result in every format. `turns` are the old model's and the new one's. `warnings` is called last."""
    number = next(_numbers)
    ask("begin", number=number, comparison=comparison)
    try:
        for order in itertools.cycle([(0, 1), (1, 0)]):
            reports = {side: turns[side]() for side in order}
            if not ask("add", number=number, reports=[reports[0], reports[1]]) or not goes_on():
                break
        return ask("result", number=number, warnings=warnings())
    finally:
        ask("end", number=number)
