"""Every tool of `cagekit mcp`, with every argument."""

import base64
import re
import zipfile

import pytest

from command import eventually
from mcp_client import over_stdio

# Each tool's required arguments, and then its optional ones.
TOOLS = {
    "shell_exec": ({"command"}, {"cwd", "timeout"}),
    "file_read": ({"path"}, {"start_line", "max_lines", "byte_offset"}),
    "file_write": ({"path", "content"}, set()),
    "file_list": (set(), {"path", "recursive", "skip"}),
    "file_edit": ({"path", "old", "new"}, {"replace_all"}),
    "file_search": (set(), {"pattern", "glob", "path", "ignore_case"}),
    "code_run": ({"code"}, {"language", "timeout"}),
    "package_install": ({"packages"}, {"manager"}),
    "http_request": ({"url"}, {"method", "headers", "body"}),
    "process_start": ({"command"}, {"cwd"}),
    "process_list": (set(), set()),
    "process_read": ({"id"}, {"wait"}),
    "process_kill": ({"id"}, set()),
}


@pytest.fixture
def client(cagekit):
    with over_stdio(cagekit, "-w", cagekit.project) as client:
        yield client


def test_every_tool_is_listed_with_its_arguments(client):
    listed = {tool["name"]: tool for tool in client.request("tools/list")["tools"]}
    for name, (required, optional) in TOOLS.items():
        schema = listed[name]["inputSchema"]
        assert listed[name]["description"]
        assert schema["type"] == "object"
        assert set(schema.get("properties", {})) >= required | optional
        assert set(schema.get("required", [])) <= required


def test_a_wrong_call_is_a_result_for_the_model(client):
    assert "no_such_tool" in client.text("no_such_tool", is_error=True)
    assert "command" in client.text("shell_exec", is_error=True)


def test_shell_exec(cagekit, client):
    cagekit.write("project/folder/name", "inner")
    assert "inner" in client.text("shell_exec", command="cat name", cwd="folder")
    assert "42" in client.text("shell_exec", command="echo $((6 * 7)) >&2; false", is_error=True)
    client.text("shell_exec", command="sleep 100", timeout=0.1, is_error=True)


def test_file_write_and_file_read(cagekit, client):
    lines = ["alpha", "bravo", "charlie"]
    client.text("file_write", path="folder/file", content="\n".join(lines))
    assert (cagekit.project / "folder/file").read_text() == "alpha\nbravo\ncharlie"

    def read(**arguments):
        text = client.text("file_read", path="folder/file", **arguments)
        return [line for line in lines if line in text]

    assert read() == lines
    assert read(start_line=2) == ["bravo", "charlie"]
    assert read(max_lines=1) == ["alpha"]
    assert read(byte_offset=12) == ["charlie"]
    assert "missing" in client.text("file_read", path="missing", is_error=True)


def test_file_list(cagekit, client):
    for path in "alpha/charlie", "bravo":
        cagekit.write(f"project/{path}", "")

    def listed(**arguments):
        text = client.text("file_list", **arguments)
        return [name for name in ("alpha", "bravo", "charlie") if name in text]

    assert listed() == ["alpha", "bravo"]
    assert listed(recursive=True) == ["alpha", "bravo", "charlie"]
    assert len(listed(skip=1)) == 1
    assert listed(path="alpha")[-1] == "charlie"


def test_file_edit(cagekit, client):
    file = cagekit.write("project/file", "one two two")
    client.text("file_edit", path="file", old="one", new="1")
    client.text("file_edit", path="file", old="two", new="2", is_error=True)
    assert file.read_text() == "1 two two"
    client.text("file_edit", path="file", old="two", new="2", replace_all=True)
    assert file.read_text() == "1 2 2"


def test_file_search(cagekit, client):
    files = {"alpha.py": "needle", "bravo.txt": "NEEDLE", "folder/charlie.txt": "needle"}
    for path, text in files.items():
        cagekit.write(f"project/{path}", text)

    def found(**arguments):
        text = client.text("file_search", **arguments)
        return [name for name in ("alpha", "bravo", "charlie") if name in text]

    assert found(pattern="ne+dle") == ["alpha", "charlie"]
    assert found(pattern="needle", ignore_case=True) == ["alpha", "bravo", "charlie"]
    assert found(pattern="needle", path="folder") == ["charlie"]
    assert found(glob="*.py") == ["alpha"]


def test_code_run_keeps_each_languages_state(client):
    for language, first, second in [
        ("python", "x = 6", "x * 7"),
        ("node", "var x = 6", "x * 7"),
        ("bash", "x=6", "echo $((x * 7))"),
    ]:
        client.text("code_run", code=first, language=language)
        assert "42" in client.text("code_run", code=second, language=language)
    assert "ZeroDivisionError" in client.text("code_run", code="1 / 0", is_error=True)
    client.text("code_run", code="import time; time.sleep(100)", timeout=0.2, is_error=True)


def test_code_run_returns_a_figure_as_an_image(client):
    result = client.call("code_run", code="import matplotlib.pyplot as plt; plt.plot([1, 2])")
    [image] = [block for block in result["content"] if block["type"] == "image"]
    assert image["mimeType"] == "image/png"
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")


def test_package_install_uses_pip_by_default(cagekit, client):
    name = "sample-1-py3-none-any.whl"
    with zipfile.ZipFile(cagekit.project / name, "w") as wheel:
        wheel.writestr("sample.py", "answer = 42")
        wheel.writestr(
            "sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1"
        )
        wheel.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("sample-1.dist-info/RECORD", "")
    client.text("package_install", packages=[f"./{name}"])
    assert "42" in client.text("code_run", code="import sample; sample.answer")


def test_package_install_can_use_npm(cagekit, client):
    cagekit.write("project/source/package.json", '{"name": "sample", "version": "1.0.0"}')
    client.text("package_install", packages=["./source"], manager="npm")
    assert "1.0.0" in client.text("file_read", path="node_modules/sample/package.json")


def test_http_request_keeps_to_the_network_policy(cagekit, client, web):
    url = f"http://{web.address}/"
    client.text("http_request", url=url, is_error=True)
    with over_stdio(cagekit, "-n", web.address) as allowed:
        assert "hello" in allowed.text("http_request", url=url)
        allowed.text("http_request", url=url, method="POST", headers={"X-Key": "key"}, body="body")
    assert web.requests == [("GET", None, ""), ("POST", "key", "body")]


def test_the_process_tools(cagekit, client):
    cagekit.write("project/folder/name", "inner\n")
    script = "until [ -e go ]; do sleep 0.02; done; cat name; sleep 1000"
    command = f"flock ../lock sh -c '{script}'"
    started = client.text("process_start", command=command, cwd="folder")
    # MCP gives a model only the text, so each number in it is tried as the id.
    for id in map(int, re.findall(r"\d+", started)):
        if not client.call("process_read", id=id, wait=0).get("isError"):
            break
    (cagekit.project / "folder/go").touch()
    eventually(lambda: "inner" in client.text("process_read", id=id, wait=1))
    assert "inner" not in client.text("process_read", id=id, wait=0)
    assert "flock" in client.text("process_list")
    client.text("shell_exec", command="flock --nonblock lock true", is_error=True)
    client.text("process_kill", id=id)
    assert "free" in client.text("shell_exec", command="flock lock echo free")
