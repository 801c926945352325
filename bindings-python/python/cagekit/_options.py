"""The options that a program can give a sandbox besides the policy's keys.

`handle_for_options` makes the handle that runs their callbacks.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from ._handle import NativeHandle
from ._policy import Policy, Protection
from ._results import Call, Progress, Snapshot, ToolResult
from ._tool_context import CallbacksWithTools
from ._types import Content, Duration, Names, Size, StrPath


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


class Narrowing(TypedDict, total=False):
    """What a client may change in a server's profile. Each key means what it does in a `Policy`.

    A limit can only be lowered, `network` and `tools` can only be a part of the profile's, and the
    other keys add to it.
    """

    memory: Size | None
    cpus: float | None
    processes: int | None
    disk: Size | None
    call_timeout: Duration | None
    max_output: Size | None
    lifetime: Duration | None
    idle_timeout: Duration | None
    network: Names | None
    tools: Names | None
    deny_network: Names | None
    deny_commands: Names | None
    deny_syscalls: Names | None
    require: Protection | Sequence[Protection] | None
    files: Mapping[str, Content] | None
    env: Mapping[str, str] | None
    labels: Mapping[str, str] | None


def handle_for_options(options: Mapping[str, Any]) -> NativeHandle:
    """Returns the handle for a call that takes a sandbox's options, such as `start`."""
    return NativeHandle(None, CallbacksWithTools(options))
