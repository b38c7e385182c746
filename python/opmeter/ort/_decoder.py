"""Telling a decoder's prefill from its decode, by the inputs that exported language models have."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opmeter.ort._runtime import numpy

_TOKENS = "input_ids"
_PAST = "past_key_values."
# A merged decoder has this input, and ignores its past while that is false.
_USES_PAST = "use_cache_branch"


@dataclass
class Shaped:
    """Stands for a tensor of which only the shape is kept."""

    shape: Sequence[int]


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

    def phase_of(self, inputs: Mapping[str, Any]) -> bytes:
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
    if name == _USES_PAST and not isinstance(value, Shaped):
        _BOUND.setdefault(binding, {})[name] = value
    elif name == _TOKENS or name.startswith(_PAST):
        _BOUND.setdefault(binding, {})[name] = Shaped(_shape_of(value))


def bound_inputs(binding: Any) -> Mapping[str, Any]:
    return _BOUND.get(binding, {})
