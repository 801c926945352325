"""A client of E2B's routes. It speaks plain HTTP, so that no SDK's version is pinned."""

import base64
import json
import struct
from contextlib import contextmanager

from rest_client import answer
from server import TOKEN

# A frame of the Connect protocol starts with a byte of flags and the length of its JSON.
FRAME_HEAD = struct.Struct(">BI")
LAST_FRAME = 2
STREAM = "application/connect+json"


class E2b:
    """The routes that manage sandboxes, which take a tenant's token."""

    def __init__(self, server):
        self.server = server
        self.http = server.client(token=None, headers={"X-API-Key": TOKEN})

    def create(self, route="/v2/sandboxes", **request):
        return E2bSandbox(self.server, answer(self.http.post(route, json=request), 201))

    def describe(self, sandbox):
        return answer(self.http.get(f"/sandboxes/{sandbox.id}"))

    def ids(self, **query):
        return [it["sandboxID"] for it in answer(self.http.get("/v2/sandboxes", params=query))]


class E2bSandbox:
    """The routes inside one sandbox, which take that sandbox's own token."""

    def __init__(self, server, info):
        self.info = info
        self.id = info["sandboxID"]
        headers = {
            "E2b-Sandbox-Id": self.id,
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": info["envdAccessToken"],
        }
        self.http = server.client(token=None, headers=headers)

    def process(self, method, status=200, **request):
        return answer(self.http.post(f"/process.Process/{method}", json=request), status)

    def filesystem(self, method, status=200, **request):
        return answer(self.http.post(f"/filesystem.Filesystem/{method}", json=request), status)

    @contextmanager
    def stream(self, method, headers=None, **request):
        body = json.dumps(request).encode()
        with self.http.stream(
            "POST",
            f"/process.Process/{method}",
            content=FRAME_HEAD.pack(0, len(body)) + body,
            headers={"Content-Type": STREAM} | (headers or {}),
        ) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["Content-Type"] == STREAM
            yield ProcessStream(response)

    def start(self, script, **request):
        """Starts a script in the way that E2B's SDKs do."""
        process = {"cmd": "/bin/bash", "args": ["-l", "-c", script]}
        return self.stream("Start", process=process, **request)

    def sh(self, script):
        with self.start(script) as stream:
            stream.finish()
        assert stream.end["exitCode"] == 0, stream.output
        return stream.output["stdout"].strip()


class ProcessStream:
    """Collects a command's events. `error` is the failure in the last frame, if there is one."""

    def __init__(self, response):
        self.frames = parse_frames(response.iter_bytes())
        self.output = {"stdout": "", "stderr": "", "pty": ""}
        self.pid = None
        self.end = None
        self.error = None
        self.is_finished = False
        self.read_frame()

    def read_frame(self):
        flags, message = next(self.frames)
        if flags == LAST_FRAME:
            self.error = message.get("error")
            self.is_finished = True
        elif "start" in message["event"]:
            self.pid = message["event"]["start"]["pid"]
        elif "data" in message["event"]:
            for name, encoded in message["event"]["data"].items():
                self.output[name] += base64.b64decode(encoded).decode()
        elif "end" in message["event"]:
            self.end = message["event"]["end"]

    def read_until(self, name, text):
        while text not in self.output[name]:
            assert not self.is_finished, (self.output, self.error)
            self.read_frame()

    def finish(self):
        while not self.is_finished:
            self.read_frame()


def parse_frames(pieces):
    unread = b""
    for piece in pieces:
        unread += piece
        while len(unread) >= FRAME_HEAD.size:
            flags, length = FRAME_HEAD.unpack_from(unread)
            end = FRAME_HEAD.size + length
            if len(unread) < end:
                break
            yield flags, json.loads(unread[FRAME_HEAD.size : end])
            unread = unread[end:]


def encode(text):
    return base64.b64encode(text.encode()).decode()


def assert_e2b_refused(response, status):
    """Checks a failure of any route but the Connect calls, and gives its message."""
    error = answer(response, status)
    assert error["code"] == status
    assert error["message"]
    return error["message"]
