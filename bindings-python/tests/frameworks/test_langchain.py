import cagekit
import pytest
from langchain.agents import create_agent
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from scripted import scripted, tool_messages

EXAMPLES = {
    "shell_exec": {"command": "echo hi"},
    "file_read": {"path": "a"},
    "file_write": {"path": "b", "content": "b"},
    "file_list": {"path": "."},
    "file_edit": {"path": "a", "old": "a", "new": "b"},
    "file_search": {"pattern": "a"},
    "code_run": {"code": "1 + 1"},
    "package_install": {"packages": ["--refused"]},
    "http_request": {"url": "https://denied.test"},
    "process_start": {"command": "true"},
    "process_list": {},
    "process_read": {"id": 1},
    "process_write": {"id": 1, "text": "a"},
    "process_kill": {"id": 1},
}


class EveryTool:
    @pytest.fixture(autouse=True, params=EXAMPLES)
    def _choose(self, request):
        with cagekit.Sandbox(files={"a": "a"}, network=[]) as sb:
            tools = {tool.name: tool for tool in cagekit.langchain.tools(sb)}
            assert set(tools) == set(EXAMPLES)
            self.chosen = tools[request.param]
            yield

    @property
    def tool_constructor(self):
        return self.chosen

    @property
    def tool_invoke_params_example(self):
        return EXAMPLES[self.chosen.name]


class TestUnit(EveryTool, ToolsUnitTests):
    pass


class TestIntegration(EveryTool, ToolsIntegrationTests):
    pass


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_works_and_is_told_of_a_refusal(sb, is_async):
    model = scripted(
        ("file_write", {"path": "main.py", "content": "print(6 * 7)"}),
        ("shell_exec", {"command": "rm -rf /"}),
        ("shell_exec", {"unknown": "ls"}),
        ("shell_exec", {"command": "python3 main.py"}),
        ("code_run", {"code": "import matplotlib.pyplot as p; p.plot([1])"}),
    )
    agent = create_agent(model, cagekit.langchain.tools(sb))
    request = {"messages": "Go."}
    replies = tool_messages(await agent.ainvoke(request) if is_async else agent.invoke(request))
    assert [reply.status for reply in replies] == [
        "success",
        "error",
        "error",
        "success",
        "success",
    ]
    assert "refused" in replies[1].content
    assert "unknown" in replies[2].content
    assert "42" in replies[3].content
    assert replies[4].content_blocks[1]["base64"].startswith("iVBOR")


@pytest.mark.parametrize("odd", [float("nan"), 1 << 70, "\ud800", "\0"])
def test_an_odd_argument_is_the_models_error(sb, odd):
    call = {"type": "tool_call", "id": "1", "name": "shell_exec", "args": {"command": odd}}
    (shell,) = (tool for tool in cagekit.langchain.tools(sb) if tool.name == "shell_exec")
    assert shell.invoke(call).status == "error"


def test_the_model_sees_each_schema_as_it_is(sb):
    for tool, definition in zip(cagekit.langchain.tools(sb), sb.tool_definitions(), strict=True):
        shown = convert_to_openai_tool(tool)["function"]["parameters"]
        assert shown["properties"] == definition["input_schema"]["properties"]


async def test_a_tool_has_both_forms_of_its_sandbox(sb):
    tool = cagekit.langchain.tools(sb)[0]
    tool.blocking.files.write("a", "shared")
    assert await tool.awaiting.files.read_text("a") == "shared"
