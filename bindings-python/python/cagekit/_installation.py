"""Finds this package and its interpreter, which every sandbox has read-only."""

import os
import sys
from pathlib import Path


def parts() -> list[Path]:
    """The files and folders that the next start would run. A folder comes before what is in it."""
    package = Path(__file__).absolute().parent
    found = [Path(sys.prefix), Path(sys.base_prefix), Path(os.__file__).parent]
    if sys.executable:
        # An interpreter that skips the `site` module does not know its own venv.
        venv = Path(sys.executable).parent.parent
        if os.path.exists(venv / "pyvenv.cfg"):
            found.append(venv)
        found.append(Path(sys.executable))
    # A `.pth` file in any of these is run at every start.
    found += [Path(folder).absolute() for folder in sys.path if str(folder).endswith("-packages")]
    if package.parent.name.endswith("-packages"):
        scripts = package.parent.parent.parent.parent / "bin"
        found += [scripts / "cagekit", scripts / "cagekit-python"]
    return [*found, package]
