"""Runs pip on its arguments. It installs into the home folder if the environment is read-only."""

from __future__ import annotations

import glob
import importlib.util
import os
import runpy
import sys
import sysconfig
import tempfile

# Take the workspace off the path, so that a `pip.py` there is not run in place of pip.
sys.path.pop(0)

# If pip is not installed, run it from the wheel that Python or Debian ships.
if importlib.util.find_spec("pip") is None:
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folders = [bundled, "/usr/share/python-wheels"]
    wheels = [wheel for folder in folders for wheel in glob.glob(f"{folder}/pip-*.whl")]
    if not wheels:
        sys.exit("this Python has no pip; install python3-pip on the host or in the image")
    sys.path.insert(0, wheels[0])


def is_writable(folder: str) -> bool:
    """Tries a real write, because `os.access` does not see Landlock."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


location: list[str] = ["--user"]
if any(word.partition("=")[0] in ("--prefix", "--root", "--target", "-t") for word in sys.argv):
    location = []
elif sys.prefix != sys.base_prefix:
    # This is a virtual environment.
    in_home = ["--prefix", os.path.expanduser("~/.local")]
    location = [] if is_writable(sysconfig.get_path("purelib")) else in_home
elif os.geteuid() == 0 and is_writable(sysconfig.get_path("stdlib")):
    # Root installs for all of the sandbox's users, as it does on any machine.
    location = []

os.environ["PIP_ROOT_USER_ACTION"] = "ignore"
os.environ["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
flags = ["--no-input", "--disable-pip-version-check", "--no-warn-script-location", "--no-cache-dir"]
if sys.argv[1:2] == ["install"]:
    sys.argv[2:2] = [*location, *flags]
runpy.run_module("pip", run_name="__main__")
