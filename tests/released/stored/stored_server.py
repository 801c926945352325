"""Runs `cagekit serve` on loopback, and calls its REST API."""

import http.client
import json
import re
import subprocess
import time
from contextlib import closing, contextmanager

from stored_data import COMMAND, TIMEOUT_SECONDS


class Client:
    """Calls a server with one token."""

    def __init__(self, port, token):
        self.port = port
        self.token = token

    def send(self, method, path, body=None):
        """Returns the reply's status and bytes."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        with closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def status(self, method, path, body=None):
        return self.send(method, path, body)[0]

    def call(self, method, path, body=None):
        """Makes a request that must succeed, and returns the reply's JSON."""
        status, content = self.send(method, path, body)
        assert 200 <= status < 300, content
        return json.loads(content) if content else None

    def start_sandbox(self, **request):
        """Returns the route of a new sandbox."""
        return "/api/v1/sandboxes/" + self.call("POST", "/api/v1/sandboxes", request)["id"]


@contextmanager
def serve(folder, *flags):
    """Yields the port of a server whose data folder is `data` in `folder`."""
    log = folder / "server.log"
    words = [COMMAND, "serve", "--port", "0", "--memory", "256MiB", "--data", folder / "data"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*words, *flags], cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield wait_for_port(process, log)
    finally:
        process.terminate()
        try:
            process.wait(TIMEOUT_SECONDS)
        finally:
            process.kill()


def wait_for_port(process, log):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        address = re.search(rb"http://(?:127\.0\.0\.1|localhost):(\d+)\D", log.read_bytes())
        if address:
            return int(address[1])
        time.sleep(0.02)
    raise AssertionError(f"the server did not start: {log.read_text()}")
