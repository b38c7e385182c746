"""Phases: the user's names for the kinds of work that a program does."""

import functools
import inspect
import sys
import threading
import types
import warnings
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from opmeter._bridge import set_native_phase

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class _Entered:
    block: "phase"
    # The event loop's handle of a warning that comes due if the block is still open when its task yields.
    warning: Any


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[_Entered] = []


_thread = _Thread()


def current_phase() -> str:
    """The name of the calling thread's innermost phase, or an empty one."""
    return _thread.entered[-1].block._name if _thread.entered else ""


class phase:
    """Puts the runs that this thread begins into a phase with this name, under any executor.

    Each model's phases get their own warm-up, passes, rows and totals. Use it in a `with` statement or as a
    decorator. Inside another phase, the inner name is used. A decorated generator or coroutine is in the phase
    only while it runs, and not while it is suspended.

        with opmeter.phase("decode"):
            session.run(None, inputs)
    """

    __module__ = "opmeter"

    def __init__(self, name: str, /) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a phase needs a name, as in opmeter.phase("decode"), and not {type(name).__name__}')
        # C text cannot hold a zero byte or half a surrogate pair.
        self._name = name.encode(errors="replace").decode().replace("\0", "\ufffd")

    def __enter__(self) -> None:
        _thread.entered.append(_Entered(self, self._warn_if_task_yields()))
        set_native_phase(self._name)

    def __exit__(self, *_: object) -> None:
        # Generators and tasks can leave their blocks out of order, so this need not be the innermost.
        entered = _thread.entered
        for place in reversed(range(len(entered))):
            if entered[place].block is self:
                if warning := entered.pop(place).warning:
                    warning.cancel()
                break
        set_native_phase(current_phase())

    def _warn_if_task_yields(self) -> Any:
        asyncio = sys.modules.get("asyncio")
        if asyncio is None:
            return None
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return None
        return loop.call_soon(
            warnings.warn,
            f"the phase {self._name!r} stayed open across an await. A phase belongs to its thread, so other tasks' "
            "runs are counted in it; use opmeter.phase as a decorator on the coroutine instead",
            RuntimeWarning,
        )

    def __call__(self, function: Function, /) -> Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _Resumable(self).steps(function(*args, **kwargs)))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await _Resumable(self).awaited(function(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            items, resumable = function(*args, **kwargs), _Resumable(self)
            resume, value = items.asend, None
            while True:
                try:
                    item = await resumable.awaited(resume(value))
                except StopAsyncIteration:
                    return
                try:
                    resume, value = items.asend, (yield item)
                except BaseException as thrown:
                    resume, value = items.athrow, thrown

        wrapper: Callable[..., Any] = plain
        if inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return cast(Function, functools.wraps(function)(wrapper))


class _Resumable:
    """The phases of one decorated generator or coroutine: its own, and any that it has entered inside that."""

    def __init__(self, block: phase) -> None:
        self._held = [_Entered(block, None)]

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Lends the phases to the calling thread, and takes them back when the function is suspended again."""
        entered, own = _thread.entered, self._held[0]
        entered.extend(self._held)
        set_native_phase(current_phase())
        try:
            yield
        finally:
            place = next((place for place, it in enumerate(entered) if it is own), len(entered))
            self._held = entered[place:] or [own]
            del entered[place:]
            for held in self._held:
                if held.warning:
                    held.warning.cancel()
            set_native_phase(current_phase())

    def steps(self, function: Any) -> Generator[Any, Any, Any]:
        """Passes on what a generator or coroutine yields, is sent and returns."""
        resume, value = function.send, None
        while True:
            with self._running():
                try:
                    yielded = resume(value)
                except StopIteration as end:
                    return end.value
            try:
                resume, value = function.send, (yield yielded)
            except BaseException as thrown:
                resume, value = function.throw, thrown

    @types.coroutine
    def awaited(self, awaitable: Any) -> Generator[Any, Any, Any]:
        return (yield from self.steps(awaitable))
