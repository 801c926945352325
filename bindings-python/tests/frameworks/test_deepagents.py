import cagekit
import pytest
from cagekit.deepagents import CagekitBackend
from deepagents import create_deep_agent
from langchain_tests.integration_tests import SandboxIntegrationTests
from scripted import scripted, tool_messages

# These tests expect what deepagents' own BaseSandbox does not do: relative paths and folders from a
# glob, and a refusal to overwrite.
EXPECTED_FAILURES = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


class TestSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        # The suite calls `python`, which Debian leaves out.
        with cagekit.Sandbox(env={"PATH": "/workspace:/usr/bin:/bin"}) as sb:
            sb.run("ln -s /usr/bin/python3 python", check=True)
            yield CagekitBackend(sb)

    @pytest.fixture(autouse=True)
    def _mark_expected_failure(self, request):
        if request.node.name in EXPECTED_FAILURES:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_works_and_is_told_of_a_refusal(is_async):
    model = scripted(
        ("write_file", {"file_path": "/workspace/main.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "rm -rf /"}),
        ("execute", {"command": "[[ -e main.py ]] && python3 main.py"}),
        ("execute", {"command": "getent hosts denied.test"}),
        ("execute", {"command": "seq 100000"}),
        ("execute", {"command": "sleep 100", "timeout": 1000}),
    )
    with cagekit.Sandbox(call_timeout="5s") as sb:
        agent = create_deep_agent(model, backend=CagekitBackend(sb))
        request = {"messages": "Go."}
        replies = tool_messages(await agent.ainvoke(request) if is_async else agent.invoke(request))
        expected = ["main.py", "refused", "42", "add `denied.test`", "/var/tmp/large", "timed out"]
        for message, phrase in zip(replies, expected, strict=True):
            assert phrase in message.text
        assert sb.run("grep -rx 54321 /var/tmp/large_tool_results").success


def test_an_odd_argument_is_the_models_error(sb):
    backend = CagekitBackend(sb)
    for command, timeout in ("\ud800", None), ("\0", None), ("true", -1):
        assert backend.execute(command, timeout=timeout).exit_code == 126
    assert backend.upload_files([("/workspace/\ud800", b"")])[0].error


async def test_an_edit_reaches_every_place_whatever_its_line_end(sb):
    backend = CagekitBackend(sb)
    path = f"{sb.workdir}/mixed"
    sb.files.write(path, b"a\nb\na\r\nb\r\na\nb\n")
    assert "multiple" in backend.edit(path, "a\nb", "x").error
    assert backend.edit(path, "a\nb", "x\ny", replace_all=True).occurrences == 3
    assert (await backend.aedit(path, "x\ny", "1\n2", replace_all=True)).occurrences == 3
    assert "not found" in (await backend.aedit(path, "x", "y")).error
    assert sb.files.read(path) == b"1\n2\n1\r\n2\r\n1\n2\n"


def test_a_policy_without_a_shell_is_refused():
    with pytest.raises(cagekit.ConfigError, match="shell_exec"):
        CagekitBackend(cagekit.Sandbox(tools=["file_read"]))
