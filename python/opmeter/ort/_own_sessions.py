"""The small sessions that opmeter makes for itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from opmeter._bridge import request
from opmeter.ort._runtime import CPU, numpy, onnxruntime
from opmeter.ort._setup import Choice, Owner, choosing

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


@cache
def drain(has_own_threads: bool, profiled_options: Any) -> Callable[[], object]:
    """A profiled run of one node, which takes away the statistics that thread pools have left with its thread.

    `executors/ort/src/backlog.rs` says why.
    """
    session = chain_session(None, 1, Threads(2, has_own_threads), spins=False)
    return lambda: session.run(None, CHAIN_INPUT, profiled_options)
