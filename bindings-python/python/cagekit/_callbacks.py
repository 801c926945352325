"""What the blocking and the asyncio code share for running callbacks.

A native call never runs Python code. When it needs a callback, its task sends a question, which
names the callback. Whoever waits for the task runs the callback, and sends back the answer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from ._native import RawHandle

Event: TypeAlias = tuple[str, list[Any], RawHandle]
"""A callback's name, its arguments, and the handle that takes its answer."""

DONE = "done"
"""The name of a task's last event, whose only value is the call's result."""

SERVE_IN_BACKGROUND = "serve_in_background"
"""The name of a question whose only value is another task, to be served until it ends."""

DECIDING_CALLBACKS = ("approve", "tool")
"""The call uses what these callbacks return. They may take long, and it may end without them."""

REFUSING_CALLBACKS = ("approve", "tool", "audit")
"""An exception from one of these is its answer. One from any other callback ends the call."""


class Callbacks:
    """Finds the function that a question asks for, among a sandbox's options."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    def find(
        self, name: str, values: list[Any], call_arguments: Mapping[str, Any]
    ) -> tuple[Callable[..., object], list[Any]]:
        """Returns the function, and the arguments to call it with."""
        function = call_arguments[name] if name in call_arguments else self.options[name]
        return function, values


@contextlib.contextmanager
def refusing_on_error(name: str, reply: RawHandle) -> Iterator[None]:
    """Sends an exception as the answer, if the callback is one of `REFUSING_CALLBACKS`."""
    try:
        yield
    except Exception as error:
        if name not in REFUSING_CALLBACKS:
            raise
        reply.refuse(f"{type(error).__name__}: {error}")
