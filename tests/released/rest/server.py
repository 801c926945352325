"""Runs `cagekit serve` with a home and stores of its own."""

import json
import os
import re
import socket
import subprocess
import time
import uuid

from rest_client import TIMEOUT, Client

TOKEN = "a-dummy-token-for-the-tests"

# The exit status after cagekit itself has failed.
FAILED = 125


class Server:
    def __init__(self, top, *flags, port=0, policy=None, tenants=None, env=None):
        """`policy` and `tenants` are the texts of those files. None in `env` unsets a variable."""
        words = [os.environ["CAGEKIT_TEST_COMMAND"], "serve", "--port", port, *flags]
        for flag, text in ("--config", policy), ("--tenants", tenants):
            if text is not None:
                words += [flag, write(top / f"{flag[2:]}.toml", text)]
        merged = environment(top) | (env or {})
        self.clients = []
        self.log = top / f"{uuid.uuid4()}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in words],
                env={name: str(value) for name, value in merged.items() if value is not None},
                cwd=top,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def wait_until_listening(self):
        def find_address():
            assert self.process.poll() is None, self.printed()
            return re.search(r"http://(127\.[\d.]+):(\d+)\D", self.printed())

        found = eventually(find_address)
        self.host = found[1]
        self.port = int(found[2])

    def printed(self):
        return self.log.read_text()

    def json_lines(self):
        # The last line may still be unfinished.
        lines = self.printed().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def client(self, token=TOKEN, headers=None):
        login = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(f"http://{self.host}:{self.port}", login | (headers or {}))
        self.clients.append(client)
        return client

    def connect(self):
        return socket.create_connection((self.host, self.port), timeout=TIMEOUT)

    def stop(self):
        for client in self.clients:
            client.close()
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()


def environment(top):
    for name in "home", "tmp":
        (top / name).mkdir(exist_ok=True)
    (top / "tmp").chmod(0o1777)
    return {
        "CAGEKIT_TOKEN": TOKEN,
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": top / "home",
        "TMPDIR": top / "tmp",
        "XDG_CACHE_HOME": top / "cache",
        "XDG_CONFIG_HOME": top / "config",
        "XDG_DATA_HOME": top / "data",
        "XDG_STATE_HOME": top / "state",
        # Nothing listens here, so no test meets the machine's own daemon by accident.
        "DOCKER_HOST": f"unix://{top}/no-daemon.sock",
    }


def refusal_to_start(top, *flags, **options):
    """Checks that the server exits with 125, and gives what it printed."""
    server = Server(top, *flags, **options)
    try:
        assert server.process.wait(TIMEOUT) == FAILED
    finally:
        server.stop()
    return server.printed()


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result
