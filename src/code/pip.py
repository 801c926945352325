"""Runs `pip install` on its arguments, into the home folder if the environment is read-only."""

from __future__ import annotations

import glob
import importlib.util
import os
import runpy
import sys
import sysconfig
import tempfile

# A `pip` in the workspace is not the one that is meant.
sys.path.pop(0)
if importlib.util.find_spec("pip") is None:
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folders = [bundled, "/usr/share/python-wheels"]
    wheels = [wheel for folder in folders for wheel in glob.glob(f"{folder}/pip-*.whl")]
    if not wheels:
        sys.exit("this Python has no pip; install python3-pip on the host or in the image")
    sys.path.insert(0, wheels[0])

place: list[str] = ["--user"]
if sys.prefix != sys.base_prefix:
    # Landlock leaves `os.access` saying yes.
    try:
        tempfile.TemporaryFile(dir=sysconfig.get_path("purelib")).close()
        place = []
    except OSError:
        place = ["--prefix", os.path.expanduser("~/.local")]
os.environ["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
quiet = ["--no-input", "--disable-pip-version-check", "--no-warn-script-location", "--no-cache-dir"]
sys.argv[1:] = ["install", *place, *quiet, "--", *sys.argv[1:]]
runpy.run_module("pip", run_name="__main__")
