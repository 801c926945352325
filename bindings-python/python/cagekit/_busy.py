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
        self._is_released = False

    def release(self) -> None:
        """Lets the sandbox be idle again. Releasing twice is fine."""
        self._is_released = True
        self._native_handle.query(object, "busy.release")

    def __enter__(self) -> Self:
        if self._is_released:
            raise RuntimeError("this hold has been released; call keep_busy() again for a new one")
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_error: object) -> None:
        self.release()
