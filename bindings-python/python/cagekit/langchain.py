"""A sandbox's tools, for LangChain and LangGraph."""

from __future__ import annotations

import json
from typing import Any

from ._adapters import as_base64, both_ways, needs
from ._async_sandbox import AsyncSandbox
from ._results import ToolDefinition, ToolResult
from ._sandbox import Sandbox

with needs("langchain"):
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, ToolException
    from pydantic import BaseModel, create_model

__all__ = ["tools"]

_Content = str | list[dict[str, str]]


def tools(sandbox: Sandbox | AsyncSandbox) -> list[BaseTool]:
    """The tools that the policy allows. A refusal or a failure is a message with status `error`."""
    blocking, awaiting = both_ways(sandbox)
    return [_adapt(definition, blocking, awaiting) for definition in blocking.tool_definitions()]


def _adapt(definition: ToolDefinition, blocking: Sandbox, awaiting: AsyncSandbox) -> BaseTool:
    return _SandboxTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["input_schema"],
        handle_tool_error=True,
        blocking=blocking,
        awaiting=awaiting,
    )


class _SandboxTool(BaseTool):
    blocking: Sandbox
    awaiting: AsyncSandbox

    # As JSON text, whatever is wrong with the arguments is the model's error and not ours.
    def _run(self, /, **arguments: Any) -> _Content:
        return _content(self.blocking.call_tool(self.name, json.dumps(arguments)))

    async def _arun(self, /, **arguments: Any) -> _Content:
        return _content(await self.awaiting.call_tool(self.name, json.dumps(arguments)))

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """LangChain would make one from `_run`, since the schema is no Pydantic model."""
        schema = self.args_schema if isinstance(self.args_schema, dict) else {}
        required = schema.get("required", [])
        fields: dict[str, Any] = {
            name: (Any, ... if name in required else None) for name in schema.get("properties", {})
        }
        return create_model(self.name, **fields)


def _content(result: ToolResult) -> _Content:
    if result.is_error:
        raise ToolException(result.text)
    images = [
        {"type": "image", "mime_type": "image/png", "base64": as_base64(image)}
        for image in result.images
    ]
    return [{"type": "text", "text": result.text}, *images] if images else result.text
