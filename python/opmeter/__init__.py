"""A per-operator profiler with pluggable metric collectors.

`opmeter.torch`, `opmeter.ort` and `opmeter.tvm` attach it to an executor. `profile_function` measures one function.
`compare` runs two models in turns, and says what changed.
`phase` tells apart the kinds of work in a program, under any executor. `counter` and `Collector` add metrics.
"""

from opmeter._bridge import Error
from opmeter._bridge import request as _request
from opmeter._collector import Call, Collector, Metric, counter
from opmeter._compare import compare
from opmeter._diff import Diff
from opmeter._function import profile_function
from opmeter._phase import phase
from opmeter._report import Report

__all__ = ["Call", "Collector", "Diff", "Error", "Metric", "Report", "compare", "counter", "phase", "profile_function"]
__version__: str = _request("version")
