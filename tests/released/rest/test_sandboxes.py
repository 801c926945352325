"""Starting, describing, listing and closing sandboxes, and each field of a request for one."""

import pytest

from rest_client import SANDBOXES, answer, assert_includes, assert_refused, parse_time
from server import eventually

PROTECTIONS = [
    "filesystem",
    "network",
    "syscalls",
    "process_isolation",
    "memory",
    "cpus",
    "processes",
    "disk",
]
LIMITS = {
    "memory": "200MiB",
    "cpus": 1,
    "processes": 50,
    "disk": "20MiB",
    "call_timeout": "45s",
    "max_output": "1MiB",
    "lifetime": "1h",
    "idle_timeout": "10min",
}


def test_a_sandbox_is_described(api):
    sandbox = api.start(profile="small", labels={"team": "red"}, **LIMITS)
    listed = answer(api.get(SANDBOXES))["sandboxes"]
    for info in sandbox.info, answer(sandbox.request("GET")), *listed:
        expected = {"id": sandbox.id, "profile": "small", "backend": "landlock", "network": []}
        assert_includes(info, expected)
        assert info["persistent"] is False
        assert info["workdir"] == sandbox.sh("pwd") == "/workspace"
        assert info["labels"] == {"team": "red"}
        assert sorted(info["tools"]) == ["file_list", "file_read"]
        assert_includes(info["limits"], LIMITS)
        assert parse_time(info["closes"]) > parse_time(info["created"])
        assert info["enforcement"]["syscalls"]["level"] == "enforced"
        for name in PROTECTIONS:
            assert info["enforcement"][name]["level"]
            assert info["enforcement"][name]["detail"]


def test_an_empty_body_starts_the_default_profile(api):
    info = answer(api.post(SANDBOXES), 201)
    assert_includes(info, {"profile": "default", "closes": None, "tools": None, "labels": {}})


def test_sandboxes_are_listed_oldest_first_until_they_are_closed(api):
    first, second, third = (api.start() for _ in range(3))
    assert api.sandbox_ids() == [first.id, second.id, third.id]
    answer(second.request("DELETE"), 204)
    assert api.sandbox_ids() == [first.id, third.id]
    assert_refused(second.request("GET"), 404, "SandboxNotFound")
    assert_refused(second.request("DELETE"), 404, "SandboxNotFound")


def test_files_and_env_are_there_at_the_start(api):
    sandbox = api.start(files={"folder/file": "text "}, env={"NAME": "value"})
    assert sandbox.sh("cat folder/file; echo $NAME") == "text value"


def test_memory_ends_a_command_that_takes_more(api):
    take = "held = b'x' * (128 << 20)"
    assert api.start(memory="512MiB").run(["python3", "-Sc", take])["exit_code"] == 0
    # The command holds its memory, since a limit may be polled.
    hold = f"import time; {take}; time.sleep(1000)"
    result = api.start(memory="64MiB").run(["python3", "-Sc", hold])
    assert_includes(result, {"exit_code": 137, "limit": "memory"})


def test_processes_caps_how_many_exist(api):
    script = "for n in $(seq 30); do sleep 1000 >/dev/null 2>&1 & done; echo all"
    assert api.start(processes=100).sh(script) == "all"
    result = api.start(processes=10).run(script)
    assert result["stdout"] == ""
    assert "fork" in result["stderr"]


def test_disk_caps_private_files(api):
    content = bytes(4 << 20)
    answer(api.start(disk="16MiB").request("PUT", "/files/file", content=content))
    sandbox = api.start(disk="2MiB")
    assert "No space left" in sandbox.run("head -c 4M /dev/zero >file")["stderr"]
    assert_refused(sandbox.request("PUT", "/files/more", content=content[:8192]), 507, "ENOSPC")


def test_call_timeout_is_the_longest_timeout(api):
    assert api.start(call_timeout="100ms").run("sleep 1000", timeout="1h")["timed_out"] is True


def test_max_output_cuts_what_a_tool_gives(api):
    assert "\n500\n" in api.start().tool("shell_exec", command="seq 1000")["text"]
    cut = api.start(max_output="100B").tool("shell_exec", command="seq 1000")["text"]
    assert "\n500\n" not in cut
    assert "\n1000" in cut


@pytest.mark.parametrize("key", ["lifetime", "idle_timeout"])
def test_a_sandbox_expires(api, key):
    kept = api.start()
    api.start(**{key: "100ms"})
    eventually(lambda: api.sandbox_ids() == [kept.id])


def test_tools_chooses_some_of_the_profiles(api):
    sandbox = api.start(tools=["file_list"], files={"file": "text"})
    assert sandbox.info["tools"] == ["file_list"]
    assert sandbox.tool("file_list")["is_error"] is False
    assert sandbox.tool("file_read", path="file")["is_error"] is True
    assert api.start(files={"file": "text"}).tool("file_read", path="file")["is_error"] is False


def test_network_and_deny_network_narrow_the_profiles(api, web):
    fetch = f"curl -fsS http://{web.address} || echo unreachable"
    chosen = api.start(profile="online", network=[web.address])
    assert chosen.info["network"] == [web.address]
    assert chosen.sh(fetch) == "hello"
    assert api.start(profile="online", network=["one.test"]).sh(fetch) == "unreachable"
    assert api.start(profile="online", deny_network=[web.address]).sh(fetch) == "unreachable"
    assert len(web.requests) == 1


def test_deny_commands_refuses_a_command(api):
    sandbox = api.start(deny_commands=["touch denied"])
    refused = sandbox.request("POST", "/exec", json={"command": "touch denied"})
    assert_refused(refused, 403, "PolicyDenied")
    assert sandbox.sh("touch allowed; ls") == "allowed"


def test_deny_syscalls_refuses_a_system_call(api):
    program = ["python3", "-Sc", "import os; os.memfd_create('name')"]
    assert api.start().run(program)["exit_code"] == 0
    assert "Errno" in api.start(deny_syscalls=["memfd_create"]).run(program)["stderr"]


def test_require_refuses_a_protection_that_is_not_enforced(serve):
    api = serve("--landlock-mode", "bare").client()
    enforcement = api.start(require=["syscalls"]).info["enforcement"]
    assert enforcement["filesystem"]["detail"].startswith("bare mode")
    weak = next(name for name in PROTECTIONS if enforcement[name]["level"] != "enforced")
    assert_refused(api.post(SANDBOXES, json={"require": [weak]}), 400, "ConfigError")


def test_a_request_cannot_widen_its_profile(api):
    api.start(profile="small", memory="256MiB", tools=["file_read"], network=[])
    for wider in {"memory": "257MiB"}, {"tools": ["shell_exec"]}, {"network": ["one.test"]}:
        refused = api.post(SANDBOXES, json={"profile": "small", **wider})
        assert_refused(refused, 403, "PolicyDenied")


def test_a_wrong_request_starts_nothing(api, top):
    for request in (
        {"profile": "no-such-profile"},
        {"profile": "coding-agent"},
        {"no_such_key": 1},
        {"mounts": [str(top)]},
        {"memory": "plenty"},
    ):
        assert_refused(api.post(SANDBOXES, json=request), 400, "InvalidArgument")
    assert_refused(api.post(SANDBOXES, content="not JSON"), 400, "InvalidArgument")
    assert api.sandbox_ids() == []
