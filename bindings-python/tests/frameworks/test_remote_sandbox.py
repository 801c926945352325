"""Each adapter that takes a running sandbox, with one that is on a server."""

import json

import cagekit
import pytest
from scripted import scripted, tool_messages


@pytest.fixture
def remote(server_url):
    with cagekit.Sandbox.connect(server_url, files={"main.py": "print(6 * 7)"}) as sandbox:
        yield sandbox


def test_langchain(remote):
    from langchain.agents import create_agent

    model = scripted(
        ("shell_exec", {"command": "python3 main.py"}), ("shell_exec", {"command": "rm -rf /"})
    )
    agent = create_agent(model, cagekit.langchain.tools(remote))
    ran, refused = tool_messages(agent.invoke({"messages": "Go."}))
    assert "42" in ran.text
    assert refused.status == "error"


def test_deepagents(remote):
    backend = cagekit.deepagents.CagekitBackend(remote)
    assert backend.edit("/workspace/main.py", "7", "8").error is None
    assert backend.execute("python3 main.py").output == "48\n"
    assert "refused" in backend.execute("rm -rf /").output
    assert backend.download_files(["/workspace/missing"])[0].error == "file_not_found"


async def test_openai_agents(remote):
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    call = function_call("shell_exec", json.dumps({"command": "python3 main.py"}), call_id="0")
    model = ScriptedModel([[call], [assistant_message("done")]])
    agent = Agent(name="coder", model=model, tools=cagekit.openai_agents.tools(remote))
    await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))
    assert "42" in model.calls[-1].input[-1]["output"]


def test_smolagents(remote):
    from scripted_smolagents import ScriptedModel
    from smolagents import CodeAgent

    model = ScriptedModel("x = 6", "final_answer(x * 7)")
    executor = cagekit.smolagents.CagekitExecutor(remote)
    assert CodeAgent([], model, executor=executor, verbosity_level=-1).run("Go.") == 42
