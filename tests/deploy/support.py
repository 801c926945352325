"""What the checks of the Compose file and of the manifests share."""

import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


def run(*command, **options):
    """Runs a command that must succeed, and returns its standard output."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def follow_manual(words, **options):
    """Runs the one block of shell commands in the manual's page that has these words."""
    page = Path("docs/deploying.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
    [block] = [block for block in blocks if words in block]
    return run("bash", "-euo", "pipefail", "-c", block, **options)


def wait_for(description, condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"this never happened: {description}"
        time.sleep(1)


@dataclass
class Client:
    """A tenant's client. `connect` returns a new connection to the server."""

    connect: Callable
    token: str

    def request(self, method, path, body=None, expected=200):
        """Returns the text of the answer, which must have the expected status."""
        connection = self.connect()
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {"Authorization": f"Bearer {self.token}"})
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        assert response.status == expected, f"{method} {path}: {response.status} {text}"
        return text

    def start(self, **keys):
        return json.loads(self.request("POST", "/api/v1/sandboxes", keys, expected=201))

    def shell(self, sandbox, command):
        call = {"tool": "shell_exec", "arguments": {"command": command}}
        path = f"/api/v1/sandboxes/{sandbox['id']}/tools/execute"
        return json.loads(self.request("POST", path, call))["text"]

    def close(self, sandbox):
        self.request("DELETE", f"/api/v1/sandboxes/{sandbox['id']}", expected=204)


def check_tenants(app, prometheus):
    """Checks that each token can do its own job, and not the other's."""
    assert 'cagekit_sandboxes{tenant="app"}' in prometheus.request("GET", "/metrics")
    prometheus.request("POST", "/api/v1/sandboxes", {}, expected=429)
    app.request("GET", "/metrics", expected=403)
    Client(app.connect, "a-token-that-nobody-has").request("GET", "/metrics", expected=401)
