"""Runs real package clients, on the host and under `cagekit run`, against a mock of the internet.

`scripts/test --full clients` runs this suite in a network namespace that has only loopback.
CAGEKIT_TEST_CLIENTS is the folder of the clients, and CAGEKIT_TEST_COMMAND is `cagekit`. If the
suite runs as root, both run as the ordinary user CAGEKIT_TEST_UID.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from mock_internet import MockInternet, base64_text

SANDBOXES = {
    "landlock": ["--backend", "landlock", "--landlock-mode", "namespaced"],
    "bare": ["--backend", "landlock", "--landlock-mode", "bare"],
    "gvisor": ["--backend", "gvisor"],
}


class Caller:
    """A user with a home folder, whose only way out is the mock proxy."""

    password = "hunter2-of-the-index"
    basic = "Basic " + base64_text(f"me:{password}".encode())
    bearer = f"Bearer {password}"

    def __init__(self, folder, internet, sandbox_flags):
        self.folder = folder
        self.home = folder / "home"
        self.clients = Path(os.environ["CAGEKIT_TEST_CLIENTS"])
        self.sandbox_flags = sandbox_flags
        self.internet = internet
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.clients}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HTTP_PROXY": internet.url,
            "HTTPS_PROXY": internet.url,
            "SSL_CERT_FILE": str(internet.roots),
        }
        for name in "home", "inside", "outside":
            (folder / name).mkdir()

    def write(self, name, text):
        """Writes a file in the home folder."""
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def write_in_project(self, name, text):
        """Writes a file in both copies of the project."""
        for project in "inside", "outside":
            (self.folder / project / name).write_text(text)

    def run(self, arguments, project, env, succeeds):
        user = {}
        if os.geteuid() == 0:
            uid = int(os.environ["CAGEKIT_TEST_UID"])
            subprocess.run(["chown", "-hR", f"{uid}:{uid}", self.folder], check=True)
            user = {"user": uid, "group": uid, "extra_groups": []}
        result = subprocess.run(
            arguments,
            cwd=self.folder / project,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
            **user,
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def outside(self, script):
        """Runs a script on the host, in a copy of the project."""
        env = {
            "NODE_EXTRA_CA_CERTS": str(self.internet.roots),
            "YARN_HTTP_PROXY": self.internet.url,
            "YARN_HTTPS_PROXY": self.internet.url,
        }
        return self.run(["sh", "-ec", script], "outside", env, succeeds=True)

    def inside(self, preset, script, *flags, succeeds=True):
        """Runs a script in a sandbox, and checks that the sandbox cannot read the login."""
        dump = "env; cat /dev/shm/.cagekit/* $CAGEKIT_MAVEN/*.xml ~/.[a-z]* ~/.config/*/*"
        dump += " ${XDG_CONFIG_DIRS%%:*}/uv/*"
        arguments = [
            *(os.environ["CAGEKIT_TEST_COMMAND"], "run", *self.sandbox_flags, "-n", preset),
            *("-m", self.clients, "-e", "PATH", "--memory", "4GiB", *flags),
            *("--", "sh", "-ec", f"(set +e; {dump}; true) > visible 2> /dev/null; {script}"),
        ]
        output = self.run(arguments, "inside", {}, succeeds)
        if succeeds:
            visible = (self.folder / "inside/visible").read_text(errors="replace")
            assert "PATH=" in visible
            for secret in self.password, self.basic.split()[1]:
                assert secret not in visible + output
        return output

    def assert_same(self, *names):
        """Asserts that both copies of the project have the same files of these names."""
        for name in names:
            inside, outside = (self.folder / project / name for project in ("inside", "outside"))
            assert inside.read_text() == outside.read_text()


@pytest.fixture(autouse=True, scope="session")
def _only_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, f"run this suite in a network namespace of its own, not with {interfaces}"


@pytest.fixture
def folder():
    # pytest's own temporary folders are closed to other users.
    path = Path(tempfile.mkdtemp(prefix="cagekit-clients."))
    yield path
    subprocess.run(["chmod", "-R", "u+w", path], check=True)
    shutil.rmtree(path)


@pytest.fixture
def internet(folder):
    (folder / "tls").mkdir()
    with MockInternet(folder / "tls") as server:
        yield server
        server.shutdown()


@pytest.fixture(params=SANDBOXES)
def caller(request, folder, internet):
    return Caller(folder, internet, SANDBOXES[request.param])
