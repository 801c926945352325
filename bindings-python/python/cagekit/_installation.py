"""Finds this package and its interpreter, which every sandbox sees as read-only.

Every `import cagekit` runs this module, so it does without `pathlib`, which is slow to import.
"""

import os
import sys
from os.path import dirname, join


def _absolute(path: str) -> str:
    """Unlike `os.path.abspath`, this keeps a `..`, whose meaning depends on the links before it."""
    return path if os.path.isabs(path) else join(os.getcwd(), path)


def installed_paths() -> list[str]:
    """The files and folders that hold the code which cagekit's next start on the host would run.

    A folder comes before what is in it.
    """
    package = dirname(_absolute(__file__))
    paths = [sys.prefix, sys.base_prefix, dirname(os.__file__)]
    if sys.executable:
        # An interpreter that skips the `site` module does not know its own venv.
        venv = dirname(dirname(sys.executable))
        if os.path.exists(join(venv, "pyvenv.cfg")):
            paths.append(venv)
        paths.append(sys.executable)
    # Python runs the `.pth` files in these folders every time that it starts.
    paths += [_absolute(str(folder)) for folder in sys.path if str(folder).endswith("-packages")]
    packages = dirname(package)
    if packages.endswith("-packages"):
        scripts = join(dirname(dirname(dirname(packages))), "bin")
        paths += [join(scripts, "cagekit"), join(scripts, "cagekit-python")]
    return [*paths, package]
