"""For the OpenAI Agents SDK: a sandbox's tools, and a provider for a `SandboxAgent`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._adapters import as_data_url, blocking_and_async, requires_extra
from ._async_sandbox import AsyncSandbox
from ._results import ToolDefinition
from ._sandbox import Sandbox

with requires_extra("openai-agents"):
    from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText

__all__ = [
    "CagekitSandboxClient",
    "CagekitSandboxClientOptions",
    "CagekitSandboxSession",
    "CagekitSandboxSessionState",
    "tools",
]

try:
    from ._openai_sandbox.client import CagekitSandboxClient, CagekitSandboxClientOptions
    from ._openai_sandbox.session import CagekitSandboxSession, CagekitSandboxSessionState
except ImportError as error:
    # `tools` also works with an SDK that is too old for the provider.
    if not TYPE_CHECKING:
        _import_error = error
        _provider_names = [name for name in __all__ if name != "tools"]
        __all__ = ["tools"]

        def __getattr__(name: str) -> object:
            if name not in _provider_names:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            cause = f"{name} needs the sandbox API of openai-agents 0.28 ({_import_error})"
            raise ImportError(f"{cause}; run `pip install --upgrade openai-agents`")


def tools(sandbox: Sandbox | AsyncSandbox) -> list[Tool]:
    """The tools that the policy allows. The text of a refusal or a failure starts with `Error:`."""
    _, asynchronous = blocking_and_async(sandbox)
    return [_adapt(definition, asynchronous) for definition in asynchronous.tool_definitions()]


def _adapt(definition: ToolDefinition, sandbox: AsyncSandbox) -> FunctionTool:
    async def call(_context: object, arguments: str) -> object:
        result = await sandbox.call_tool(definition["name"], arguments or None)
        # The SDK has no flag that marks a result as an error, and raising would end the run.
        text = f"Error: {result.text}" if result.is_error else result.text
        images = [ToolOutputImage(image_url=as_data_url(image)) for image in result.images]
        return [ToolOutputText(text=text), *images] if images else text

    return FunctionTool(
        name=definition["name"],
        description=definition["description"],
        params_json_schema=definition["input_schema"],
        on_invoke_tool=call,
        # Strict mode does not allow optional arguments, which these tools have.
        strict_json_schema=False,
    )
