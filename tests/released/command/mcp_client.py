"""Small MCP clients. They speak plain JSON-RPC, so that no SDK's version is pinned."""

import itertools
import json
from contextlib import contextmanager

import httpx

from command import TIMEOUT, TOKEN, read_address

VERSION = "2025-11-25"
ACCEPT = {"Accept": "application/json, text/event-stream"}


def message(method, params=None, id=None):
    members = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return {name: value for name, value in members.items() if value is not None}


def greeting(version=VERSION):
    client = {"name": "released", "version": "1"}
    return {"protocolVersion": version, "capabilities": {}, "clientInfo": client}


class Client:
    """What both transports share. A transport adds `send`, which gives the server's messages."""

    def __init__(self):
        self.ids = itertools.count(1)

    def request(self, method, params=None):
        id = next(self.ids)
        replies = [it for it in self.send(message(method, params, id)) if it.get("id") == id]
        assert "result" in replies[0], replies
        return replies[0]["result"]

    def initialize(self, version=VERSION):
        result = self.request("initialize", greeting(version))
        self.send(message("notifications/initialized"))
        return result

    def call(self, tool, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool, is_error=False, **arguments):
        """Calls a tool, checks whether it failed, and gives its text."""
        result = self.call(tool, **arguments)
        assert result.get("isError", False) == is_error, result
        assert result["content"][0]["type"] == "text"
        return result["content"][0]["text"]


class StdioClient(Client):
    def __init__(self, process):
        super().__init__()
        self.process = process

    def write(self, sent):
        print(json.dumps(sent), file=self.process.stdin, flush=True)

    def read(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def send(self, sent):
        self.write(sent)
        received = []
        while "id" in sent and not any(it.get("id") == sent["id"] for it in received):
            received.append(self.read())
        return received


class HttpClient(Client):
    def __init__(self, http):
        super().__init__()
        self.http = http
        self.headers = ACCEPT | {"Authorization": f"Bearer {TOKEN}"}

    def send(self, sent):
        response = self.http.post("/mcp", json=sent, headers=self.headers)
        assert response.status_code == (200 if "id" in sent else 202), response.text
        if session := response.headers.get("Mcp-Session-Id"):
            self.headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": VERSION}
        if response.headers.get("Content-Type", "").startswith("application/json"):
            return [response.json()]
        lines = [line for line in response.text.splitlines() if line.startswith("data:")]
        return [json.loads(line[5:]) for line in lines if line[5:].strip()]


@contextmanager
def over_stdio(cagekit, *flags, initialize=True, **options):
    """Gives a client of `cagekit mcp`, which must exit with 0 once its input is closed."""
    with cagekit.start("mcp", *flags, **options) as process:
        client = StdioClient(process)
        if initialize:
            client.initialize()
        yield client
        process.stdin.close()
        assert process.wait() == 0


@contextmanager
def http_server(cagekit, *words, token=TOKEN):
    """Gives an HTTP client of a subcommand that listens, and what that printed at its start."""
    with cagekit.start(*words, env={"CAGEKIT_TOKEN": token}) as process:
        address, printed = read_address(process)
        with httpx.Client(
            base_url=f"http://{address}", timeout=TIMEOUT, trust_env=False, verify=False
        ) as http:
            yield http, printed
        process.terminate()
        assert process.wait() == 0
