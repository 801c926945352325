"""Times whole processes: the `cagekit` command, and an interpreter that imports the package.

usage: commands.py NATIVE_COMMAND
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from timing import Block, compare, timed_block

WHOLE_HOST = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true"


def running(*argv: str | Path) -> Block:
    return timed_block(lambda: subprocess.run(argv, stdin=subprocess.DEVNULL, check=True))


def main() -> None:
    os.mkdir("project")
    os.chdir("project")
    native = running(sys.argv[1], "run", "--", "true")
    bubblewrap = running(*shlex.split(os.environ["CAGEKIT_BENCH_BUBBLEWRAP"]), "true")
    compare("`cagekit run -- true`", native, "bubblewrap, with a similar view", bubblewrap)
    whole_host = running(*WHOLE_HOST.split())
    compare("`cagekit run -- true`", native, "bubblewrap, with the whole host", whole_host)

    python = running(sys.executable, "-c", "pass")
    from_pip = running(Path(sys.executable).with_name("cagekit"), "run", "--", "true")
    compare("`cagekit run -- true` from pip", from_pip, "python -c pass", python)
    for code in "import cagekit", "from cagekit import Sandbox":
        compare(f"`{code}`", running(sys.executable, "-c", code), "python -c pass", python)


main()
