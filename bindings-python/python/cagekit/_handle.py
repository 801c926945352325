"""Makes the native calls, waits for them, and runs the callbacks that they ask for."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from . import _errors, _native, _results
from ._native import Handle

T = TypeVar("T")

VERDICTS = ("approve", "tool", "audit")
"""What these callbacks raise is their answer. What another raises ends the call."""

_SECONDS_AT_EXIT = 10

_native.register({**vars(_results), "Failure": _errors.from_failure})


class Remote:
    """A native object, with the options that hold its callbacks."""

    def __init__(self, handle: Handle | None, options: Mapping[str, Any]) -> None:
        self.handle = handle
        self.options = options

    def adopt(self, handle: Handle) -> Remote:
        """A sandbox or a pool that came of this, and so has the same callbacks."""
        remote = Remote(handle, self.options)
        _open.add(remote)
        return remote

    def query(self, _kind: type[T], name: str, /, **arguments: Any) -> T:
        return cast("T", _native.query(name, cast("Handle", self.handle), arguments))

    def call(self, _kind: type[T], name: str, /, **arguments: Any) -> T:
        task = _native.begin(name, self.handle, arguments)
        return cast("T", self.attend(task, arguments))

    async def acall(self, _kind: type[T], name: str, /, **arguments: Any) -> T:
        # A program that never awaits is spared the import of asyncio.
        from . import _loop

        task = _native.begin(name, self.handle, arguments)
        return cast("T", await _loop.attend(self, task, arguments))

    def attend(self, task: Handle, arguments: Mapping[str, Any]) -> Any:
        try:
            while True:
                name, values, reply = next_event(task)
                if name == "done":
                    return values[0]
                with answering(name, reply):
                    reply.answer(self._run_callback(name, values, arguments))
        finally:
            task.cancel()

    def _run_callback(self, name: str, values: list[Any], arguments: Mapping[str, Any]) -> object:
        if name == "attend":
            threading.Thread(None, self.attend, "cagekit", (values[0], {}), daemon=True).start()
            return None
        function, values = self.callback(name, values, arguments)
        returned = function(*values)
        if isinstance(returned, Awaitable):
            from . import _loop

            returned = _loop.run_apart(returned)
        return returned if name in ("approve", "tool") else None

    def callback(
        self, name: str, values: list[Any], arguments: Mapping[str, Any]
    ) -> tuple[Callable[..., object], list[Any]]:
        """The function that a question is for, and what to give it."""
        if name != "tool":
            return {**self.options, **arguments}[name], values
        from ._tool_context import context_for

        tool_name, tool_arguments, context = values
        function = next(it.call for it in self.options["custom_tools"] if it.name == tool_name)
        return function, [tool_arguments, context_for(function, Remote(context, self.options))]


def next_event(task: Handle) -> tuple[str, list[Any], Handle]:
    while (event := task.wait()) is None:
        pass
    return event


@contextlib.contextmanager
def answering(name: str, reply: Handle) -> Iterator[None]:
    """Sends what a callback raises as its answer, where that is how it says no."""
    try:
        yield
    except Exception as error:
        if name not in VERDICTS:
            raise
        reply.refuse(f"{type(error).__name__}: {error}")


_open: weakref.WeakSet[Remote] = weakref.WeakSet()
os.register_at_fork(after_in_child=_open.clear)


@atexit.register
def _close_all() -> None:
    """The sandboxes would end with the process anyway. This also completes their audit logs."""
    closing = [_native.begin("close", remote.handle, {}) for remote in list(_open)]
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for task in closing:
        with contextlib.suppress(_errors.CagekitError):
            while time.monotonic() < deadline and task.wait() is None:
                pass
