"""Makes the native calls, and waits for those that block."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar, cast

from . import _errors, _native, _results
from ._callbacks import (
    DECIDING_CALLBACKS,
    DONE,
    SERVE_IN_BACKGROUND,
    Callbacks,
    Event,
    refusing_on_error,
)
from ._native import RawHandle

T = TypeVar("T")

_EXIT_TIMEOUT_SECONDS = 10

_native.register_record_types(
    {**vars(_results), "Failure": _errors.from_failure, "RichResult": lambda forms: dict(forms)}
)


class NativeHandle:
    """A native object, with the callbacks that its calls may need.

    The raw handle is `None` for the calls that need no object, such as `start`. A call's name is
    in the table of `cagekit-bridge`. Its `_result_type` is only for the type checker.
    """

    def __init__(self, raw_handle: RawHandle | None, callbacks: Callbacks | None = None) -> None:
        self._raw_handle = raw_handle
        self._callbacks = callbacks or Callbacks({})

    def adopt(self, raw_handle: RawHandle) -> NativeHandle:
        """Wraps a sandbox or a pool that a call on this handle made.

        The result has the same callbacks, and is closed when the interpreter exits, unless it is a
        sandbox that was detached or found by its id.
        """
        adopted = NativeHandle(raw_handle, self._callbacks)
        _close_at_exit.add(adopted)
        return adopted

    def query(self, _result_type: type[T], name: str, /, **arguments: Any) -> T:
        """Makes a call that never waits."""
        return cast("T", _native.query(name, cast("RawHandle", self._raw_handle), arguments))

    def begin(self, name: str, /, **arguments: Any) -> RawHandle:
        """Begins a call, and returns its task."""
        return _native.begin(name, self._raw_handle, arguments)

    def call(self, _result_type: type[T], name: str, /, **arguments: Any) -> T:
        """Makes a call, and blocks until it ends."""
        task = _native.begin(name, self._raw_handle, arguments)
        return cast("T", _run_to_end(task, self._callbacks, arguments))

    async def acall(self, _result_type: type[T], name: str, /, **arguments: Any) -> T:
        """Makes a call, and waits for it on the running loop."""
        # Imported here, so that a program that never awaits does not pay for importing asyncio.
        from . import _loop

        task = _native.begin(name, self._raw_handle, arguments)
        return cast("T", await _loop.run_to_end(task, self._callbacks, arguments))


def handle_for_connecting() -> NativeHandle:
    """Returns the handle for `connect`, and has the exit wait for the remote sandboxes to close."""
    global _has_connected
    _has_connected = True
    return NativeHandle(None)


def next_event(task: RawHandle) -> Event:
    """Blocks until a task has an event. Each wait is short, so Ctrl-C is handled in between."""
    while (event := task.wait()) is None:
        pass
    return event


def _run_to_end(task: RawHandle, callbacks: Callbacks, arguments: Mapping[str, Any]) -> Any:
    """Answers a task's questions until it ends, and returns its result.

    An exception on the way, such as `KeyboardInterrupt`, cancels the task.
    """
    try:
        while True:
            name, values, reply = next_event(task)
            if name == DONE:
                return values[0]
            with refusing_on_error(name, reply):
                reply.answer(_run_callback(name, values, callbacks, arguments))
    finally:
        task.cancel()


def _run_callback(
    name: str, values: list[Any], callbacks: Callbacks, arguments: Mapping[str, Any]
) -> object:
    """Returns the answer to one question."""
    if name == SERVE_IN_BACKGROUND:
        threading.Thread(
            target=_run_to_end, args=(values[0], callbacks, {}), name="cagekit", daemon=True
        ).start()
        return None

    function, values = callbacks.find(name, values, arguments)
    returned = function(*values)
    if isinstance(returned, Awaitable):
        from . import _loop

        returned = _loop.run_on_new_loop(returned)
    return returned if name in DECIDING_CALLBACKS else None


_has_connected = False
_close_at_exit: weakref.WeakSet[NativeHandle] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_at_exit.clear)


@atexit.register
def _close_all() -> None:
    """Closes the open sandboxes. That completes a local one's audit log, and ends a remote one."""
    tasks = [handle.begin("close_at_exit") for handle in list(_close_at_exit)]
    if _has_connected:
        # The server may not have heard yet of a sandbox that was garbage collected just now.
        tasks.append(NativeHandle(None).begin("wait_for_dropped"))
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for task in tasks:
        with contextlib.suppress(_errors.CagekitError):
            while time.monotonic() < deadline and task.wait() is None:
                pass
