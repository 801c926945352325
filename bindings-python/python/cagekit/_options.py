"""The options that a program can give a sandbox besides the policy's keys.

`handle_for_options` makes the handle that runs their callbacks.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._handle import NativeHandle
from ._policy import Policy
from ._results import Call, Progress, Snapshot, ToolResult
from ._tool_context import CallbacksWithTools
from ._types import StrPath


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool of your own, for `custom_tools`.

    `call` gets the model's arguments and a `ToolContext`, or an `AsyncToolContext` if it is an
    `async def`. It runs in your process, and nothing has checked the arguments against the schema.
    An exception that it raises is shown to the model.
    """

    name: str
    description: str
    input_schema: Mapping[str, Any]
    call: Callable[[dict[str, Any], Any], str | ToolResult | Awaitable[str | ToolResult]]


class Options(Policy, total=False):
    """Everything that a sandbox can be given."""

    policy_file: StrPath | None
    """A TOML, YAML or JSON file. The other options override its keys."""
    snapshot: Snapshot | str | None
    """The files that the workspace starts with."""
    approve: Callable[[Call], bool | str | Awaitable[bool | str]] | None
    """Decides on each call. Only `True` allows the call, and a string is the reason for a denial.
    Raising an exception, or taking over 10 minutes, denies the call too."""
    custom_tools: Sequence[Tool] | None
    """Tools of your own, to offer beside the built-in ones."""
    on_progress: Callable[[Progress], object] | None
    """Called for each step while an image is pulled or built."""


def handle_for_options(options: Mapping[str, Any]) -> NativeHandle:
    """Returns the handle for a call that takes a sandbox's options, such as `start`."""
    return NativeHandle(None, CallbacksWithTools(options))
