"""A sandbox's tools, for the OpenAI Agents SDK."""

from __future__ import annotations

from ._adapters import as_base64, blocking_and_async, requires_extra
from ._async_sandbox import AsyncSandbox
from ._results import ToolDefinition
from ._sandbox import Sandbox

with requires_extra("openai-agents"):
    from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText

__all__ = ["tools"]


def tools(sandbox: Sandbox | AsyncSandbox) -> list[Tool]:
    """The tools that the policy allows. The text of a refusal or a failure starts with `Error:`."""
    _, asynchronous = blocking_and_async(sandbox)
    return [_adapt(definition, asynchronous) for definition in asynchronous.tool_definitions()]


def _adapt(definition: ToolDefinition, sandbox: AsyncSandbox) -> FunctionTool:
    async def call(_context: object, arguments: str) -> object:
        result = await sandbox.call_tool(definition["name"], arguments or None)
        # The SDK has no flag that marks a result as an error, and raising would end the run.
        text = f"Error: {result.text}" if result.is_error else result.text
        images = [
            ToolOutputImage(image_url=f"data:image/png;base64,{as_base64(image)}")
            for image in result.images
        ]
        return [ToolOutputText(text=text), *images] if images else text

    return FunctionTool(
        name=definition["name"],
        description=definition["description"],
        params_json_schema=definition["input_schema"],
        on_invoke_tool=call,
        # Strict mode does not allow optional arguments, which these tools have.
        strict_json_schema=False,
    )
