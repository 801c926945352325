"""Finds this package and its interpreter, which every sandbox sees as read-only."""

import os
import sys
from pathlib import Path


def installed_paths() -> list[Path]:
    """The files and folders that hold the code which cagekit's next start on the host would run.

    A folder comes before what is in it.
    """
    package = Path(__file__).absolute().parent
    paths = [Path(sys.prefix), Path(sys.base_prefix), Path(os.__file__).parent]
    if sys.executable:
        # An interpreter that skips the `site` module does not know its own venv.
        venv = Path(sys.executable).parent.parent
        if os.path.exists(venv / "pyvenv.cfg"):
            paths.append(venv)
        paths.append(Path(sys.executable))
    # Python runs the `.pth` files in these folders every time that it starts.
    paths += [Path(folder).absolute() for folder in sys.path if str(folder).endswith("-packages")]
    if package.parent.name.endswith("-packages"):
        scripts = package.parent.parent.parent.parent / "bin"
        paths += [scripts / "cagekit", scripts / "cagekit-python"]
    return [*paths, package]
