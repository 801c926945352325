"""Waits for native calls on an asyncio loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import weakref
from collections.abc import Awaitable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ._callbacks import (
    DECIDING_CALLBACKS,
    DONE,
    SERVE_IN_BACKGROUND,
    Callbacks,
    Event,
    refusing_on_error,
)
from ._native import RawHandle, WakeupFd


class _Waiters:
    """The calls that wait on one loop. They share a file descriptor, and each has a token."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._wakeup = WakeupFd()
        self._tokens = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._wakeup.fileno(), self._wake_ready)

    def _wake_ready(self) -> None:
        for token in self._wakeup.take_ready():
            future = self._futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)

    async def next_event(self, task: RawHandle) -> Event:
        token = next(self._tokens)
        try:
            while (event := task.poll(self._wakeup, token)) is None:
                self._futures[token] = asyncio.get_running_loop().create_future()
                await self._futures[token]
            return event
        finally:
            self._futures.pop(token, None)


_waiters_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]
_waiters_by_loop = weakref.WeakKeyDictionary()

# A loop holds only weak references to its tasks, so this set keeps them from being collected.
_background_tasks: set[asyncio.Task[Any]] = set()


async def next_event(task: RawHandle) -> Event:
    """Waits until a native task has an event."""
    loop = asyncio.get_running_loop()
    if loop not in _waiters_by_loop:
        _waiters_by_loop[loop] = _Waiters(loop)
    return await _waiters_by_loop[loop].next_event(task)


async def run_to_end(task: RawHandle, callbacks: Callbacks, arguments: Mapping[str, Any]) -> Any:
    """Answers a native task's questions until it ends, and returns its result.

    Cancelling this coroutine cancels the native task, and the callbacks that are still running.
    """
    decisions = []
    try:
        while True:
            name, values, reply = await next_event(task)
            if name == DONE:
                return values[0]
            answering = _answer(name, values, reply, callbacks, arguments)
            if name in DECIDING_CALLBACKS:
                decisions.append(asyncio.create_task(answering))
            else:
                await answering
                # Yield, or a command whose output never pauses would starve the loop's other tasks.
                await asyncio.sleep(0)
    finally:
        task.cancel()
        for decision in decisions:
            decision.cancel()


async def _answer(
    name: str,
    values: list[Any],
    reply: RawHandle,
    callbacks: Callbacks,
    arguments: Mapping[str, Any],
) -> None:
    """Runs the callback that a question asks for, and sends its answer."""
    if name == SERVE_IN_BACKGROUND:
        serving = asyncio.create_task(run_to_end(values[0], callbacks, {}))
        _background_tasks.add(serving)
        serving.add_done_callback(_background_tasks.discard)
        reply.answer(None)
        return

    with refusing_on_error(name, reply):
        function, values = callbacks.find(name, values, arguments)
        if name in DECIDING_CALLBACKS and not inspect.iscoroutinefunction(function):
            returned = await asyncio.to_thread(function, *values)
        else:
            returned = function(*values)
        if isinstance(returned, Awaitable):
            returned = await returned
        reply.answer(returned if name in DECIDING_CALLBACKS else None)


def run_on_new_loop(awaitable: Awaitable[object]) -> object:
    """Blocks on an async callback of a blocking call.

    If this thread already runs a loop, as in a notebook, the new loop gets a thread of its own.
    """
    started_task: Future[asyncio.Future[object]] = Future()

    async def run_callback() -> object:
        task = asyncio.ensure_future(awaitable)
        started_task.set_result(task)
        return await task

    if asyncio._get_running_loop() is None:
        return asyncio.run(run_callback())
    with ThreadPoolExecutor(1) as executor:
        running = executor.submit(contextvars.copy_context().run, asyncio.run, run_callback())
        try:
            return running.result()
        finally:
            # After Ctrl-C the callback is still running, so cancel it. Its loop may close
            # meanwhile, which raises RuntimeError.
            if not running.done():
                with contextlib.suppress(RuntimeError):
                    task = started_task.result()
                    task.get_loop().call_soon_threadsafe(task.cancel)
