"""A client of the REST API."""

import json
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import urlencode

import httpx
from websockets.sync.client import connect

# This is far longer than anything should take. It only keeps a fault from hanging the suite.
TIMEOUT = 120

SANDBOXES = "/api/v1/sandboxes"
SNAPSHOTS = "/api/v1/snapshots"


class Client(httpx.Client):
    def __init__(self, url, headers):
        # There is no TLS here, and loading the system's certificates would slow every test.
        super().__init__(
            base_url=url, headers=headers, timeout=TIMEOUT, trust_env=False, verify=False
        )

    def start(self, **request):
        return Sandbox(self, answer(self.post(SANDBOXES, json=request), 201))

    def sandbox_ids(self):
        return [info["id"] for info in answer(self.get(SANDBOXES))["sandboxes"]]

    def snapshots(self):
        return answer(self.get(SNAPSHOTS))["snapshots"]


class Sandbox:
    def __init__(self, api, info):
        self.api = api
        self.info = info
        self.id = info["id"]
        self.path = f"{SANDBOXES}/{self.id}"

    def request(self, method, route="", **options):
        return self.api.request(method, self.path + route, **options)

    def tool(self, tool, **arguments):
        call = {"tool": tool, "arguments": arguments}
        return answer(self.request("POST", "/tools/execute", json=call))

    @contextmanager
    def events(self, command, **more):
        """Starts a command. Gives its events as they arrive, each as a name and its data."""
        request = {"command": command, **more}
        with self.api.stream("POST", f"{self.path}/exec", json=request) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["Content-Type"].startswith("text/event-stream")
            yield parse_events(response.iter_lines())

    def run(self, command, **more):
        """Gives the data of a command's `exit` event, with its `stdout` and `stderr` added."""
        with self.events(command, **more) as stream:
            *events, (last_name, result) = stream
        assert last_name == "exit", result
        for wanted in "stdout", "stderr":
            result[wanted] = "".join(data["text"] for name, data in events if name == wanted)
        return result

    def sh(self, script):
        result = self.run(script)
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()

    def terminal(self, **query):
        url = f"ws://{self.api.base_url.netloc.decode()}{self.path}/terminal?{urlencode(query)}"
        login = {name: value for name, value in self.api.headers.items() if name == "authorization"}
        return connect(url, additional_headers=login, proxy=None, open_timeout=TIMEOUT)

    def snapshot(self):
        return answer(self.request("POST", "/snapshot"), 201)

    def records(self):
        return answer(self.request("GET", "/logs", params={"limit": 1000}))["records"]

    def policy(self):
        """Gives the policy that was applied, from the audit log."""
        return next(it["policy"] for it in self.records() if it["event"] == "created")


def parse_events(lines):
    name = None
    for line in lines:
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            yield name, json.loads(value)


def answer(response, status=200):
    """Checks a response's status, and gives its JSON if it has any."""
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def assert_refused(response, status, code):
    error = answer(response, status)["error"]
    assert error["code"] == code, error
    assert error["message"]


def assert_includes(found, expected):
    """Compares only the expected members, since later releases may add others."""
    assert {name: found[name] for name in expected} == expected


def parse_time(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
