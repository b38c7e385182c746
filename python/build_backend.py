"""maturin's build backend, with wheels that are tagged manylinux. Left alone, it tags those that pip builds `linux`."""

from typing import Any

import maturin
from maturin import build_editable, build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "prepare_metadata_for_build_wheel",
]


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    arguments = maturin.get_maturin_pep517_args(config_settings)
    if "--compatibility" not in arguments:
        arguments += ["--compatibility", "pypi"]
    return str(maturin.build_wheel(wheel_directory, {"maturin.build-args": arguments}, metadata_directory))
