"""Each framework accepts every tool's schema, and passes the tools' images on to its model."""

import cagekit
import pytest
from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call
from deepagents import create_deep_agent
from inspect_ai import Task
from inspect_ai import eval as evaluate
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from langchain.agents import create_agent
from pictures import PNG, PNG_BASE64
from scripted import scripted, tool_messages

SHOW = f"display({{'image/png': '{PNG_BASE64}'}}, raw=True)"
EDITS = [{"old": "a", "new": "b"}, {"old": "b", "new": "c", "replace_all": True}]
CALLS = [
    ("file_edit", {"path": "note", "edits": EDITS}),
    ("file_read", {"path": "dot.png"}),
    ("code_run", {"code": SHOW}),
    ("browser_screenshot", {}),
    ("code_run", {"code": f"{SHOW}\n1 / 0"}),
]
# Every PNG file starts like this in Base64.
PNG_START = "iVBORw0KGgo"
URL_START = f"data:image/png;base64,{PNG_START}"


@pytest.fixture
def sb():
    files = {"note": "a", "dot.png": PNG}
    with cagekit.Sandbox(tools=["default", "browser"], files=files) as sandbox:
        yield sandbox


def test_langchain(sb):
    agent = create_agent(scripted(*CALLS), cagekit.langchain.tools(sb))
    edited, *shown = tool_messages(agent.invoke({"messages": "Go."}))
    assert isinstance(edited.content, str)
    assert sb.files.read_text("note") == "c"
    assert [reply.status for reply in shown] == ["success", "success", "success", "error"]
    for reply in shown:
        text, image = reply.content_blocks
        assert (text["type"], image["mime_type"]) == ("text", "image/png")
        assert image["base64"].startswith(PNG_START)


def test_deep_agents(sb):
    model = scripted(("read_file", {"file_path": "/workspace/dot.png"}), CALLS[2])
    backend = cagekit.deepagents.CagekitBackend(sb)
    agent = create_deep_agent(model, cagekit.langchain.tools(sb), backend=backend)
    read, drawn = tool_messages(agent.invoke({"messages": "Go."}))
    assert read.content_blocks[-1]["base64"] == PNG_BASE64
    assert drawn.content_blocks[-1]["base64"].startswith(PNG_START)


async def test_the_openai_agents_sdk(sb):
    steps = [[function_call(*call, call_id=str(index))] for index, call in enumerate(CALLS)]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    agent = Agent(name="coder", model=model, tools=cagekit.openai_agents.tools(sb))
    await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))

    offered = [tool.params_json_schema for tool in model.calls[0].tools]
    assert offered == [definition["input_schema"] for definition in sb.tool_definitions()]
    edited, *shown = (item["output"] for item in model.calls[-1].input if "output" in item)
    assert isinstance(edited, str)
    assert sb.files.read_text("note") == "c"
    assert [text["text"].startswith("Error:") for text, _ in shown] == [False, False, False, True]
    assert all(image["image_url"].startswith(URL_START) for _, image in shown)


def test_inspect(sb, tmp_path):
    (tmp_path / "policy.toml").write_text("tools = ['default', 'browser']")
    (tmp_path / "dot.png").write_bytes(PNG)
    calls = [*CALLS, ("shell_exec", {"command": "cat note"})]
    outputs = [ModelOutput.for_tool_call("mockllm", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm", "done"))
    seen = {}

    def answer(messages, tools, *_settings):
        seen["tools"] = [tool.name for tool in tools]
        seen["messages"] = messages
        output = outputs.pop(0)
        # Otherwise the mock counts tokens, with a table that it downloads.
        output.usage = ModelUsage()
        return output

    task = Task(
        dataset=[Sample("Go.", files={"note": "a", "dot.png": str(tmp_path / "dot.png")})],
        solver=[use_tools(cagekit.inspect.tools()), generate()],
        sandbox=("cagekit", str(tmp_path / "policy.toml")),
    )
    model = get_model("mockllm/model", custom_outputs=answer)
    (log,) = evaluate(task, model=model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error

    assert seen["tools"] == [definition["name"] for definition in sb.tool_definitions()]
    edited, *_, failed, printed = (reply for reply in seen["messages"] if reply.role == "tool")
    assert (edited.error, printed.content.split()[0]) == (None, "c")
    # For this model, Inspect moves each image to a message of the user's.
    parts = [part for message in seen["messages"] for part in message.content_list]
    images = [part.image for part in parts if part.type == "image"]
    assert [image.startswith(URL_START) for image in images] == [True] * 3
    assert "ZeroDivisionError" in failed.error.message
