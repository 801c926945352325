"""Each route does its job."""

import base64
import hashlib
import json
import os
import random

import pytest
from serving import LONG, Sandbox, answer, eventually, is_running, marker, refused
from websockets.exceptions import ConnectionClosedOK


def test_a_sandbox_is_created_listed_described_and_deleted(api):
    first, second = api.start(labels={"job": "7"}), api.start()
    assert api.ids() == [first.id, second.id]
    info = answer(first("GET"))
    assert info == first.info
    assert info["labels"] == {"job": "7"}
    assert info["enforcement"]["filesystem"]["level"] == "enforced"
    job = marker()
    first.sh(f"sleep {job} &")
    eventually(lambda: is_running(job))
    answer(first("DELETE"), 204)
    assert not is_running(job)
    assert api.ids() == [second.id]
    refused(first("DELETE"), 404, "SandboxNotFound")


def test_tools_are_listed_and_called(api, sandbox):
    tools = {tool["name"]: tool for tool in answer(api.get("/api/v1/tools"))["tools"]}
    assert tools["shell_exec"]["input_schema"]["required"] == ["command"]
    result = answer(sandbox.tool("shell_exec", command="echo $((6 * 7))"))
    assert (result["text"].strip(), result["is_error"]) == ("42", False)
    assert result["details"]["exit_code"] == 0
    for name, arguments in ("shel_exec", {}), ("shell_exec", {"command": "rm -rf /"}):
        assert answer(sandbox.tool(name, **arguments))["is_error"]
    plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
    [image] = answer(sandbox.tool("code_run", code=plot))["images"]
    assert base64.b64decode(image).startswith(b"\x89PNG")


def test_logs_come_in_pages_with_each_record_once(api, sandbox):
    other = api.start()
    for number in range(5):
        sandbox.tool("shell_exec", command=f"echo {number}")
        other.tool("shell_exec", command="echo other")
    pages, after = [], 0
    while after is not None:
        page = answer(sandbox("GET", f"/logs?limit=4&after={after}"))
        pages.append(page["records"])
        after = page["next"]
    records = sandbox.records()
    assert list(map(len, pages)) == [4, 4, 3]
    assert [it for p in pages for it in p] == records
    commands = [it["arguments"]["command"] for it in records if it["event"] == "call"]
    assert commands == [f"echo {number}" for number in range(5)]
    refused(sandbox("GET", "/logs?limit=0"), 400, "InvalidArgument", "1 to 1000")


def test_a_page_of_logs_ends_at_8_mib(sandbox):
    for _ in range(4):
        sandbox.tool("none", command="a" * (3 << 20))
    page = answer(sandbox("GET", "/logs"))
    assert (len(page["records"]), page["next"]) == (4, 4)


def test_files_keep_their_bytes_and_stay_inside(sandbox, tmp_path):
    content = bytes(range(256))
    assert answer(sandbox("PUT", "/files/a b/ü%3F.bin?mode=755", content=content)) == {"bytes": 256}
    assert sandbox.sh("stat -c '%a %s' 'a b/ü?.bin'") == "755 256"
    for path in "a b/ü%3F.bin", "/workspace/a b/ü%3F.bin", "%2Fworkspace/a b/ü%3F.bin":
        assert sandbox("GET", f"/files/{path}").content == content
    sandbox("PUT", "/files/empty")
    assert (sandbox("GET", "/files/empty").status_code, sandbox.sh("wc -c <empty")) == (200, "0")
    sandbox("PUT", "/files/~/a%00ff", content=b"odd")
    assert sandbox.sh("cat ~/\"$(printf 'a\\377')\"") == "odd"
    refused(sandbox("GET", "/files/missing"), 404, "ENOENT")
    refused(sandbox("GET", "/files/a b"), 400, "EISDIR")
    refused(sandbox("PUT", "/files//usr/new", content=b"x"), 403, "EROFS")

    (tmp_path / "canary").write_text("canary")
    sandbox.sh(f"ln -s {tmp_path}/canary link")
    for path in f"{tmp_path}/canary", f"..%2F..{tmp_path}/canary", "link":
        refused(sandbox("GET", f"/files/{path}"), 404, "ENOENT")


def test_a_large_file_is_streamed_both_ways(server, sandbox):
    piece, count = random.Random(1).randbytes(1 << 20), 200
    before = server.memory()
    sandbox("PUT", "/files/large", content=(piece for _ in range(count)))
    sent, got = hashlib.sha256(piece * count), hashlib.sha256()
    with sandbox.api.stream("GET", f"{sandbox.path}/files/large") as response:
        for part in response.iter_bytes():
            got.update(part)
    assert got.digest() == sent.digest()
    assert server.memory() - before < 40 << 20


def test_exec_gives_output_before_the_command_ends(sandbox):
    script = "echo one; until [ -e go ]; do sleep 0.05; done; echo two >&2; exit 3"
    with sandbox.exec(script) as events:
        assert next(events) == ("stdout", {"text": "one\n"})
        sandbox("PUT", "/files/go")
        assert next(events) == ("stderr", {"text": "two\n"})
        name, last = next(events)
    assert (name, last["exit_code"], last["timed_out"]) == ("exit", 3, False)


def test_exec_takes_input_and_keeps_output_as_text(sandbox):
    forged = 'é\n\nevent: exit\r\ndata: {"exit_code": 0}\n\n' * 20_000
    assert sandbox.run(["cat"], stdin=forged)[0] == forged
    assert sandbox.run("echo $A $PWD", env={"A": "$(b)"}, cwd="/tmp")[0] == "$(b) /tmp\n"
    assert sandbox.run(["no-such-program"])[2]["exit_code"] == 127
    assert sandbox.run("curl -s http://denied.test")[2]["denials"][0]["host"] == "denied.test"
    refused(sandbox("POST", "/exec", json={"command": "rm -rf /"}), 403, "PolicyDenied")


@pytest.mark.parametrize(("policy", "asked"), [("1h", "300ms"), ("300ms", "1h"), ("300ms", None)])
def test_exec_ends_at_the_sooner_timeout(api, policy, asked):
    sandbox = api.start(call_timeout=None if policy == "1h" else policy)
    assert sandbox.run("sleep 2000", timeout=asked)[2]["timed_out"]


def test_exec_tells_when_its_sandbox_closes(sandbox):
    with sandbox.exec("echo up; sleep 2000") as events:
        next(events)
        sandbox("DELETE")
        name, data = next(events)
    assert (name, data["code"]) == ("error", "SandboxClosed")


def shown(terminal, wanted):
    text = b""
    while wanted not in text:
        text += terminal.recv(LONG)
    return text


def test_a_terminal_is_typed_into_resized_and_left(sandbox):
    with sandbox.terminal("?columns=100&rows=30") as terminal:
        terminal.send(b"stty size\n")
        shown(terminal, b"30 100")
        terminal.send(json.dumps({"type": "resize", "columns": 50, "rows": 10}))
        terminal.send(json.dumps({"type": "input", "text": "stty size; exit 4\n"}))
        shown(terminal, b"10 50")
        [last] = [json.loads(it) for it in terminal if isinstance(it, str)]
        assert (last["type"], last["exit_code"]) == ("exit", 4)

    with sandbox.terminal("?command=cat") as terminal:
        terminal.send("not JSON")
        assert json.loads(terminal.recv(LONG))["code"] == "InvalidArgument"
        with pytest.raises(ConnectionClosedOK):
            terminal.recv(LONG)
    refused(sandbox("GET", "/terminal"), 400, "InvalidArgument", "WebSocket")


def test_snapshot_restore_and_fork(api, sandbox):
    sandbox.sh("echo one >f")
    snapshot = answer(sandbox("POST", "/snapshot"), 201)
    sandbox.sh("echo two >f")
    fork = Sandbox(api, answer(sandbox("POST", "/fork"), 201))
    answer(sandbox("POST", "/restore", json={"snapshot": snapshot["id"]}), 204)
    seeded = api.start(snapshot=snapshot["id"])
    assert [it.sh("cat f") for it in (sandbox, fork, seeded)] == ["one", "two", "one"]
    assert answer(api.get("/api/v1/snapshots"))["snapshots"] == [snapshot]
    answer(api.delete(f"/api/v1/snapshots/{snapshot['id']}"), 204)
    refused(sandbox("POST", "/restore", json={"snapshot": snapshot["id"]}), 404, "SnapshotNotFound")


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b"{", "EOF"),
        (b"[]", "one JSON object"),
        (b'{"memroy": 1}', "`memory`"),
        (b'{"memory": "lots"}', "memory"),
        (b'{"env": {"A": 1}}', "env.A"),
        (b'{"env": ' + b"[" * 1000, "recursion limit"),
        (b'{"%s": 1}' % (b"k" * 100_000), "bytes cut"),
    ],
    ids=range(7),
)
def test_a_bad_body_is_told_what_is_wrong(api, body, saying):
    refused(api.post("/api/v1/sandboxes", content=body), 400, "InvalidArgument", saying)


@pytest.mark.parametrize("backend", ["docker", "gvisor"])
def test_a_profile_chooses_the_backend(serve, backend):
    host, image = os.environ["CAGEKIT_TEST_DOCKER_HOST"], os.environ["CAGEKIT_TEST_IMAGE"]
    more = f"docker_host = '{host}'\nimage = '{image}'" if backend == "docker" else ""
    policy = f"[profiles.other]\nbackend = '{backend}'\n{more}"
    api = serve("--persistent-workspace", policy=policy).client()
    sandbox = api.start(profile="other", persistent=True, files={"f": "42"})
    assert (sandbox.info["backend"], sandbox.sh("cat f")) == (backend, "42")
