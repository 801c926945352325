"""The sandbox, as a tool of your own sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from ._commands import AsyncCommands, Commands
from ._handle import Remote


class ToolContext(Commands):
    """The sandbox, as a tool of your own sees it. What it does here is checked and recorded too."""


class AsyncToolContext(AsyncCommands):
    """The same, for a tool that is an `async def`."""


def context_for(function: Callable[..., object], remote: Remote) -> ToolContext | AsyncToolContext:
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    context = AsyncToolContext() if is_async else ToolContext()
    context._remote = remote
    return context
