"""E2B's code interpreter SDK for Python."""

import asyncio
import base64
import shutil

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox


@pytest.fixture
def sandbox(server, use_server):
    use_server(server)
    return Sandbox.create(envs={"A": "sandbox"})


def test_cells_share_variables_and_report_errors(sandbox):
    first = sandbox.run_code("x = 6")
    assert (first.results, first.error, first.execution_count) == ([], None, 1)

    failed = sandbox.run_code("import sys; print('out'); print('é', file=sys.stderr); x / 0")
    assert (failed.logs.stdout, failed.logs.stderr) == (["out\n"], ["é\n"])
    assert (failed.error.name, failed.error.value) == ("ZeroDivisionError", "division by zero")
    assert "x / 0" in failed.error.traceback

    last = Sandbox.connect(sandbox.sandbox_id).run_code("x * 7")
    assert (last.text, last.execution_count) == ("42", 3)
    assert sandbox.run_code("!pwd").logs.stdout == ["/home/user\n"]


def test_an_indented_cell_runs_as_in_a_notebook(sandbox):
    assert sandbox.run_code("\n    if True:\n        x = 1\n\n    x + 1\n    ").text == "2"
    assert sandbox.run_code("    # A comment.\nif True:\n    x = 3\nx").text == "3"


def test_output_arrives_while_the_cell_runs(sandbox):
    seen = []

    def on_stdout(message):
        seen.append(message.line)
        sandbox.files.write("printed", "")

    def on_result(result):
        seen.append(result.text)
        sandbox.files.write("displayed", "")

    code = """
        import os, time
        print("one")
        while not os.path.exists("printed"): time.sleep(0.01)
        display(2)
        while not os.path.exists("displayed"): time.sleep(0.01)
        raise KeyError
    """
    sandbox.run_code(
        code, on_stdout=on_stdout, on_result=on_result, on_error=lambda e: seen.append(e.name)
    )
    assert seen == ["one\n", "2", "KeyError"]


def test_results_have_their_rich_forms(sandbox):
    code = r"""
        class Rich:
            def _repr_html_(self): return "<b>é</b>"
            def _repr_png_(self): return b"\x89PNG\r\n\x1a\n"
            def _repr_json_(self): return {"a": [1]}
        display({"text/markdown": "# Title", "text/csv": "a,b"}, raw=True)
        Rich()
    """
    shown, value = sandbox.run_code(code).results
    assert (shown.markdown, shown.extra) == ("# Title", {"text/csv": "a,b"})
    assert (value.html, value.json) == ("<b>é</b>", {"a": [1]})
    assert base64.b64decode(value.png) == b"\x89PNG\r\n\x1a\n"
    assert (shown.is_main_result, value.is_main_result) == (False, True)


def test_contexts_are_created_listed_restarted_and_removed(sandbox):
    context = sandbox.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert context.id in [each.id for each in sandbox.list_code_contexts()]
    assert sandbox.run_code("import os; x = 1; os.getcwd()", context=context).text == "/tmp"
    assert sandbox.run_code("x").error.name == "NameError"

    sandbox.restart_code_context(context)
    assert sandbox.run_code("x", context=context).error.name == "NameError"
    assert sandbox.run_code("import os; os.getcwd()", context=context).text == "/tmp"

    sandbox.remove_code_context(context)
    assert context.id not in [each.id for each in sandbox.list_code_contexts()]
    with pytest.raises(e2b.NotFoundException):
        sandbox.run_code("1", context=context)
    with pytest.raises(e2b.SandboxException, match="no folder"):
        sandbox.create_code_context(cwd="/missing")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; print(os.environ['A'])"),
        ("javascript", "console.log(process.env.A)"),
        ("bash", "echo $A"),
    ],
)
def test_a_cells_variables_last_for_that_cell(sandbox, language, code):
    if language == "javascript" and not shutil.which("node", path="/usr/bin"):
        pytest.skip("the system has no Node")
    assert sandbox.run_code(code, language, envs={"A": "cell"}).logs.stdout == ["cell\n"]
    assert sandbox.run_code(code, language).logs.stdout == ["sandbox\n"]


def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(sandbox):
    sandbox.run_code("import time; x = 42")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("time.sleep(1000)", timeout=0.5)
    assert sandbox.run_code("x").text == "42"


def test_the_end_of_an_interpreter_or_a_sandbox_is_reported(sandbox):
    assert "variables are gone" in "".join(sandbox.run_code("import os; os._exit(1)").logs.stderr)
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("print(1)\nwhile True: pass", on_stdout=lambda _: sandbox.kill())
    with pytest.raises(e2b.TimeoutException, match="was not found"):
        sandbox.run_code("1")


def test_contexts_run_at_the_same_time_in_the_async_sdk(server, use_server):
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.commands.run("mkfifo pipe")
            shell = await sandbox.create_code_context(language="bash")
            read, _ = await asyncio.gather(
                sandbox.run_code("open('pipe').read()"),
                sandbox.run_code("printf 42 >pipe", context=shell),
            )
            return read.text

    use_server(server)
    assert asyncio.run(work()) == "42"


def test_the_traffic_token_manages_contexts_but_runs_nothing(server, sandbox):
    stranger = server.client(token=None)
    headers = {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Traffic-Access-Token": sandbox.traffic_access_token,
    }
    assert stranger.get("/contexts", headers=headers).status_code == 200
    assert stranger.post("/execute", headers=headers, json={"code": "1"}).status_code == 401
    headers["E2b-Sandbox-Id"] = Sandbox.create().sandbox_id
    assert stranger.get("/contexts", headers=headers).status_code == 401
