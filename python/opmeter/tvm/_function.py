"""Measuring one function of a compiled TVM module."""

from collections.abc import Callable
from typing import Any, Unpack

from opmeter._bridge import StrPath
from opmeter._config import Repeats, resolve_repeats
from opmeter._report import Report, delivered
from opmeter.tvm._link import Link

# A remote device's type holds its session's number in the bits above these.
_DEVICE_TYPES = 128


def profile_function(
    module: Any,
    func_name: str,
    /,
    *args: Any,
    setup: str | Callable[..., object] | None = None,
    library: StrPath | None = None,
    **config: Unpack[Repeats],
) -> Report:
    """Measures a function of a module, an executable or a VM, with no Python in the loop.

    The options are those of `opmeter.profile_function`. `setup` gets the same arguments as the function;
    over RPC it must be the name of a function in the module. `library` is a libopmeter.so built for the remote.
    """
    module = module.jit() if hasattr(module, "jit") else getattr(module, "module", module)
    module = getattr(module, "unmarked", module)
    job, options = resolve_repeats(config)
    link = Link(module, library)
    arguments = link.tensors(args)
    places = [it.device for it in arguments if hasattr(it, "device")]
    devices = [(place.dlpack_device_type() % _DEVICE_TYPES, place.index) for place in places]
    # The CPU has the lowest type, so this is the other device if an argument is on one.
    device = dict(zip(("kind", "id"), max(devices), strict=True)) if devices else None
    task = {"function": {"options": {**options, "name": func_name}, "device": device}}
    return delivered(Report(str(link.call(job.settings, task, module, func_name, setup, *arguments))), job)
