"""Profiles PyTorch, operator by operator."""

# First, because under `opmeter record` importing PyTorch imports the rest of this package.
import torch as _torch  # noqa: F401

from opmeter.torch._profiler import Profiler, attach, profile

__all__ = ["Profiler", "attach", "profile"]
