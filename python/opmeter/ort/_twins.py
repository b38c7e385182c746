"""Comparing sessions. A session takes a profiler only while it is made, so each turn makes a twin of the given one."""

import json
import os
import statistics
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from opmeter._bridge import Error
from opmeter._config import Settings
from opmeter._turns import take_turn
from opmeter.ort._profiler import Profiler
from opmeter.ort._runtime import PROVIDER

# A session is unlike its twin if one takes this many times as long, and longer by more than Python's part of a run.
_UNLIKE, _PYTHONS_NANOSECONDS = 1.5, 50_000


def refuse_a_rewritten_file(old: Any, new: Any) -> None:
    """Exporting one model over the other between two sessions would have the new one compared with itself."""
    if old is new or not old._model_path or not new._model_path:
        return
    ticks_from_boot = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks_from_boot / os.sysconf("SC_CLK_TCK")
    path = os.path.realpath(old._model_path)
    if (
        path == os.path.realpath(new._model_path)
        and os.path.isfile(path)
        and os.stat(path).st_ctime > time.time() - age
    ):
        raise Error(
            f"both sessions are from {old._model_path}, which was written while this program ran, so it may not be "
            "the model of both; make each session from the file's bytes, or from a file of its own"
        )


class Twins:
    """The turns of one session."""

    def __init__(self, session: Any, feed: Mapping[str, Any], settings: Settings) -> None:
        self._session, self._feed, self._settings = session, dict(feed), settings
        self._own_times: list[int] = []
        self._twins_times: list[float] = []

    def turn(self) -> str:
        session = self._session
        profiler = Profiler(session.get_session_options(), self._settings)
        providers = [name for name in session.get_providers() if name != PROVIDER]
        options = [session.get_provider_options().get(name, {}) for name in providers]
        twin = profiler.session(session._model_path or session._model_bytes, providers, provider_options=options)
        report = take_turn(profiler, partial(twin.run, None, self._feed))
        del twin
        if unprofiled := json.loads(report)["totals"].get("duration", {}).get("unprofiled"):
            self._twins_times.append(unprofiled["median"])
            self._own_times.append(min(self._time_own_run(), self._time_own_run()))
        return report

    def _time_own_run(self) -> int:
        began = time.perf_counter_ns()
        self._session.run(None, self._feed)
        return time.perf_counter_ns() - began

    def warnings(self, side: str) -> list[str]:
        """A session does not keep all that it was made with, so its twins may be other than it."""
        if not self._own_times:
            return []
        own, twins = statistics.median(self._own_times), statistics.median(self._twins_times)
        if max(own, twins) < _UNLIKE * min(own, twins) + _PYTHONS_NANOSECONDS:
            return []
        return [
            f"the {side} session takes {own / twins:.2f} times as long as the copies of it that were measured. Its "
            "file may have changed, or it may have `disabled_optimizers`; compare functions that run your own sessions"
        ]
