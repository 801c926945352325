"""An ordinary user who has development tools in their home folder, for the tests of toolchains."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
CANARY = "a-canary-credential"
BACKENDS = {
    "landlock": ["--landlock-mode", "namespaced"],
    "bare": ["--landlock-mode", "bare"],
    "gvisor": ["--backend", "gvisor"],
}
AUTO = ["--toolchain", "auto"]

# The user that root's tests run as. It needs no account.
UID = 47311


class Developer:
    def __init__(self, folder, backend):
        self.folder = folder
        self.home = folder / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        self.backend = backend
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.canaries = []
        self.wrapper = []

        # The user may be unable to read the checkout.
        self.program = folder / "cagekit"
        try:
            os.link(os.environ["CAGEKIT_TEST_COMMAND"], self.program)
        except OSError:
            shutil.copy(os.environ["CAGEKIT_TEST_COMMAND"], self.program)

    def write(self, name, text=""):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, name, body, interpreter="/bin/sh"):
        path = self.write(name, f"#!{interpreter}\n{body}\n")
        path.chmod(0o755)
        return path

    def link(self, name, destination):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(destination)
        return path

    def keep_credentials_in(self, *names):
        self.canaries += [self.write(name, f"# {CANARY}\n") for name in names]

    def put_on_path(self, *names):
        self.env["PATH"] = ":".join([*(str(self.home / name) for name in names), self.env["PATH"]])

    def call(self, *argv, code=0):
        """Runs a program in the project's folder, and returns [stdout, stderr]."""
        user = {}
        if os.geteuid() == 0:
            # A file with several names may belong to something outside the test.
            own_files = ["(", "-type", "d", "-o", "-links", "1", ")", "-user", "root"]
            change_owner = ["-exec", "chown", "-h", f"{UID}:{UID}", "{}", "+"]
            subprocess.run(["find", self.folder, *own_files, *change_owner], check=True)
            user = {"user": UID, "group": UID, "extra_groups": []}
        result = subprocess.run(
            [*self.wrapper, *map(str, argv)],
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
            **user,
        )
        assert code is None or result.returncode == code, (result.stdout, result.stderr)
        return [result.stdout, result.stderr]

    def run(self, *arguments, code=0):
        return self.call(self.program, "run", *BACKENDS[self.backend], *arguments, code=code)

    def inside(self, script, *flags):
        return self.run(*flags, "--", "sh", "-ec", script)[0]

    def outside(self, script):
        return self.call("sh", "-ec", script)[0]

    def assert_credentials_stay_out(self, *flags):
        """Tries to read each canary from inside, and as a control from outside."""
        assert self.canaries
        files = " ".join(map(str, self.canaries))
        script = f"grep -l {CANARY} {files} || true"
        assert self.inside(script, *flags) == ""
        assert self.outside(script).split() == files.split()


@contextlib.contextmanager
def new_developer(backend):
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="cagekit-developer-", dir="/tmp") as folder:
        yield Developer(Path(folder), backend)
