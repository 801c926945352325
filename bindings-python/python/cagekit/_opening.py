"""Lets what starts asynchronously be awaited, or entered with `async with`."""

from __future__ import annotations

from collections.abc import Coroutine, Generator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import SandboxClosed
from ._handle import Remote
from ._native import Handle

if TYPE_CHECKING:
    from typing_extensions import Self


class Lazy:
    """It is described when it is made, and starts when it is awaited or entered."""

    _remote: Remote

    def _plan(self, call: str, arguments: Mapping[str, Any]) -> None:
        self._planned = call, arguments

    async def __aenter__(self) -> Self:
        if "_remote" not in vars(self):
            call, arguments = self._planned
            origin = Remote(None, arguments)
            self._remote = origin.adopt(await origin.acall(Handle, call, **arguments))
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def close(self) -> None:
        """Ends every process and removes the private files. Closing twice is fine."""
        if "_remote" in vars(self):
            await self._remote.acall(object, "close")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "_remote":
                raise SandboxClosed("it has not started; await it, or use `async with`")
            return object.__getattribute__(self, name)


T = TypeVar("T", bound=Lazy)


class Opening(Coroutine[Any, Any, T]):
    """A coroutine that gives a sandbox. With `async with`, it closes the sandbox too."""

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
        self._started = await self._starting
        return self._started

    async def __aexit__(self, *_error: object) -> None:
        await self._started.close()
