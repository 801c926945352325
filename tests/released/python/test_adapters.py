"""The adapters for LangChain, the OpenAI Agents SDK and Deep Agents, called with no model."""

import base64
import json

import cagekit
import pytest

ALLOWED = {"command": "echo $((6 * 7))"}
REFUSED = {"command": "touch note"}


@pytest.fixture
async def shell_only(start):
    """A sandbox whose one tool is `shell_exec`, and which refuses `touch`."""
    return await start(tools="shell_exec", deny_commands="touch")


@pytest.fixture
async def painter(start, png):
    """A sandbox with the tool `paint`, which gives an image."""

    def paint(_arguments, _context):
        return cagekit.ToolResult("painted", images=[png])

    schema = {"type": "object", "properties": {}}
    return await start(custom_tools=[cagekit.Tool("paint", "Paints a pixel.", schema, paint)])


def tool_call(name, arguments):
    return {"type": "tool_call", "id": "1", "name": name, "args": arguments}


async def test_langchain_gets_the_policys_tools(shell_only):
    (tool,) = cagekit.langchain.tools(shell_only)
    assert tool.name == "shell_exec"
    assert "command" in tool.args
    assert "42" in tool.invoke(ALLOWED)
    assert "42" in await tool.ainvoke(ALLOWED)
    assert tool.invoke(tool_call(tool.name, ALLOWED)).status == "success"
    assert tool.invoke(tool_call(tool.name, REFUSED)).status == "error"


async def test_langchain_gets_images(painter, png):
    (tool,) = [tool for tool in cagekit.langchain.tools(sandbox=painter) if tool.name == "paint"]
    message = await tool.ainvoke(tool_call("paint", {}))
    (image,) = [block for block in message.content if block["type"] == "image"]
    assert base64.b64decode(image["base64"]) == png


async def test_the_openai_agents_sdk_gets_the_policys_tools(shell_only):
    (tool,) = cagekit.openai_agents.tools(shell_only)
    assert tool.name == "shell_exec"
    assert "command" in tool.params_json_schema["properties"]
    assert "42" in await tool.on_invoke_tool(None, json.dumps(ALLOWED))
    assert (await tool.on_invoke_tool(None, json.dumps(REFUSED))).startswith("Error:")


async def test_the_openai_agents_sdk_gets_images(painter, png):
    tools = cagekit.openai_agents.tools(sandbox=painter)
    (tool,) = [tool for tool in tools if tool.name == "paint"]
    (image,) = [part for part in await tool.on_invoke_tool(None, "{}") if part.type == "image"]
    assert image.image_url.endswith(base64.b64encode(png).decode())


async def test_a_deep_agent_runs_commands(shell_only):
    backend = cagekit.deepagents.CagekitBackend(shell_only)
    assert backend.id == shell_only.id
    ran = backend.execute("printf done")
    assert (ran.output, ran.exit_code, ran.truncated) == ("done", 0, False)
    assert backend.execute(command="exit 3", timeout=60).exit_code == 3
    assert (await backend.aexecute(command="exit 3", timeout=60)).exit_code == 3
    assert (await backend.aexecute("touch note")).exit_code != 0
    assert backend.execute("ls").output == ""


async def test_a_deep_agent_moves_files(sb):
    from cagekit.deepagents import CagekitBackend

    backend = CagekitBackend(sandbox=sb, artifacts_root="/tmp")
    assert backend.artifacts_root == "/tmp"
    assert backend.upload_files(files=[("/workspace/note", b"saved")])[0].error is None
    assert backend.edit("/workspace/note", "saved", "edited").error is None
    found, missing = backend.download_files(paths=["/workspace/note", "/workspace/missing"])
    assert (found.content, missing.error) == (b"edited", "file_not_found")
