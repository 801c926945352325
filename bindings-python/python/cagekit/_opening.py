"""Lets a sandbox or a pool be started either by `await` or by `async with`."""

from __future__ import annotations

from collections.abc import Coroutine, Generator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ._async.sandbox import AsyncSandboxBase
from ._errors import SandboxClosed
from ._handle import NativeHandle
from ._native import RawHandle
from ._options import handle_for_options

if TYPE_CHECKING:
    from typing_extensions import Self


class DeferredStart:
    """A mixin for an object that starts when it is awaited or entered, not in its constructor."""

    _native_handle: NativeHandle

    def _defer_start(self, call: str, arguments: Mapping[str, Any]) -> None:
        self._start_call = call
        self._start_arguments = arguments

    def _has_started(self) -> bool:
        return "_native_handle" in vars(self)

    async def __aenter__(self) -> Self:
        if not self._has_started():
            starter = handle_for_options(self._start_arguments)
            raw_handle = await starter.acall(RawHandle, self._start_call, **self._start_arguments)
            self._native_handle = starter.adopt(raw_handle)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    # A type checker that saw `__getattr__` would accept every misspelt attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "_native_handle":
                raise SandboxClosed("it has not started; await it, or use `async with`")
            return object.__getattribute__(self, name)


T = TypeVar("T", bound=AsyncSandboxBase)


class Opening(Coroutine[Any, Any, T]):
    """A coroutine that returns a sandbox. Used with `async with`, it also closes the sandbox."""

    def __init__(self, starting: Coroutine[Any, Any, T]) -> None:
        self._starting = starting

    def __await__(self) -> Generator[Any, None, T]:
        return self._starting.__await__()

    def send(self, value: Any, /) -> Any:
        return self._starting.send(value)

    def throw(self, *error: Any) -> Any:
        return self._starting.throw(*error)

    def close(self) -> None:
        self._starting.close()

    async def __aenter__(self) -> T:
        self._sandbox = await self._starting
        return self._sandbox

    async def __aexit__(self, *_error: object) -> None:
        await self._sandbox.close()
