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

from ._handle import Remote, answering
from ._native import Bell, Handle

_DECISIONS = ("approve", "tool")
"""These may take long, and the call may end without them."""


class _Waiters:
    """The calls that wait on one loop. They share a descriptor."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._bell = Bell()
        self._tokens = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self._bell.take():
            if (news := self._waiting.get(token)) and not news.done():
                news.set_result(None)

    async def next_event(self, task: Handle) -> tuple[str, list[Any], Handle]:
        token = next(self._tokens)
        try:
            while (event := task.poll(self._bell, token)) is None:
                self._waiting[token] = asyncio.get_running_loop().create_future()
                await self._waiting[token]
            return event
        finally:
            self._waiting.pop(token, None)


_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]
_by_loop = weakref.WeakKeyDictionary()

# A loop holds its tasks only weakly.
_attending: set[asyncio.Task[Any]] = set()


async def next_event(task: Handle) -> tuple[str, list[Any], Handle]:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        _by_loop[loop] = _Waiters(loop)
    return await _by_loop[loop].next_event(task)


async def attend(remote: Remote, task: Handle, arguments: Mapping[str, Any]) -> Any:
    deciding = []
    try:
        while True:
            name, values, reply = await next_event(task)
            if name == "done":
                return values[0]
            answer = _answer(remote, name, values, reply, arguments)
            if name in _DECISIONS:
                deciding.append(asyncio.create_task(answer))
            else:
                await answer
                # Output that never pauses must not keep the loop from its other tasks.
                await asyncio.sleep(0)
    finally:
        task.cancel()
        for decision in deciding:
            decision.cancel()


async def _answer(
    remote: Remote, name: str, values: list[Any], reply: Handle, arguments: Mapping[str, Any]
) -> None:
    if name == "attend":
        attending = asyncio.create_task(attend(remote, values[0], {}))
        _attending.add(attending)
        attending.add_done_callback(_attending.discard)
        reply.answer(None)
        return
    with answering(name, reply):
        function, values = remote.callback(name, values, arguments)
        if name in _DECISIONS and not inspect.iscoroutinefunction(function):
            returned = await asyncio.to_thread(function, *values)
        else:
            returned = function(*values)
        if isinstance(returned, Awaitable):
            returned = await returned
        reply.answer(returned if name in _DECISIONS else None)


def run_apart(awaitable: Awaitable[object]) -> object:
    """Runs an async callback for a call that blocks, on a loop of its own."""
    started: Future[asyncio.Future[object]] = Future()

    async def finish() -> object:
        started.set_result(task := asyncio.ensure_future(awaitable))
        return await task

    if asyncio._get_running_loop() is None:
        return asyncio.run(finish())
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(contextvars.copy_context().run, asyncio.run, finish())
        try:
            return running.result()
        finally:
            # After Ctrl-C. The loop may close meanwhile, which is a RuntimeError.
            if not running.done():
                with contextlib.suppress(RuntimeError):
                    started.result().get_loop().call_soon_threadsafe(started.result().cancel)
