"""Importing this restores the profiling API of TVM 0.23: `vm.profile`, `profile=True` and `tvm.runtime.profiling`."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax

from opmeter.tvm import _profiling
from opmeter.tvm import profile as _profile

__all__: list[str] = []

_init = relax.VirtualMachine.__init__


@functools.wraps(_init)
def _init_with_profile(self: Any, rt_mod: Any, device: Any, memory_cfg: Any = None, profile: bool = False) -> None:
    # Any VM can be profiled now, so the flag has nothing left to do.
    _init(self, rt_mod, device, memory_cfg)


def _vm_profile(
    self: Any, func_name: str, *args: Any, collectors: Sequence[_profiling.MetricCollector] = ()
) -> _profiling.Report:
    """Profiles one run of a function, after one of warm-up."""
    converted: list[Any] = []
    for argument in args:
        self._convert(argument, converted)
    report = _profile(
        self, func_name, *converted, metrics=_profiling._names(collectors), warmup=1, runs=1, keep_calls=True
    )
    return _profiling.Report.from_json(report.render("tvm-json"))


relax.VirtualMachine.__init__ = _init_with_profile
relax.VirtualMachine.profile = _vm_profile
tvm.runtime.profiling = sys.modules["tvm.runtime.profiling"] = _profiling
tvm.runtime.Report = _profiling.Report
