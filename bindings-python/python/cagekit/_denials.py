"""The result of `watch_denials`."""

from __future__ import annotations

from collections.abc import Iterator

from ._handle import NativeHandle
from ._results import Denial


class DenialWatch:
    """Collects what the network policy refuses. Iterating removes each denial as it is yielded."""

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle
        # What an iteration has taken from the native watch, and has not yielded yet.
        self._unread: list[Denial] = []

    def take(self) -> list[Denial]:
        """Removes and returns the denials collected so far. It never waits.

        Between two reads, the watch keeps 32 distinct denials, and drops the rest.
        """
        denials = self._unread + self._native_handle.query(list[Denial], "denials.take")
        self._unread = []
        return denials

    def __iter__(self) -> Iterator[Denial]:
        self._unread = self.take()
        while self._unread:
            yield self._unread.pop(0)
