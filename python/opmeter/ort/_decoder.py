"""Telling a decoder's prefill from its decode, by the inputs that exported language models have."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opmeter.ort._runtime import native, numpy

_TOKENS = "input_ids"
_PAST = "past_key_values."
# A merged decoder has this input, and ignores its past while that is false.
_USES_PAST = "use_cache_branch"

# A run's inputs by name: arrays, OrtValues or what stands for them here.
Inputs = Mapping[str, Any]


@dataclass
class _Shaped:
    """Stands for a tensor of which only the shape is kept."""

    shape: Sequence[int]


@dataclass
class _FlagAt:
    """Stands for a boolean that was bound by its address on the host."""

    address: int

    def numpy(self) -> bool:
        return ctypes.c_bool.from_address(self.address).value


def _shape_of(value: Any) -> Sequence[int]:
    shape = value.shape if hasattr(value, "shape") else numpy.shape(value)
    # An OrtValue's is a method.
    return tuple(shape() if callable(shape) else shape)


class Decoder:
    def __init__(self, past: str) -> None:
        self._past = past

    @staticmethod
    def of(input_names: Sequence[str]) -> "Decoder | None":
        # The past of cross-attention is the encoder's output, which does not grow.
        pasts = [name for name in input_names if name.startswith(_PAST) and ".encoder." not in name]
        return Decoder(pasts[0]) if pasts and _TOKENS in input_names else None

    def phase_of(self, inputs: Inputs) -> bytes:
        """`decode` for one more token after some others. Empty for inputs that ONNX Runtime is about to refuse."""
        try:
            has_past = 0 not in _shape_of(inputs[self._past])
            if (uses_past := inputs.get(_USES_PAST)) is not None:
                has_past &= bool(numpy.all(uses_past.numpy() if hasattr(uses_past, "numpy") else uses_past))
            return b"decode" if has_past and _shape_of(inputs[_TOKENS])[-1] == 1 else b"prefill"
        except Exception:
            return b""


# An IO binding does not give back its inputs.
_BOUND: "weakref.WeakKeyDictionary[Any, dict[str, Any]]" = weakref.WeakKeyDictionary()


def remember_bound(binding: Any, name: str, value: Any) -> None:
    """Keeps what `phase_of` needs of an input. A cache is large, so only its shape is kept."""
    if name == _USES_PAST:
        _BOUND.setdefault(binding, {})[name] = value
    elif name == _TOKENS or name.startswith(_PAST):
        _BOUND.setdefault(binding, {})[name] = _Shaped(_shape_of(value))


def remember_bound_address(binding: Any, name: str, device: Any, shape: Sequence[int], address: int) -> None:
    """As `remember_bound`. A flag on another device cannot be read, and the past's length then decides alone."""
    if name != _USES_PAST:
        remember_bound(binding, name, _Shaped(shape))
    else:
        is_readable = device.device_type() == native.OrtDevice.cpu() and 0 not in shape
        remember_bound(binding, name, _FlagAt(address) if is_readable else None)


def bound_inputs(binding: Any) -> Inputs:
    return _BOUND.get(binding, {})
