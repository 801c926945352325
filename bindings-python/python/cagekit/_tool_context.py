"""Gives a custom tool its context, in the blocking or the asyncio form."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ._async.commands import AsyncToolContext
from ._blocking.commands import ToolContext
from ._callbacks import Callbacks
from ._handle import NativeHandle


class CallbacksWithTools(Callbacks):
    """Also finds the functions of `custom_tools`."""

    def find(
        self, name: str, values: list[Any], call_arguments: Mapping[str, Any]
    ) -> tuple[Callable[..., object], list[Any]]:
        if name != "tool":
            return super().find(name, values, call_arguments)

        tool_name, tool_arguments, context_handle = values
        tool = next(tool for tool in self.options["custom_tools"] if tool.name == tool_name)
        context = AsyncToolContext() if _is_async(tool.call) else ToolContext()
        context._native_handle = NativeHandle(context_handle, self)
        return tool.call, [tool_arguments, context]


def _is_async(function: Callable[..., object]) -> bool:
    """Whether `function` is an `async def`, or an object whose `__call__` is one."""
    call_method = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call_method)
