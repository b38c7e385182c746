"""Reaching libopmeter.so through TVM: in this process, or uploaded to a device."""

import gc
import platform
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from opmeter._bridge import LIBRARY, Error, StrPath, encode, request
from opmeter._config import Settings

try:
    import numpy
    import tvm
    import tvm_ffi
except ImportError as why:
    raise ImportError('opmeter.tvm needs TVM: pip install "apache-tvm[rpc]"') from why

_PREFIX = "opmeter: "


@cache
def _local_entry() -> Any:
    return tvm_ffi.load_module(str(LIBRARY))["opmeter"]


def _session_of(module: Any) -> Any:
    """A remote module does not lead back to its session, so this looks for it among the live objects."""
    from tvm import rpc

    index = tvm.get_global_func("rpc.SessTableIndex")
    for candidate in gc.get_objects():
        if issubclass(type(candidate), rpc.RPCSession) and index(candidate._sess) == index(module):
            return candidate
    raise Error("the module is remote, but its RPC session is gone; keep what rpc.connect or the tracker returned")


class Link:
    """The library, wherever `module` lives."""

    def __init__(self, module: Any, library: StrPath | None) -> None:
        self._remote = _session_of(module) if module.kind == "rpc" else None
        self._entry = self._load(Path(library or LIBRARY)) if self._remote else _local_entry()

    @property
    def is_remote(self) -> bool:
        return self._remote is not None

    def _upload(self, path: Path, kind: str) -> str:
        """Once for each session. Names are unique, since overwriting a loaded library would crash the server."""
        if not path.is_file():
            raise Error(f"cannot use {kind} {path}: there is no such file")
        uploaded: dict[object, str] = vars(self._remote).setdefault("_opmeter_uploads", {})
        key = (path.resolve(), path.stat().st_mtime_ns)
        if key not in uploaded:
            name = f"{uuid.uuid4().hex[:8]}-{path.stem}{'.py' if path.suffix == '.py' else '.so'}"
            with self.errors():
                self._session.upload(str(path), name)
            uploaded[key] = name
        return uploaded[key]

    @property
    def _session(self) -> Any:
        return self._remote

    def _load(self, library: Path) -> Any:
        name = self._upload(library, "library")
        try:
            return self._session.load_module(name)["opmeter"]
        except Exception as why:
            self._check_connection(why)
            built = f"this one is for {platform.machine()}" if library == LIBRARY else f"{library} may be for another"
            raise Error(
                f"the remote cannot load libopmeter.so, most likely because of its architecture ({built}); "
                f"build one for the device and pass it as `library=`. It said: {str(why).strip().splitlines()[-1]}"
            ) from why

    def _check_connection(self, cause: Exception) -> None:
        if self._remote:
            try:
                self._session._sess.get_function("tvm.rpc.server.workpath")
            except Exception:
                raise Error(
                    "the connection to the RPC server was lost, and the profile on that side with it"
                ) from cause

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the library's errors, and a lost connection, into `Error`. An operator's pass unchanged."""
        try:
            yield
        except Exception as why:
            if _PREFIX in str(why):
                place = "on the remote: " if self._remote else ""
                raise Error(place + str(why).split(_PREFIX, 1)[1].strip()) from None
            self._check_connection(why)
            raise

    def call(self, settings: Settings, task: dict[str, Any], *arguments: Any) -> Any:
        """Calls the library's entry with a request. The user's plugins are uploaded first."""
        if self._remote and settings["objects"]:
            raise Error("`collectors` cannot go to a remote; put them into a file, and name that in `plugins`")
        with self.errors():
            if self._remote and settings["plugins"]:
                place = self._session.get_function("tvm.rpc.server.workpath")
                plugins = [str(place(self._upload(Path(path), "plugin"))) for path in settings["plugins"]]
                settings = {**settings, "plugins": plugins}
            versions = {"version": request("version"), "tvm_version": tvm.__version__}
            return self._entry(encode({"settings": settings, "task": task, **versions}), *arguments)

    def tensors(self, arguments: tuple[Any, ...]) -> list[Any]:
        """numpy arrays become tensors on the module's CPU."""
        device = self._session.cpu(0) if self._remote else tvm.cpu(0)
        return [tvm.runtime.tensor(it, device) if isinstance(it, numpy.ndarray) else it for it in arguments]
