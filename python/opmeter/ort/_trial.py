"""Trying out whether this ONNX Runtime can profile single runs."""

import json
from functools import cache
from typing import Any

from opmeter._bridge import request
from opmeter.ort._own_sessions import CHAIN_INPUT, Threads, chain_session
from opmeter.ort._runs import HookedSession, SingleRuns
from opmeter.ort._runtime import onnxruntime
from opmeter.ort._setup import PROFILED


class _Trial:
    """A profiler that only counts calls."""

    _is_recorded = False

    def __init__(self) -> None:
        self._number: int = request("ort_offer", settings={"metrics": ["duration"]})
        self.profiled_options = onnxruntime.RunOptions()

    def _control(self, control: str | dict[str, Any]) -> Any:
        return request("ort_control", number=self._number, control=control)

    def _prepare_for(self, options: Any) -> SingleRuns:
        return SingleRuns(self.profiled_options)

    def succeeds(self, threads: Threads) -> bool:
        session = chain_session(self, 1, threads)
        runs = PROFILED[id(session._sess)].runs
        if not isinstance(runs, HookedSession) or not runs.turn_profiling_on(self.profiled_options):
            return False
        session.run(None, CHAIN_INPUT)
        session.run(None, CHAIN_INPUT, onnxruntime.RunOptions())
        return [row["calls"] for row in json.loads(self._control("report"))["rows"]] == [2]


@cache
def profiled_options(has_own_threads: bool) -> Any:
    """A `RunOptions` with profiling on, once a trial has shown that it works. Otherwise None.

    Python's `RunOptions` has no such switch, so the C function is called on the object behind it.
    """
    if type(onnxruntime.RunOptions).__name__ != "pybind11_type":
        return None
    trial = _Trial()
    try:
        return trial.profiled_options if trial.succeeds(Threads(1, has_own_threads)) else None
    except Exception:
        return None
    finally:
        request("ort_withdraw", number=trial._number)
