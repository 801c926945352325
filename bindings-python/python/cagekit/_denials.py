"""The result of `watch_denials`."""

from __future__ import annotations

from collections.abc import Iterator

from ._handle import NativeHandle
from ._results import Denial


class DenialWatch:
    """Collects what the network policy refuses. Iterating over it is the same as over `take()`."""

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle

    def take(self) -> list[Denial]:
        """Removes and returns the distinct denials collected so far, up to 32. It never waits."""
        return self._native_handle.query(list[Denial], "denials.take")

    def __iter__(self) -> Iterator[Denial]:
        return iter(self.take())
