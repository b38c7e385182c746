"""Profiles TVM's Relax VM, here or behind TVM's RPC server."""

from opmeter.tvm._function import profile_function
from opmeter.tvm._vm import Profiler, attach, profile

__all__ = ["Profiler", "attach", "profile", "profile_function"]
