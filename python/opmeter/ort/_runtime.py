"""ONNX Runtime itself, and the registration of opmeter's library with it."""

from functools import cache
from typing import Any

from opmeter._bridge import LIBRARY, Error

try:
    import numpy
    import onnxruntime
    from onnxruntime.capi import _pybind_state as native
except ImportError as why:
    raise ImportError("opmeter.ort needs ONNX Runtime: pip install onnxruntime") from why

__all__ = ["CPU", "PROVIDER", "check_version", "devices", "is_new_enough", "native", "numpy", "onnxruntime"]

PROVIDER = "OpmeterExecutionProvider"
CPU = "CPUExecutionProvider"
# The library knows this name. Registered under it, the provider does nothing in sessions that are not profiled.
_REGISTRATION = "opmeter.ort"


def is_new_enough() -> bool:
    return [int(number) for number in onnxruntime.__version__.split(".")[:2]] >= [1, 25]


def check_version() -> None:
    if not is_new_enough():
        version = onnxruntime.__version__
        raise Error(f"ONNX Runtime 1.25 or later is needed, and this is {version}: pip install -U onnxruntime")


@cache
def devices() -> list[Any]:
    """Registers the library, and gives its provider's device."""
    onnxruntime.register_execution_provider_library(_REGISTRATION, str(LIBRARY))
    return [device for device in native.get_ep_devices() if device.ep_name == PROVIDER][:1]
