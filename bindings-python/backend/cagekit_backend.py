"""The package's build backend: maturin's own, with the command's launcher made executable."""

import stat
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

LAUNCHER = Path("data/scripts/cagekit")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    # maturin drops the executable bit in an sdist, and copies the file's mode into a wheel.
    if not LAUNCHER.stat().st_mode & stat.S_IXUSR:
        LAUNCHER.chmod(0o755)
    name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    return name


def __getattr__(name: str) -> object:
    return getattr(maturin, name)
