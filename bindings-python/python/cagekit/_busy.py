"""The result of `keep_busy`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._handle import NativeHandle

if TYPE_CHECKING:
    from typing_extensions import Self


class Busy:
    """Keeps a sandbox from counting as idle, until it is released or garbage collected.

    A `with` block or an `async with` block releases it at the end.
    """

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle

    def release(self) -> None:
        """Lets the sandbox be idle again. Releasing twice is fine."""
        self._native_handle.query(object, "busy.release")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.release()
