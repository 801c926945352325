"""A process's output."""

from __future__ import annotations

import io
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from . import _native
from ._errors import CagekitError
from ._handle import Remote, next_event

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_LONGEST_LINE = 1 << 20


class _Source:
    """A read that is interrupted is kept for the next one, so that no bytes are lost."""

    def __init__(self, remote: Remote, is_stderr: bool) -> None:
        self._remote = remote
        self._which = {"is_stderr": is_stderr}
        self._reading: _native.Handle | None = None
        self.unread = bytearray()

    def reading(self) -> _native.Handle:
        if self._reading is None:
            self._reading = _native.begin("read", self._remote.handle, self._which)
        return self._reading

    def accept(self, piece: bytes) -> bool:
        """Returns whether the stream is still open."""
        self._reading = None
        self.unread += piece
        return bool(piece)

    def fail(self) -> None:
        self._reading = None

    def take(self, size: int) -> bytes:
        taken = bytes(self.unread[:size])
        del self.unread[:size]
        return taken

    def discard(self) -> None:
        self._reading = None
        self._remote.query(object, "discard", **self._which)


class _RawStream(io.RawIOBase):
    def __init__(self, remote: Remote, *, is_stderr: bool) -> None:
        self._source = _Source(remote, is_stderr)
        self.name = "stderr" if is_stderr else "stdout"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        if not self._source.unread:
            try:
                self._source.accept(next_event(self._source.reading())[1][0])
            except CagekitError:
                self._source.fail()
                raise
        room = memoryview(buffer).cast("B")
        piece = self._source.take(len(room))
        room[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        if not self.closed:
            self._source.discard()
        super().close()


class Stream(io.BufferedReader):
    """A process's output, as a binary file."""

    def __init__(self, remote: Remote, *, is_stderr: bool) -> None:
        super().__init__(_RawStream(remote, is_stderr=is_stderr))

    def readline(self, size: int | None = -1, /) -> bytes:
        """The next line. With no size, a longer one than 1 MiB comes in pieces."""
        return super().readline(_LONGEST_LINE if size is None or size < 0 else size)


class AsyncStream:
    """A process's output, as bytes. `async for` gives its lines. One task may read at a time."""

    def __init__(self, remote: Remote, *, is_stderr: bool) -> None:
        self._source = _Source(remote, is_stderr)
        self._is_busy = False

    async def _fill(self) -> bool:
        from . import _loop

        if self._is_busy:
            raise RuntimeError("another task is reading this stream; wait for it")
        self._is_busy = True
        try:
            return self._source.accept((await _loop.next_event(self._source.reading()))[1][0])
        except CagekitError:
            self._source.fail()
            raise
        finally:
            self._is_busy = False

    async def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes, as soon as there are any. With no size, all up to the end."""
        unread = self._source.unread
        while (size < 0 or (size and not unread)) and await self._fill():
            pass
        return self._source.take(len(unread) if size < 0 else size)

    async def readline(self) -> bytes:
        """The next line, or the next 1 MiB of a longer one. It is empty at the end."""
        unread = self._source.unread
        while b"\n" not in unread and len(unread) < _LONGEST_LINE and await self._fill():
            pass
        return self._source.take(unread.find(b"\n", 0, _LONGEST_LINE) + 1 or _LONGEST_LINE)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := await self.readline():
            yield line

    def close(self) -> None:
        """Discards the rest, so that the process does not pause on it."""
        self._source.discard()
