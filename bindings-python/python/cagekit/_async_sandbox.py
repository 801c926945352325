"""How asyncio code starts sandboxes and pools. Their other methods are in `_async`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._async.sandbox import AsyncPoolBase, AsyncSandboxBase
from ._handle import NativeHandle, handle_for_connecting
from ._native import RawHandle
from ._opening import DeferredStart, Opening
from ._options import Narrowing, Options
from ._results import Snapshot, SnapshotScope
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncSandbox(DeferredStart, AsyncSandboxBase):
    """A `Sandbox` for asyncio. Start it with `async with`, with `await`, or with `create`.

    Cancelling a call's task ends what the call started, and the sandbox stays open.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._defer_start("start", options)

    @classmethod
    def create(cls, **options: Unpack[Options]) -> Opening[Self]:
        """Starts a sandbox."""
        return Opening(cls(**options).__aenter__())

    @classmethod
    def connect(
        cls,
        url: str,
        *,
        token: str | None = None,
        ca_file: StrPath | None = None,
        profile: str | None = None,
        id: str | None = None,
        snapshot: Snapshot | str | None = None,
        persistent: bool = False,
        **narrowing: Unpack[Narrowing],
    ) -> Opening[Self]:
        """Like `Sandbox.connect`. Await the result, or use it with `async with`."""
        arguments = {
            "url": url,
            "token": token,
            "ca_file": ca_file,
            "profile": profile,
            "id": id,
            "snapshot": snapshot,
            "persistent": persistent,
            **narrowing,
        }

        async def open_sandbox() -> Self:
            connector = handle_for_connecting()
            raw_handle = await connector.acall(RawHandle, "connect", **arguments)
            return cls._from_handle(connector.adopt(raw_handle))

        return Opening(open_sandbox())

    def fork(self, *, scope: SnapshotScope = "workspace") -> Opening[AsyncSandbox]:
        """Starts a sandbox with the same options and a private copy of this one's workspace.

        The scope `all` also copies the home folder and root's changes to the system.
        """
        return Opening(_open_sandbox(self._native_handle, "fork", scope=scope))

    async def close(self) -> None:
        """Ends every process and removes the private files. Closing twice is fine."""
        if self._has_started():
            await super().close()


class AsyncPool(DeferredStart, AsyncPoolBase):
    """A `Pool` for asyncio. Start it with `async with`, or with `await`."""

    def __init__(
        self, size: int, max_concurrent: int | None = None, **options: Unpack[Options]
    ) -> None:
        self._size = size
        self._defer_start("pool", {"size": size, "max_concurrent": max_concurrent, **options})

    def acquire(self) -> Opening[AsyncSandbox]:
        """Returns a fresh sandbox. It waits while `max_concurrent` acquired ones are open."""
        return Opening(_open_sandbox(self._native_handle, "acquire"))

    async def close(self) -> None:
        """Closes the sandboxes that wait in the pool. Those that were acquired stay open."""
        if self._has_started():
            await super().close()


async def _open_sandbox(parent: NativeHandle, call: str, **arguments: object) -> AsyncSandbox:
    """Makes a call that returns a new sandbox."""
    raw_handle = await parent.acall(RawHandle, call, **arguments)
    return AsyncSandbox._from_handle(parent.adopt(raw_handle))
