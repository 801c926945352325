"""A process's output: a binary file for blocking code, and a reader for asyncio."""

from __future__ import annotations

import io
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from ._errors import CagekitError
from ._handle import NativeHandle, next_event
from ._native import RawHandle

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_LINE_BYTES = 1 << 20


class _ReadBuffer:
    """The bytes that have arrived from one stream, and the native read that is under way.

    If the wait for a read is interrupted, the read is kept for the next wait, so no bytes are lost.
    """

    def __init__(self, handle: NativeHandle, *, is_stderr: bool) -> None:
        self._native_handle = handle
        self._is_stderr = is_stderr
        self._read_task: RawHandle | None = None
        self.unread = bytearray()

    def read_task(self) -> RawHandle:
        """Returns the task of the read that is under way, after beginning one if there is none."""
        if self._read_task is None:
            self._read_task = self._native_handle.begin("process.read", is_stderr=self._is_stderr)
        return self._read_task

    def finish_read(self, chunk: bytes) -> bool:
        """Stores what a read returned. Returns whether the stream is still open."""
        self._read_task = None
        self.unread += chunk
        return bool(chunk)

    def forget_failed_read(self) -> None:
        self._read_task = None

    def take(self, size: int) -> bytes:
        taken = bytes(self.unread[:size])
        del self.unread[:size]
        return taken

    def discard(self) -> None:
        """Cancels the read, and drops the rest of the stream."""
        self._read_task = None
        self._native_handle.query(object, "process.discard", is_stderr=self._is_stderr)


class _RawStream(io.RawIOBase):
    def __init__(self, handle: NativeHandle, *, is_stderr: bool) -> None:
        self._buffer = _ReadBuffer(handle, is_stderr=is_stderr)
        self.name = "stderr" if is_stderr else "stdout"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        if not self._buffer.unread:
            try:
                _, [chunk], _ = next_event(self._buffer.read_task())
                self._buffer.finish_read(chunk)
            except CagekitError:
                self._buffer.forget_failed_read()
                raise

        destination = memoryview(buffer).cast("B")
        taken = self._buffer.take(len(destination))
        destination[: len(taken)] = taken
        return len(taken)

    def close(self) -> None:
        if not self.closed:
            self._buffer.discard()
        super().close()


class Stream(io.BufferedReader):
    """A process's output, as a binary file."""

    def __init__(self, handle: NativeHandle, *, is_stderr: bool) -> None:
        super().__init__(_RawStream(handle, is_stderr=is_stderr))

    def readline(self, size: int | None = -1, /) -> bytes:
        """Reads the next line. With no `size`, a line over 1 MiB comes in pieces."""
        return super().readline(_MAX_LINE_BYTES if size is None or size < 0 else size)


class AsyncStream:
    """A process's output, as bytes. `async for` gives its lines. One task may read at a time."""

    def __init__(self, handle: NativeHandle, *, is_stderr: bool) -> None:
        self._buffer = _ReadBuffer(handle, is_stderr=is_stderr)
        self._is_reading = False

    async def _fill(self) -> bool:
        """Waits for more bytes. Returns whether the stream is still open."""
        from . import _loop

        if self._is_reading:
            raise RuntimeError("another task is reading this stream; wait for it")
        self._is_reading = True
        try:
            _, [chunk], _ = await _loop.next_event(self._buffer.read_task())
            return self._buffer.finish_read(chunk)
        except CagekitError:
            self._buffer.forget_failed_read()
            raise
        finally:
            self._is_reading = False

    async def read(self, size: int = -1) -> bytes:
        """Reads up to `size` bytes, as soon as there are any. With no `size`, reads to the end."""
        if size < 0:
            while await self._fill():
                pass
            return self._buffer.take(len(self._buffer.unread))

        if size > 0 and not self._buffer.unread:
            await self._fill()
        return self._buffer.take(size)

    async def readline(self) -> bytes:
        """Reads the next line, or the next 1 MiB of a longer one. Returns `b""` at the end."""
        unread = self._buffer.unread
        while b"\n" not in unread and len(unread) < _MAX_LINE_BYTES:
            if not await self._fill():
                break

        newline = unread.find(b"\n", 0, _MAX_LINE_BYTES)
        return self._buffer.take(newline + 1 if newline >= 0 else _MAX_LINE_BYTES)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := await self.readline():
            yield line

    def close(self) -> None:
        """Discards the rest of the output, so that the process does not pause on it."""
        self._buffer.discard()
