import cagekit
from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call


async def test_an_agent_works_and_is_told_of_a_refusal():
    calls = [
        ("file_write", {"path": "main.py", "content": "print(6 * 7)"}),
        ("shell_exec", {"command": "rm -rf /"}),
        ("shell_exec", "{not json"),
        ("shell_exec", {"command": "python3 main.py"}),
        ("code_run", {"code": "import matplotlib.pyplot as p; p.plot([1])"}),
    ]
    steps = [[function_call(*call, call_id=str(index))] for index, call in enumerate(calls)]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    async with cagekit.AsyncSandbox() as sb:
        agent = Agent(name="coder", model=model, tools=cagekit.openai_agents.tools(sb))
        result = await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))
    assert result.final_output == "done"
    replies = [item["output"] for item in model.calls[-1].input if "output" in item]
    assert replies[1].startswith("Error: refused")
    assert replies[2].startswith("Error: ")
    assert "42" in replies[3]
    assert replies[4][1]["image_url"].startswith("data:image/png;base64,iVBOR")


def test_the_tools_work_with_an_sdk_that_lacks_the_sandbox_api(program):
    printed = program("""
        import sys

        import agents
        import cagekit

        sys.modules["agents.sandbox"] = None
        from cagekit.openai_agents import *

        with cagekit.Sandbox(tools=["file_read"]) as sb:
            print([tool.name for tool in tools(sb)])
        try:
            from cagekit.openai_agents import CagekitSandboxClient
        except ImportError as error:
            print(error)
    """)
    assert printed.startswith("['file_read']\n")
    assert "pip install --upgrade openai-agents" in printed
