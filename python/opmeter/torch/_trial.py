"""Running operators whose arguments are known, so that the native hook can check how it reads PyTorch's memory."""

import functools
from typing import Any

import torch

from opmeter.torch._hook import ask, plain_torch

_RANGE = "opmeter's trial"
# The hook has a table of these, by their numbers in PyTorch.
_TYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64", "bool"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def _described(tensor: Any) -> dict[str, Any]:
    storage = tensor.untyped_storage()
    contents = None
    if not tensor.is_meta:
        contents = tensor.flatten().contiguous().view(torch.uint8).tolist() if tensor.numel() else []
    return {
        "address": tensor._cdata,
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "device": f"{tensor.device.type}0",
        "shape": tensor.shape,
        "strides": tensor.stride(),
        "storage_data": storage.data_ptr(),
        "storage_bytes": storage.nbytes(),
        "contents": contents,
    }


def _composites() -> list[str]:
    """The operators that PyTorch defines by calls of others, in all their forms."""

    def registered_for(key: str) -> set[str]:
        return {name.partition(".")[0] for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)}

    return sorted(registered_for("CompositeImplicitAutograd") - registered_for("CPU"))


@functools.cache
def run_once() -> None:
    """It draws no random number, and starts none of autograd's threads."""
    with plain_torch():
        a, b, c = (torch.arange(30, dtype=torch.float32).reshape(2, 3, 5).clone() for _ in range(3))
        tensors = [a, a.transpose(0, 2)[1:, :, 1], a.reshape(1, 2, 1, 3, 1, 5, 1), a[1, 2, 3], a[0, :1].expand(4, 5)]
        tensors.append(torch.empty(3, 2, device="meta"))
        tensors.extend(torch.empty(0, 2, dtype=getattr(torch, name)) for name in _TYPES)
        node = (a.detach().requires_grad_() * b).grad_fn
        ask(
            "begin_trial",
            tensors=[_described(tensor) for tensor in tensors],
            operands=[a._cdata, b._cdata, c._cdata],
            node_number=node._sequence_nr(),
            range_name=_RANGE,
        )
        try:
            torch.mul(a, b, out=c)
            torch.cat([a, b])
            node(c)
            with torch.autograd.profiler.record_function(_RANGE):
                pass
        finally:
            ask("finish_trial", composites=_composites())
