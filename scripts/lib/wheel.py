"""Packs the Python package around a library that is already built: wheel.py LIBRARY VERSION FOLDER

This wheel is only for tests. It saves time, because maturin would compile every dependency again,
with other cargo features than the workspace's. `scripts/test --full` tests maturin's wheel instead.
"""

import sys
import zipfile
from pathlib import Path

import tomllib

PACKAGE = Path("bindings-python")
TAG = "py3-none-any"


def entry_points() -> str:
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    lines = []
    for group, entries in groups.items():
        lines.append(f"[{group}]")
        lines.extend(f"{name} = {target}" for name, target in entries.items())
    return "\n".join(lines) + "\n"


def write_wheel(library: Path, version: str, folder: Path) -> None:
    source = PACKAGE / "python"
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: cagekit\nVersion: {version}\n",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        "entry_points.txt": entry_points(),
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"cagekit-{version}-{TAG}.whl", "w") as wheel:
        for path in sorted(source.rglob("*")):
            if path.suffix in (".py", ".pyi", ".typed"):
                wheel.write(path, path.relative_to(source))
        wheel.write(library, "cagekit/_native.abi3.so")
        wheel.write(PACKAGE / "data/scripts/cagekit", f"cagekit-{version}.data/scripts/cagekit")
        for name, text in metadata.items():
            wheel.writestr(f"cagekit-{version}.dist-info/{name}", text)


if __name__ == "__main__":
    write_wheel(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
