"""What the profilers of all executors have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opmeter._bridge import Error
from opmeter._config import Settings
from opmeter._report import Report


class Base(ABC):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process = os.getpid()

    @abstractmethod
    def _command(self, name: str) -> Any:
        """Sends a command to the native profiler."""

    @abstractmethod
    def _check(self, report: Report) -> None:
        """Raises when a report is empty because the executor never called the hook."""

    def report(self) -> Report:
        """The runs that have ended so far."""
        if os.getpid() != self._process:
            raise Error("this process is a fork: only its parent was profiled")
        report = Report(str(self._command("report")))
        if not report.rows:
            self._check(report)
        return report

    def reset(self) -> None:
        """Forgets the runs that have ended."""
        self._command("reset")

    @contextmanager
    def run(self) -> Iterator[None]:
        """Marks one run by hand. Runs inside it become part of it, and an exception cancels it."""
        self._command("begin_run")
        try:
            yield
        except BaseException:
            self._command("cancel_run")
            raise
        self._command("end_run")

    def _drive(self, model: Callable[[], object]) -> None:
        """Calls `model` for the warm-up, and for the runs of each pass."""
        self._command("drive")
        while left := self._command("runs_left"):
            for _ in range(left):
                model()
            # A few runs may be made again, but a hook that is never called would keep this loop going.
            if self._command("runs_left") >= left and not Report(str(self._command("report"))).rows:
                break
