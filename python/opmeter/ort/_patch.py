"""Wrapping the methods of ONNX Runtime that every way to make, rebuild or run a session goes through.

A session that is not profiled pays for one look-up in each run.
"""

import functools
from collections.abc import Callable
from typing import Any

from opmeter.ort import _decoder, _setup
from opmeter.ort._decoder import Inputs
from opmeter.ort._runs import Method
from opmeter.ort._runtime import PROVIDER, devices, native, onnxruntime
from opmeter.ort._setup import PROFILED


def _replacing(kind: object, name: str) -> Callable[[Method], Method]:
    """A decorator that puts a function in the place of a method. It is given that method as its first argument."""

    def replace(replacement: Method) -> Method:
        method = getattr(kind, name)

        @functools.wraps(method)
        def replaced(*arguments: Any, **keywords: Any) -> Any:
            return replacement(method, *arguments, **keywords)

        setattr(kind, name, replaced)
        return replacement

    return replace


def install() -> None:
    _wrap_set_up()
    _wrap_runs()
    _wrap_bindings()


def hide_provider() -> None:
    """Keeps the provider that opmeter has registered out of the lists that a recorded program sees."""

    def is_registered() -> bool:
        return devices.cache_info().currsize > 0

    @_replacing(onnxruntime, "get_available_providers")
    def available_providers(function: Method) -> list[str]:
        return [name for name in function() if name != PROVIDER]

    @_replacing(onnxruntime, "get_ep_devices")
    def all_devices(function: Method) -> list[Any]:
        listed = list(function())
        # Any after the first are there because the program has registered the library too.
        ours = [device for device in listed if device.ep_name == PROVIDER][:1] if is_registered() else []
        return [device for device in listed if device not in ours]


def _wrap_set_up() -> None:
    @_replacing(native.InferenceSession, "__init__")
    def load(method: Method, session: Any, options: Any, model: Any, *more: Any) -> None:
        if isinstance(options, onnxruntime.SessionOptions):
            _setup.load(session, options, model, lambda: method(session, options, model, *more))
        else:
            method(session, options, model, *more)

    @_replacing(native.InferenceSession, "initialize_session")
    def initialise(method: Method, session: Any, providers: Any, provider_options: Any, *more: Any) -> None:
        _setup.initialise(session, providers, provider_options, lambda *chosen: method(session, *chosen, *more))

    @_replacing(onnxruntime.InferenceSession, "_reset_session")
    def rebuild(method: Method, session: Any, *arguments: Any, **keywords: Any) -> Any:
        """The new native session goes on as the same model of the same profiler."""
        profiled = PROFILED.get(id(session._sess))
        if profiled is None or (owner := profiled.owner()) is None:
            return method(session, *arguments, **keywords)
        with _setup.choosing(_setup.Choice(owner, profiled.model)):
            return method(session, *arguments, **keywords)

    @_replacing(native.InferenceSession, "end_profiling")
    def end_profiling(method: Method, session: Any) -> Any:
        """Profiling that opmeter turned on is not the user's to end. A session that has none gives an empty path."""
        profiled = PROFILED.get(id(session))
        return "" if profiled and profiled.has_our_profiling else method(session)

    @_replacing(native.InferenceSession, "get_providers")
    def providers(method: Method, session: Any) -> list[str]:
        return [name for name in method(session) if name != PROVIDER]

    @_replacing(native.InferenceSession, "get_provider_options")
    def provider_options(method: Method, session: Any) -> dict[str, Any]:
        return {name: options for name, options in method(session).items() if name != PROVIDER}

    @_replacing(onnxruntime.SessionOptions, "set_provider_selection_policy")
    @_replacing(onnxruntime.SessionOptions, "set_provider_selection_policy_delegate")
    def set_policy(method: Method, options: Any, *arguments: Any) -> None:
        method(options, *arguments)
        _setup.WITH_POLICY.add(options)


def _wrap_runs() -> None:
    # Nearly every run goes through these two, so they do without the extra call of `_replacing`.
    native_run, validate_input = native.InferenceSession.run, onnxruntime.InferenceSession._validate_input

    @functools.wraps(native_run)
    def run(session: Any, names: Any, inputs: Any, options: Any) -> Any:
        if (profiled := PROFILED.get(id(session))) is None:
            return native_run(session, names, inputs, options)
        return profiled.runs.run(native_run, (session, names, inputs), options, inputs)

    @functools.wraps(validate_input)
    def validate(session: Any, feed_input_names: Any) -> None:
        try:
            validate_input(session, feed_input_names)
        except Exception:
            if profiled := PROFILED.get(id(session._sess)):
                profiled.runs.count_refused()
            raise

    native.InferenceSession.run, onnxruntime.InferenceSession._validate_input = run, validate

    @_replacing(native.InferenceSession, "run_with_ort_values")
    def run_with_values(method: Method, session: Any, inputs: Any, names: Any, options: Any) -> Any:
        return _run(session, method, (session, inputs, names), options, inputs)

    @_replacing(native.InferenceSession, "run_with_iobinding")
    def run_with_binding(method: Method, session: Any, binding: Any, options: Any) -> Any:
        return _run(session, method, (session, binding), options, _decoder.bound_inputs(binding))

    @_replacing(native.InferenceSession, "run_with_ortvaluevector")
    def run_with_vector(method: Method, session: Any, options: Any, names: Any, values: Any, *more: Any) -> Any:
        # This method refuses None for its options, so it must not be given others in place of that.
        def run_with_own_options(_: Any) -> Any:
            return method(session, options, names, values, *more)

        return _run(session, run_with_own_options, (), options, dict(zip(names, values, strict=False)))

    @_replacing(native.InferenceSession, "run_async")
    def run_async(method: Method, session: Any, names: Any, inputs: Any, callback: Any, data: Any, options: Any) -> Any:
        def start(options: Any, callback: Any) -> Any:
            return method(session, names, inputs, callback, data, options)

        if (profiled := PROFILED.get(id(session))) is None or not callable(callback):
            return start(options, callback)
        return profiled.runs.run_async(start, options, inputs, callback)


def _run(session: Any, method: Method, arguments: tuple[Any, ...], options: Any, inputs: Inputs) -> Any:
    if (profiled := PROFILED.get(id(session))) is None:
        return method(*arguments, options)
    return profiled.runs.run(method, arguments, options, inputs)


def _wrap_bindings() -> None:
    @_replacing(native.SessionIOBinding, "bind_input")
    @_replacing(native.SessionIOBinding, "bind_ortvalue_input")
    def bind(method: Method, binding: Any, name: str, *description: Any) -> None:
        """`description` is a value, or a device, an element type, a shape and an address."""
        method(binding, name, *description)
        match description:
            case [value]:
                _decoder.remember_bound(binding, name, value)
            case [device, _, shape, address]:
                _decoder.remember_bound_address(binding, name, device, shape, address)
