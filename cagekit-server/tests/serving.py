"""A server under test, and a client of its REST API."""

import http.server
import json
import os
import re
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from websockets.sync.client import connect

# Far longer than anything here should take. It only keeps a fault from hanging the suite.
LONG = 120

TOKEN, ALICE, BOB = (uuid.uuid4().hex for _ in range(3))
TENANTS = f"""
version = 1
tenants.alice = {{ token.value = "{ALICE}", persistent_workspace = true, metrics = true }}
tenants.bob = {{ token.from_env = "BOB_TOKEN", max_sandboxes = 2 }}
"""


def eventually(is_so):
    deadline = time.monotonic() + LONG
    while not (found := is_so()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def marker():
    """An argument of `sleep` that no other process has."""
    return f"9{uuid.uuid4().int % 10**8:08}"


def is_running(marker):
    found = subprocess.run(["pgrep", "-fx", f"sleep {marker}"], capture_output=True, check=False)
    return found.returncode == 0


def command(top, *flags, policy=None, tenants=None, env=None):
    words = [os.environ["CAGEKIT_TEST_COMMAND"], "serve", "--port", "0", *map(str, flags)]
    for flag, text in ("--config", policy), ("--tenants", tenants):
        if text is not None:
            file = top / f"{flag[2:]}.toml"
            file.write_text(text)
            words += [flag, str(file)]
    usual = {"PATH": "/usr/bin:/bin", "HOME": str(top), "CAGEKIT_TOKEN": TOKEN, "BOB_TOKEN": BOB}
    env = {name: value for name, value in (usual | (env or {})).items() if value is not None}
    return {"args": words, "env": env, "cwd": top, "stdin": subprocess.DEVNULL}


def refusal_to_start(top, *flags, **options):
    ended = subprocess.run(
        **command(top, *flags, **options), capture_output=True, text=True, timeout=LONG, check=False
    )
    assert ended.returncode == 125, ended
    return ended.stderr


class Server:
    def __init__(self, top, *flags, **options):
        self.log = top / f"{uuid.uuid4()}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(**command(top, *flags, **options), stderr=log)
        eventually(lambda: "serving at" in self.printed() or self.process.poll() is not None)
        assert self.process.poll() is None, self.printed()
        self.url, port = re.search(r"serving at (http://\S+:(\d+))", self.printed()).groups()
        self.port, self.clients = int(port), []

    def printed(self):
        return self.log.read_text()

    def logged(self):
        return [json.loads(line) for line in self.printed().splitlines() if line.startswith("{")]

    def client(self, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.clients.append(Client(base_url=self.url, headers=headers, timeout=LONG))
        return self.clients[-1]

    def dial(self, request="", token=TOKEN, headers="", body=b""):
        """A bare connection, on which a request has been sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=LONG)
        if request:
            head = f"{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            if body and not headers:
                headers = f"Content-Length: {len(body)}\r\n"
            connection.sendall(f"{head}{headers}\r\n".encode() + body)
        return connection

    def memory(self):
        """The most bytes that it has ever had."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    def stop(self):
        for client in self.clients:
            client.close()
        self.process.terminate()
        return self.process.wait(LONG)


class Client(httpx.Client):
    def __init__(self, **options):
        super().__init__(trust_env=False, **options)

    def start(self, **request):
        return Sandbox(self, answer(self.post("/api/v1/sandboxes", json=request), 201))

    def ids(self):
        return [one["id"] for one in answer(self.get("/api/v1/sandboxes"))["sandboxes"]]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            it.value for it in samples if it.name == name and labels.items() <= it.labels.items()
        )


class Sandbox:
    def __init__(self, api, info):
        self.api, self.info, self.id = api, info, info["id"]
        self.path = f"/api/v1/sandboxes/{self.id}"

    def __call__(self, method, route="", **options):
        return self.api.request(method, self.path + route, **options)

    def tool(self, name, **arguments):
        return self("POST", "/tools/execute", json={"tool": name, "arguments": arguments})

    @contextmanager
    def exec(self, command, **more):
        """Gives the events, each a name and its data, as they arrive."""
        request = {"command": command, **more}
        with self.api.stream("POST", f"{self.path}/exec", json=request) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["content-type"] == "text/event-stream"
            fields = (it.split(": ", 1)[1] for it in response.iter_lines() if it.strip(":"))
            yield ((name, json.loads(next(fields))) for name in fields)

    def run(self, command, **more):
        """Gives each stream's text, and the last event's data."""
        with self.exec(command, **more) as events:
            *output, (_, last) = events
        out, err = ("".join(d["text"] for n, d in output if n == it) for it in ("stdout", "stderr"))
        return out, err, last

    def sh(self, script):
        out, err, last = self.run(script)
        assert last["exit_code"] == 0, (out, err, last)
        return out.strip()

    def terminal(self, query="", **options):
        url = f"ws://{self.api.base_url.netloc.decode()}{self.path}/terminal{query}"
        login = {"Authorization": self.api.headers["Authorization"]}
        return connect(url, additional_headers=login, proxy=None, **options)

    def records(self):
        return answer(self("GET", "/logs?limit=1000"))["records"]


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refused(response, status, code, saying=""):
    error = answer(response, status)["error"]
    assert error["code"] == code, error
    assert saying in error["message"]
    return error["message"]


@contextmanager
def greeter():
    """The address of a web server on loopback that says hello."""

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
