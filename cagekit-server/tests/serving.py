"""A server under test, and a client of its REST API."""

import http.server
import io
import json
import os
import re
import socket
import subprocess
import tarfile
import threading
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from websockets.sync.client import connect

# Far longer than anything here should take. The timeout only keeps a bug from hanging the suite.
TIMEOUT = 120

TOKEN, ALICE, BOB = (uuid.uuid4().hex for _ in range(3))
TENANTS = f"""
version = 1
tenants.alice = {{ token.value = "{ALICE}", persistent_workspace = true, metrics = true }}
tenants.bob = {{ token.from_env = "BOB_TOKEN", max_sandboxes = 2 }}
"""


def eventually(condition):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def unique_sleep_argument():
    """Returns a random number of seconds, by which a test finds its own `sleep` process."""
    return f"9{uuid.uuid4().int % 10**8:08}"


def is_sleep_running(argument):
    pgrep = subprocess.run(["pgrep", "-fx", f"sleep {argument}"], capture_output=True, check=False)
    return pgrep.returncode == 0


def tar_of(files):
    """Returns a tar file with this content for each path."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def serve_command(folder, *flags, policy=None, tenants=None, env=None):
    """Returns the `subprocess` arguments for `cagekit serve`. A variable set to None is unset."""
    argv = [os.environ["CAGEKIT_TEST_COMMAND"], "serve", "--port", "0", *map(str, flags)]
    for flag, text in ("--config", policy), ("--tenants", tenants):
        if text is not None:
            file = folder / f"{flag[2:]}.toml"
            file.write_text(text)
            argv += [flag, str(file)]
    default_env = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder),
        "CAGEKIT_TOKEN": TOKEN,
        "BOB_TOKEN": BOB,
    }
    env = {name: value for name, value in (default_env | (env or {})).items() if value is not None}
    return {"args": argv, "env": env, "cwd": folder, "stdin": subprocess.DEVNULL}


def startup_error(folder, *flags, **options):
    """Checks that the server refuses to start, and returns its error output."""
    result = subprocess.run(
        **serve_command(folder, *flags, **options),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert result.returncode == 125, result
    return result.stderr


class Server:
    """A running `cagekit serve`."""

    def __init__(self, folder, *flags, **options):
        self.log = folder / f"{uuid.uuid4()}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(**serve_command(folder, *flags, **options), stderr=log)
        eventually(lambda: "serving at" in self.stderr() or self.process.poll() is not None)
        assert self.process.poll() is None, self.stderr()
        self.url, port = re.search(r"serving at (https?://\S+:(\d+))", self.stderr()).groups()
        self.port = int(port)
        self.clients = []

    def stderr(self):
        return self.log.read_text()

    def log_entries(self):
        return [json.loads(line) for line in self.stderr().splitlines() if line.startswith("{")]

    def client(self, token=TOKEN, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(base_url=self.url, headers=headers, timeout=TIMEOUT, **options)
        self.clients.append(client)
        return client

    def raw_connection(self, request="", token=TOKEN, headers="", body=b""):
        """Opens a TCP connection, and sends `request`, such as "GET /path", if there is one."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=TIMEOUT)
        if request:
            head = f"{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            if body and not headers:
                headers = f"Content-Length: {len(body)}\r\n"
            connection.sendall(f"{head}{headers}\r\n".encode() + body)
        return connection

    def peak_memory(self):
        """Returns the server's peak resident memory, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def stop(self):
        for client in self.clients:
            client.close()
        self.process.terminate()
        return self.process.wait(TIMEOUT)


class Client(httpx.Client):
    def __init__(self, **options):
        super().__init__(trust_env=False, **options)

    def start(self, **request):
        return Sandbox(self, expect_json(self.post("/api/v1/sandboxes", json=request), 201))

    def ids(self):
        return [info["id"] for info in expect_json(self.get("/api/v1/sandboxes"))["sandboxes"]]

    def metric(self, name, **labels):
        """Returns the sum of a metric's samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class Sandbox:
    """A sandbox on the server. Calling it sends a request to one of its routes."""

    def __init__(self, api, info):
        self.api = api
        self.info = info
        self.id = info["id"]
        self.path = f"/api/v1/sandboxes/{self.id}"

    def __call__(self, method, route="", **options):
        return self.api.request(method, self.path + route, **options)

    def tool(self, name, **arguments):
        return self("POST", "/tools/execute", json={"tool": name, "arguments": arguments})

    @contextmanager
    def exec(self, command, **options):
        """Runs a command, and yields an iterator of its events as (name, data)."""
        request = {"command": command, **options}
        with self.api.stream("POST", f"{self.path}/exec", json=request) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["content-type"] == "text/event-stream"
            fields = (line.split(": ", 1)[1] for line in response.iter_lines() if line.strip(":"))
            yield ((name, json.loads(next(fields))) for name in fields)

    def run(self, command, **options):
        """Runs a command to its end. Returns its stdout, its stderr and the last event's data."""
        with self.exec(command, **options) as events:
            *output, (_, last_event) = events
        out = "".join(data["text"] for name, data in output if name == "stdout")
        err = "".join(data["text"] for name, data in output if name == "stderr")
        return out, err, last_event

    def sh(self, script):
        """Runs a script that must succeed, and returns its stripped output."""
        out, err, last_event = self.run(script)
        assert last_event["exit_code"] == 0, (out, err, last_event)
        return out.strip()

    def terminal(self, query="", **options):
        url = f"ws://{self.api.base_url.netloc.decode()}{self.path}/terminal{query}"
        headers = {"Authorization": self.api.headers["Authorization"]}
        return connect(url, additional_headers=headers, proxy=None, **options)

    def records(self):
        return expect_json(self("GET", "/logs?limit=1000"))["records"]


def expect_json(response, status=200):
    """Checks a response's status, and returns its JSON, or None if it has no body."""
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def assert_refused(response, status, code, message_part=""):
    """Checks that a response is this error, and returns the error's message."""
    error = expect_json(response, status)["error"]
    assert error["code"] == code, error
    assert message_part in error["message"]
    return error["message"]


@contextmanager
def hello_server():
    """Runs a web server on loopback that answers "hello", and yields its address."""

    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
