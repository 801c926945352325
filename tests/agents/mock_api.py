"""A stand-in for the model APIs of Anthropic, OpenAI and Google, and for their sign-in services.

The model is scripted. When the latest prompt has a word such as `task-one`, it asks for one shell
command, `sh task.sh one`. When it gets that command's output, it answers `finished-one`.
"""

import base64
import json
import re
import ssl
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import Any

import zstandard

Json = dict[str, Any]

REFRESH_TOKEN = "a-dummy-refresh-token"
EMAIL = "subscriber@example.com"


def unsigned_jwt(claims: Json) -> str:
    parts = [json.dumps({"alg": "none"}), json.dumps(claims), "signature"]
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


# What a sign-in yields. Codex reads the account from its token, and the other agents do not care.
ACCESS_TOKEN = unsigned_jwt(
    {
        "email": EMAIL,
        "exp": 2**32,
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "one"},
    }
)


@dataclass(frozen=True)
class Request:
    host: str
    path: str
    credential: str
    body: str

    @property
    def asks_the_model(self) -> bool:
        return bool(re.search(r"/messages$|/responses$|[gG]enerateContent$", self.path))


@dataclass(frozen=True)
class Turn:
    """What the model does next: run `command` if there is one, or else say `text`."""

    command: str | None = None
    text: str = ""


def next_turn(conversation: object, has_shell: bool) -> Turn:
    marks = re.findall(r"(task|committed)-([a-z]+)\b", json.dumps(conversation))
    # The agents also ask for titles and summaries, with no tools.
    if not has_shell or not marks:
        return Turn(text="A title")
    kind, name = marks[-1]
    if kind == "committed":
        return Turn(text=f"finished-{name}")
    if f"sh task.sh {name}" in json.dumps(conversation):
        return Turn(text=f"failed-{name}")
    return Turn(command=f"sh task.sh {name}")


def tool_names(request: Json) -> list[str]:
    return [tool.get("name") for tool in request.get("tools", [])]


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def anthropic_events(request: Json) -> list[Json]:
    shell = next((name for name in tool_names(request) if name in ("Bash", "bash")), None)
    turn = next_turn(request["messages"], shell is not None)
    if turn.command:
        arguments = json.dumps({"command": turn.command, "description": "Do the work"})
        block = {"type": "tool_use", "id": new_id("toolu"), "name": shell, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": turn.text}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    stop = {"stop_reason": "tool_use" if turn.command else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(request: Json) -> list[Json]:
    wants_json = "format" in (request.get("text") or {})
    turn = next_turn(request["input"], "exec_command" in json.dumps(request) and not wants_json)
    if turn.command:
        arguments = json.dumps({"cmd": turn.command})
        item = {"type": "function_call", "name": "exec_command", "arguments": arguments}
        item["call_id"] = new_id("call")
    else:
        content = [{"type": "output_text", "text": turn.text}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    response = {"id": new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def gemini_reply(request: Json) -> Json:
    turn = next_turn(request["contents"], "run_shell_command" in json.dumps(request.get("tools")))
    if turn.command:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": turn.command}}}
    elif request.get("generationConfig", {}).get("responseMimeType") == "application/json":
        # Gemini CLI first asks a small model how hard the task is.
        part = {"text": json.dumps({"complexity_reasoning": "Easy", "complexity_score": 1})}
    else:
        part = {"text": turn.text}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"totalTokenCount": 2}}


TOKENS = {
    "access_token": ACCESS_TOKEN,
    "id_token": ACCESS_TOKEN,
    "refresh_token": REFRESH_TOKEN,
    "token_type": "Bearer",
    "expires_in": 86400,
    "scope": "user:inference user:profile",
}

# The fixed replies of the sign-in and account services, by path.
ACCOUNT_REPLIES: dict[str, Json] = {
    # Anthropic
    "/api/hello": {},
    "/v1/oauth/hello": {},
    "/v1/oauth/token": TOKENS,
    "/api/oauth/profile": {
        "account": {"uuid": "one", "email": EMAIL},
        "organization": {"uuid": "one", "organization_type": "claude_max"},
    },
    "/api/oauth/claude_cli/roles": {},
    # OpenAI
    "/api/accounts/deviceauth/usercode": {
        "device_auth_id": "one",
        "user_code": "ABCD-1234",
        "interval": "1",
    },
    "/api/accounts/deviceauth/token": {
        "authorization_code": "one",
        "code_challenge": "one",
        "code_verifier": "one",
    },
    "/oauth/token": TOKENS,
    "/backend-api/wham/accounts/check": {
        "accounts": [
            {
                "id": "one",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    # Google
    "/token": TOKENS,
    "/tokeninfo": {"expires_in": 86400, "scope": "email"},
    "/v1internal:loadCodeAssist": {
        "currentTier": {"id": "standard-tier"},
        "cloudaicompanionProject": "one",
    },
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "MockApi"

    def log_message(self, *_: object) -> None:
        pass

    def read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def reply(self, status: int, text: str, content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def stream(self, events: Iterable[Json]) -> None:
        text = ""
        for event in events:
            if "type" in event:
                text += f"event: {event['type']}\n"
            text += f"data: {json.dumps(event)}\n\n"
        self.reply(200, text, "text/event-stream")

    def answer(self) -> None:
        body = self.read_body()
        if self.headers.get("Content-Encoding") == "zstd":
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        names = "X-Api-Key", "X-Goog-Api-Key", "Authorization"
        credential = next((self.headers[name] for name in names if self.headers[name]), "")
        path = self.path.split("?")[0]
        request = Request(
            self.headers["Host"],
            path,
            credential.removeprefix("Bearer "),
            body.decode(errors="replace"),
        )
        self.server.requests.append(request)

        if "Upgrade" in self.headers:
            # This status makes Codex go from WebSocket to plain requests.
            self.reply(426, "{}")
        elif request.asks_the_model:
            self.answer_as_model(path, json.loads(body))
        elif path in ACCOUNT_REPLIES:
            self.reply(200, json.dumps(ACCOUNT_REPLIES[path]))
        else:
            self.reply(404, "{}")

    def answer_as_model(self, path: str, request: Json) -> None:
        if path.endswith("/messages"):
            events = anthropic_events(request)
            if request.get("stream"):
                self.stream(events)
            else:
                content = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}
                self.reply(200, json.dumps(events[0]["message"] | content))
            return
        if path.endswith("/responses"):
            self.stream(openai_events(request))
            return

        # The API for Google's subscribers wraps the public one.
        if "request" in request:
            reply = {"response": gemini_reply(request["request"])}
        else:
            reply = gemini_reply(request)
        if "stream" in path:
            self.stream([reply])
        else:
            self.reply(200, json.dumps(reply))

    do_GET = do_HEAD = do_POST = answer


class MockApi(ThreadingHTTPServer):
    """Serves `hosts` on port 443 of loopback, and keeps every request."""

    def __init__(self, hosts: list[str], folder: Path) -> None:
        super().__init__(("127.0.0.1", 443), Handler)
        self.requests: list[Request] = []
        self.certificate = folder / "mock.pem"

        key = folder / "mock.key"
        names = ",".join(f"DNS:{host}" for host in hosts)
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        authority = ["-subj", "/CN=authority", "-out", self.certificate, "-keyout", key]
        subprocess.run([*command.split(), *authority], check=True, capture_output=True)
        leaf = folder / "leaf.pem"
        options = ["-subj", "/CN=mock", "-CA", self.certificate, "-CAkey", key]
        options += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
        options += ["-out", leaf, "-keyout", f"{leaf}.key"]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(leaf, f"{leaf}.key")
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self) -> None:
        # The base class would look the address up in DNS.
        TCPServer.server_bind(self)

    def handle_error(self, request: object, client_address: object) -> None:
        """Stays quiet when an agent exits with a connection open."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
