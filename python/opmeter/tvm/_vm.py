"""Putting the instrument into a VM, and marking its runs."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self, Unpack

from opmeter._bridge import Error, StrPath, encode, request
from opmeter._config import Config, Repeats, Settings, resolve, resolve_repeats
from opmeter._phase import current_phase
from opmeter._profiler import Base
from opmeter._report import Report, delivered
from opmeter.tvm._link import Link

_NO_CALLS: str = request("tvm_no_calls")
# The VM module's own functions, which run no model.
_SERVICES = {
    *("vm_initialization", "save_function", "set_input", "set_input_with_param_module"),
    *("get_output", "get_output_arity", "get_function_arity", "get_function_param_name"),
}
# The VM's attributes that hold a function of its module which a profiler stands in for.
_STAND_INS = {
    "_invoke_stateful": "invoke_stateful",
    "_invoke_closure": "invoke_closure",
    "_set_instrument": "set_instrument",
}


class _MarkedModule:
    """Stands in for `vm.module`, so that each call of `vm[name]` is a run. A VM's shallow copies share it."""

    def __init__(self, module: Any, profiler: "Profiler") -> None:
        self.unmarked = module
        # `None` once it has detached.
        self.profiler: Profiler | None = profiler
        self._functions: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._functions:
            function = self.unmarked[name]
            if name == "set_instrument":
                function = self._giving_up_slot(function)
            elif self.profiler and name not in _SERVICES:
                function = self.profiler._mark(self.unmarked, name)
            self._functions[name] = function
        return self._functions[name]

    def _giving_up_slot(self, set_instrument: Any) -> Callable[..., Any]:
        # Not `self`, which would make a cycle and keep the VM's memory until the next collection.
        commands = self.profiler and self.profiler._commands

        def give_up_and_set(*args: Any) -> Any:
            if commands:
                commands.give_up_slot()
            return set_instrument(*args)

        return give_up_and_set

    def get_function(self, name: str, *args: Any, **kwargs: Any) -> Any:
        self.unmarked.get_function(name, *args, **kwargs)
        return self[name]

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look for methods on an instance that has no attributes yet.
        if name == "unmarked":
            raise AttributeError(name)
        return getattr(self.unmarked, name)


class _Commands:
    """The native function that takes a profiler's commands, with a method for each."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.has_slot = True

    def instrument(self, vm: Any) -> None:
        """Puts the profiler's hook into the VM's instrument slot."""
        vm._set_instrument("opmeter.instrument", self._function(encode("instrument")))

    def give_up_slot(self) -> None:
        self.has_slot = False
        self._function(encode("give_up_slot"))

    def wrap(self, module: Any, name: str, result: Literal["keep", "drop"]) -> Any:
        """The module's function of this name, with each call marked as one run."""
        return self._function(encode({"wrap": {"result": result}}), module, name)

    def control(self, control: str | dict[str, Any]) -> Any:
        return self._function(encode({"control": control}))

    def send_phase(self) -> None:
        """Tells a profiler in another process the calling thread's phase."""
        self.control({"set_phase": current_phase()})

    def sending_phase(self, function: Any) -> Callable[..., Any]:
        def send_and_call(*args: Any) -> Any:
            self.send_phase()
            return function(*args)

        return send_and_call


def _claim(vm: Any) -> None:
    if not hasattr(vm, "_set_instrument"):
        raise Error(f"expected a relax.VirtualMachine, not {type(vm).__name__}")
    if not isinstance(vm.module, _MarkedModule):
        return
    if attached := vm.module.profiler:
        if not attached._yields:
            raise Error("a profiler is attached to this VM already, and a VM has one instrument slot; detach it first")
        attached.detach()
    if isinstance(vm.module, _MarkedModule):
        _use_module(vm, vm.module.unmarked)


def _use_module(vm: Any, module: Any) -> None:
    vars(vm).update({attribute: module[name] for attribute, name in _STAND_INS.items()}, module=module)


class Profiler(Base):
    """A profiler on a VM, from `attach`. As a context manager, it detaches at the end."""

    __module__ = "opmeter.tvm"

    def __init__(
        self,
        _vm: Any,
        _settings: Settings,
        _builtins: bool = True,
        _library: StrPath | None = None,
        _unit: str | None = None,
    ) -> None:
        """`_unit` says what the VM is in a recorded process."""
        super().__init__(_settings)
        _claim(_vm)
        self._link = Link(_vm.module, _library)
        task: dict[str, Any] = {"profile": {"records_builtins": _builtins}}
        if _unit and not self._link.is_remote:
            task = {"record": {"unit": _unit}}
        self._commands = _Commands(self._link.call(_settings, task))
        # Whether it gives way to a profiler that the user attaches.
        self._yields = _unit is not None
        marked = _MarkedModule(_vm.module, self)
        self._vm, self._marked = weakref.ref(_vm), weakref.ref(marked)
        with self._link.errors():
            self._commands.instrument(_vm)
            _use_module(_vm, marked)

    def _mark(self, module: Any, name: str) -> Any:
        function = self._commands.wrap(module, name, "keep")
        return self._commands.sending_phase(function) if self._link.is_remote else function

    def _control(self, control: str | dict[str, Any]) -> Any:
        with self._link.errors():
            if self._link.is_remote and control in ("begin_run", "drive"):
                self._commands.send_phase()
            return self._commands.control(control)

    def _check(self, report: Report) -> None:
        if report.runs["unseen"]:
            raise Error(_NO_CALLS)

    def detach(self) -> None:
        """Takes the profiler's hook out of the VM's instrument slot. `report` still works."""
        vm, marked = self._vm(), self._marked()
        if marked is None or marked.profiler is not self:
            return
        marked.profiler = None
        with self._link.errors():
            # A VM that was initialised again has another module, which is none of this profiler's business.
            if vm is not None and vm.module is marked:
                _use_module(vm, marked.unmarked)
            if self._commands.has_slot:
                marked.unmarked["set_instrument"](None)
            self._commands.control("disable")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # A lost connection must not hide the exception that is on its way.
        with suppress(*([Error] if kind else [])):
            self.detach()


def attach(vm: Any, /, *, builtins: bool = True, library: StrPath | None = None, **config: Unpack[Config]) -> Profiler:
    """Profiles your own loop. Each call of `vm[name]` or `vm.invoke_stateful` from now on is one run.

    Each function is a model of its own in the report. `builtins=False` leaves the VM's builtins out of the rows.
    `library` is a libopmeter.so built for the remote.
    """
    return Profiler(vm, resolve(config).settings, builtins, library)


def _runner(
    vm: Any, module: Any, link: Link, commands: _Commands, name: str, args: tuple[Any, ...]
) -> Callable[[], object]:
    """One run of a function, on `args` or else on the inputs that were set."""
    function = commands.wrap(module, name, "drop")
    try:
        arity = vm._get_function_arity(name)
    except ValueError:
        arity = 0  # A saved function has its inputs already.
    # A function that was built by hand may not name its parameters, and its arity then reads zero.
    if arity in (0, len(args)):
        converted = link.tensors(args)
        return lambda: function(*converted)
    if args:
        raise Error(f"`{name}` takes {arity} arguments, but got {len(args)}")
    invoke = commands.wrap(module, "invoke_stateful", "drop")

    def stateful() -> None:
        try:
            invoke(name)
        except Exception as why:
            if "No inputs set" in str(why):
                raise Error(f"`{name}` has no inputs: pass its {arity} arguments, or call vm.set_input first") from None
            raise

    return stateful


@contextmanager
def _instrumented(vm: Any, commands: _Commands) -> Iterator[None]:
    commands.instrument(vm)
    try:
        yield
    finally:
        vm._set_instrument(None)


def _isolate(
    vm: Any, name: str, args: tuple[Any, ...], settings: Settings, options: dict[str, Any], library: StrPath | None
) -> Report:
    _claim(vm)
    link = Link(vm.module, library)
    commands = _Commands(link.call(settings, {"isolate": {"options": options}}))
    with link.errors(), _instrumented(vm, commands):
        _runner(vm, vm.module, link, commands, name, args)()
        report = Report(str(commands.control("report")))
    if not report.rows:
        raise Error(_NO_CALLS)
    return report


def profile(
    vm: Any,
    func_name: str = "main",
    /,
    *args: Any,
    runs: int | None = None,
    builtins: bool = True,
    isolate: bool = False,
    dump_tensors: StrPath | None = None,
    library: StrPath | None = None,
    **config: Unpack[Repeats],
) -> Report:
    """Profiles a function of a VM on `args`, or on the inputs given to `vm.set_input`.

    It makes `warmup` (2) runs, then `runs` (10) for each pass, and as many with the hooks off. `isolate=True`
    measures each kernel by itself, with the options of `opmeter.profile_function`. `dump_tensors` names
    a new folder for one run's tensors.
    """
    if dump_tensors:
        others = config.get("collector_options") or {}
        config["collector_options"] = {**others, "tensors": {"dump": dump_tensors}}
    if isolate:
        config["repeat"] = config.get("repeat", runs)
        job, options = resolve_repeats(config)
        return delivered(_isolate(vm, func_name, args, job.settings, options, library), job)
    job = resolve(config, runs=runs)
    with Profiler(vm, job.settings, builtins, library) as profiler, profiler._link.errors():
        profiler._drive(_runner(vm, vm.module.unmarked, profiler._link, profiler._commands, func_name, args))
        return profiler._finish(job)
