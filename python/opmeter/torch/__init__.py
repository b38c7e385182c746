"""Profiles PyTorch, operator by operator."""

# First, because under `opmeter record` importing PyTorch imports the rest of this package.
try:
    import torch as _torch  # noqa: F401
except ImportError as _why:
    raise ImportError("opmeter.torch needs PyTorch: pip install torch") from _why

from opmeter.torch._profiler import Profiler, attach, profile

__all__ = ["Profiler", "attach", "profile"]
