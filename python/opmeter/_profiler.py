"""What the profilers of all executors have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opmeter._bridge import Error
from opmeter._config import Job, Settings
from opmeter._report import Report, delivered


class Recording:
    """What `opmeter record` tells the executors' modules, which its program may import at any time."""

    ort_profiler_for: Callable[[Any], Any] | None = None
    """Gives the profiler of a session whose `SessionOptions` have none attached."""


class Base(ABC):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process = os.getpid()

    @abstractmethod
    def _control(self, control: str | dict[str, Any]) -> Any:
        """Sends one variant of the native `Control` to the profiler, and returns its answer."""

    @abstractmethod
    def _check(self, report: Report) -> None:
        """Raises when a report is empty because the executor never called the hook."""

    def report(self) -> Report:
        """The runs that have ended so far."""
        if os.getpid() != self._process:
            raise Error("this process is a fork: only its parent was profiled")
        report = Report(str(self._control("report")))
        if not report.rows:
            self._check(report)
        return report

    def reset(self) -> None:
        """Forgets the runs that have ended."""
        self._control("reset")

    @contextmanager
    def run(self) -> Iterator[None]:
        """Marks one run by hand, of no model. Runs inside it become part of it, and an exception makes it fail."""
        self._control("begin_run")
        try:
            yield
        except BaseException:
            self._control("cancel_run")
            raise
        self._control("end_run")

    def _drive(self, model: Callable[[], object]) -> None:
        """Calls `model` for the warm-up, the runs of each pass, and those with the hooks off."""
        self._control("drive")
        while left := self._control("runs_left"):
            for _ in range(left):
                model()
            # A few runs may be made again, but a hook that is never called would keep this loop going.
            if self._control("runs_left") >= left:
                report = Report(str(self._control("report")))
                if not report.rows or report.runs["unseen"]:
                    break

    def _finish(self, job: Job) -> Report:
        """The last stage of a job that opmeter drove."""
        report = delivered(self.report(), job)
        self._control("check_files")
        return report
