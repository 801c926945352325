"""A sandbox's tools, for LangChain and LangGraph."""

from __future__ import annotations

import json
from typing import Any

from ._adapters import as_base64, blocking_and_async, requires_extra
from ._async_sandbox import AsyncSandbox
from ._results import ToolDefinition, ToolResult
from ._sandbox import Sandbox

with requires_extra("langchain"):
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, ToolException
    from pydantic import BaseModel, create_model

__all__ = ["tools"]

_Content = str | list[dict[str, str]]


def tools(sandbox: Sandbox | AsyncSandbox) -> list[BaseTool]:
    """The tools that the policy allows. A refusal or a failure is a message with status `error`."""
    blocking, asynchronous = blocking_and_async(sandbox)
    return [
        _adapt(definition, blocking, asynchronous) for definition in blocking.tool_definitions()
    ]


def _adapt(definition: ToolDefinition, blocking: Sandbox, asynchronous: AsyncSandbox) -> BaseTool:
    return _SandboxTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["input_schema"],
        handle_tool_error=True,
        blocking=blocking,
        awaiting=asynchronous,
    )


class _SandboxTool(BaseTool):
    # Programs can read these fields on the tools that they get, so the names are public.
    blocking: Sandbox
    awaiting: AsyncSandbox

    # The arguments are passed as JSON text, so that a bad one gives an error result for the model
    # instead of raising an exception here.
    def _run(self, /, **arguments: Any) -> _Content:
        return _content(self.blocking.call_tool(self.name, json.dumps(arguments)))

    async def _arun(self, /, **arguments: Any) -> _Content:
        return _content(await self.awaiting.call_tool(self.name, json.dumps(arguments)))

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """Builds a Pydantic model from the JSON Schema. LangChain would build one from `_run`."""
        schema = self.args_schema if isinstance(self.args_schema, dict) else {}
        required = schema.get("required", [])
        fields: dict[str, Any] = {
            name: (Any, ... if name in required else None) for name in schema.get("properties", {})
        }
        return create_model(self.name, **fields)


def _content(result: ToolResult) -> _Content:
    images = [
        {"type": "image", "mime_type": "image/png", "base64": as_base64(image)}
        for image in result.images
    ]
    content: _Content = [{"type": "text", "text": result.text}, *images] if images else result.text
    if result.is_error:
        # LangChain makes the exception's argument the message's content, so the images stay.
        raise ToolException(content)
    return content
