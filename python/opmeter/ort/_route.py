"""Whether this ONNX Runtime can profile single runs, and the small sessions that opmeter makes for itself."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from opmeter._bridge import request
from opmeter.ort._runs import HookedSession, SingleRuns
from opmeter.ort._runtime import CPU, numpy, onnxruntime
from opmeter.ort._setup import PROFILED, Choice, Owner, choosing

CHAIN_INPUT = {"v0": numpy.zeros((), numpy.float32)}


@dataclass(frozen=True)
class Threads:
    """A session's thread pool."""

    count: int
    """Zero is ONNX Runtime's default."""
    is_own: bool
    """A process that has global pools refuses a session with its own."""

    @staticmethod
    def of(options: Any) -> "Threads":
        return Threads(options.intra_op_num_threads, options.use_per_session_threads)


def chain_session(owner: Owner | None, nodes: int, threads: Threads, spins: bool = True) -> Any:
    """A session of nodes that do nothing. It takes `CHAIN_INPUT`."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.use_per_session_threads = threads.is_own
    if threads.is_own:
        options.intra_op_num_threads = threads.count
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    model = bytes(request("ort_calibration_model", nodes=nodes))
    with choosing(Choice(owner)):
        return onnxruntime.InferenceSession(model, options, [CPU], enable_fallback=0)


class _Trial:
    """A profiler that only counts calls."""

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
def _profiled_options(has_own_threads: bool) -> Any:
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


@cache
def _session_with_a_pool(has_own_threads: bool) -> Any:
    return chain_session(None, 1, Threads(2, has_own_threads), spins=False)


def single_runs(threads: Threads, is_sampled: bool) -> SingleRuns | None:
    """None if single runs cannot be profiled."""
    options = _profiled_options(threads.is_own)
    if options is None:
        return None
    if not is_sampled or threads == Threads(1, is_own=True):
        return SingleRuns(options)
    # A node of ours takes away the statistics that the pool has piled up. `executors/ort/src/backlog.rs` says why.
    drain = _session_with_a_pool(threads.is_own)
    return SingleRuns(options, lambda: drain.run(None, CHAIN_INPUT, options))
