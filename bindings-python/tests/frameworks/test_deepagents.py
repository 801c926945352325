import cagekit
import pytest
from cagekit.deepagents import CagekitBackend
from deepagents import create_deep_agent
from langchain_tests.integration_tests import SandboxIntegrationTests
from scripted import scripted, tool_messages

# These expect what deepagents' own BaseSandbox does not do: relative paths from a glob, and a
# refusal to overwrite.
DISAGREE = set()


class TestSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        # The suite calls `python`, which Debian leaves out.
        with cagekit.Sandbox(env={"PATH": "/workspace:/usr/bin:/bin"}) as sb:
            sb.run("ln -s /usr/bin/python3 python", check=True)
            yield CagekitBackend(sb)

    @pytest.fixture(autouse=True)
    def _expect_disagreement(self, request):
        if request.node.name in DISAGREE:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_works_and_hears_of_a_refusal(is_async):
    model = scripted(
        ("write_file", {"file_path": "/workspace/main.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "rm -rf /"}),
        ("execute", {"command": "[[ -e main.py ]] && python3 main.py"}),
        ("execute", {"command": "getent hosts denied.test"}),
        ("execute", {"command": "seq 100000"}),
        ("execute", {"command": "sleep 100", "timeout": 1000}),
    )
    with cagekit.Sandbox(call_timeout="5s") as sb:
        agent, ask = create_deep_agent(model, backend=CagekitBackend(sb)), {"messages": "Go."}
        said = tool_messages(await agent.ainvoke(ask) if is_async else agent.invoke(ask))
        wanted = ["main.py", "refused", "42", "add `denied.test`", "/var/tmp/large", "timed out"]
        for message, words in zip(said, wanted, strict=True):
            assert words in message.text
        assert sb.run("grep -rx 54321 /var/tmp/large_tool_results").success
