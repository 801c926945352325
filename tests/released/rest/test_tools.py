"""Listing a profile's tools, and making a model's tool calls."""

import base64

from rest_client import answer, assert_includes, assert_refused

TOOLS = {
    "shell_exec",
    "file_read",
    "file_write",
    "file_list",
    "file_edit",
    "file_search",
    "code_run",
    "package_install",
    "http_request",
    "process_start",
    "process_list",
    "process_read",
    "process_kill",
}


def listed(api, **query):
    tools = answer(api.get("/api/v1/tools", params=query))["tools"]
    return {tool["name"]: tool for tool in tools}


def test_a_profiles_tools_are_listed(api):
    tools = listed(api)
    assert tools.keys() >= TOOLS
    assert tools["shell_exec"]["description"]
    assert "command" in tools["shell_exec"]["input_schema"]["properties"]
    assert listed(api, profile="default") == tools
    assert listed(api, profile="small").keys() == {"file_read", "file_list"}
    refused = api.get("/api/v1/tools", params={"profile": "no-such-profile"})
    assert_refused(refused, 400, "InvalidArgument")


def test_a_call_gives_text_and_details(sandbox):
    result = sandbox.tool("shell_exec", command="echo $((6 * 7))")
    assert "42" in result["text"]
    assert_includes(result, {"is_error": False, "images": []})
    assert_includes(result["details"], {"exit_code": 0, "signal": None, "timed_out": False})
    assert_includes(result["details"], {"limit": None, "stdout_bytes": 3, "stderr_bytes": 0})
    failed = sandbox.tool("shell_exec", command="exit 3")
    assert (failed["is_error"], failed["details"]["exit_code"]) == (True, 3)


def test_the_other_tools_give_details(api, web):
    sandbox = api.start(profile="online")

    def check(expected, tool, **arguments):
        assert_includes(sandbox.tool(tool, **arguments)["details"], expected)

    check({"bytes": 4}, "file_write", path="file", content="a a\n")
    check({"replacements": 2}, "file_edit", path="file", old="a", new="b", replace_all=True)
    check({"offset": 2, "bytes": 2}, "file_read", path="file", byte_offset=2)
    check({"entries": 1}, "file_list")
    check({"matches": 1, "truncated": False}, "file_search", pattern="b b")
    check({"status": 200, "truncated": False}, "http_request", url=f"http://{web.address}/")
    id = sandbox.tool("process_start", command="sleep 1000")["details"]["id"]
    check({"id": id, "exit": None}, "process_read", id=id, wait=0)
    assert sandbox.tool("process_kill", id=id)["details"]["exit"]["exit_code"] == 137


def test_arguments_may_be_json_text_or_left_out(sandbox):
    call = {"tool": "file_write", "arguments": '{"path": "made", "content": ""}'}
    answer(sandbox.request("POST", "/tools/execute", json=call))
    result = answer(sandbox.request("POST", "/tools/execute", json={"tool": "file_list"}))
    assert "made" in result["text"]


def test_a_refusal_is_a_result_for_the_model(api):
    sandbox = api.start(deny_commands=["touch"])
    assert sandbox.tool("shell_exec", command="touch made")["is_error"] is True
    assert sandbox.tool("no_such_tool")["is_error"] is True
    assert sandbox.sh("ls") == ""
    assert_refused(sandbox.request("POST", "/tools/execute", json={}), 400, "InvalidArgument")


def test_a_figure_is_a_png_in_base64(sandbox):
    result = sandbox.tool("code_run", code="import matplotlib.pyplot as plt; plt.plot([1, 2])")
    [image] = result["images"]
    assert base64.b64decode(image).startswith(b"\x89PNG")
