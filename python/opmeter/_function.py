"""Measuring one Python function."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from opmeter._bridge import Callback, request
from opmeter._config import Repeats, Settings, resolve_repeats
from opmeter._report import Report, delivered


def profile_function(
    fn: Callable[..., object], /, *args: Any, setup: Callable[[], object] | None = None, **config: Unpack[Repeats]
) -> Report:
    """Measures `fn(*args)`, with the collectors around an inner loop.

    It is called `warmup` (10) times, then `number` (1) times in each of `repeat` (5) repeats of each pass.
    With `min_repeat_ms`, up to 20 trial repeats come after the warm-up, to find `number`. `setup` is called
    before the warm-up and before each repeat, outside the measured window. What either raises is passed on.
    With the `flops` and `bytes` of one call, the report has its rates, its roof and a verdict.
    """
    job, options = resolve_repeats(config)
    options["name"] = getattr(fn, "__qualname__", type(fn).__qualname__)
    return delivered(Report(measure(fn, args, setup, job.settings, options)), job)


def measure(
    fn: Callable[..., object],
    args: Sequence[Any],
    setup: Callable[[], object] | None,
    settings: Settings,
    options: dict[str, Any],
) -> str:
    """Returns the report's JSON."""
    raised: list[BaseException] = []

    def step(is_setup: int, number: int) -> int:
        try:
            if not is_setup:
                for _ in itertools.repeat(None, number):
                    fn(*args)
            elif setup:
                setup()
        except BaseException as why:
            raised.append(why)
        return len(raised)

    text = request("function", Callback(step), settings=settings, options=options)
    if raised:
        raise raised.pop()
    return str(text)
