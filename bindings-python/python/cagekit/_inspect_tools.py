"""A sandbox's own tools, in the form that Inspect offers to a model."""

from __future__ import annotations

import json
from typing import Any

from inspect_ai.model import ContentImage, ContentText
from inspect_ai.tool import Tool, ToolDef, ToolError, ToolParams, ToolResult

from ._adapters import as_data_url
from ._async_sandbox import AsyncSandbox
from ._results import ToolDefinition


def adapt(definition: ToolDefinition, sandbox: AsyncSandbox) -> Tool:
    # Inspect passes the arguments on unchanged only to a parameter that is `**kwargs: Any`.
    async def call(**kwargs: Any) -> ToolResult:
        result = await sandbox.call_tool(definition["name"], json.dumps(kwargs))
        if result.is_error:
            raise ToolError(result.text)
        if not result.images:
            return result.text
        images = [ContentImage(image=as_data_url(image)) for image in result.images]
        return [ContentText(text=result.text), *images]

    parameters = ToolParams.model_validate(definition["input_schema"])
    # Inspect refuses a parameter that has no description, which a custom tool's may lack.
    for name, parameter in parameters.properties.items():
        parameter.description = parameter.description or name
    # cagekit has already cut the text, and has told the model how to get the rest.
    tool = ToolDef(call, definition["name"], definition["description"], parameters, max_output=0)
    return tool.as_tool()
