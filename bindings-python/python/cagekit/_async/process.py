"""A process that `spawn` started."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._handle import NativeHandle
from .._results import Exit
from .._streams import AsyncStream
from .._types import Content

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncProcess:
    """A running process. It pauses if its output is not read, and `async with` kills it at the end.

    `stdout` and `stderr` are async streams of bytes. On a terminal, all output is on `stdout`.
    """

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle
        self.stdout = AsyncStream(handle, is_stderr=False)
        self.stderr = AsyncStream(handle, is_stderr=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.pid}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        """The process's id inside the sandbox."""
        return self._native_handle.query(int, "process.pid")

    @property
    def has_exited(self) -> bool:
        """Whether the process is known to have ended."""
        return self._native_handle.query(bool, "process.has_exited")

    def signal(self, signal: int) -> None:
        """Sends a signal, by its Linux number, to the process's group."""
        self._native_handle.query(object, "process.signal", signal=signal)

    def kill(self) -> None:
        """Kills the process and everything that it started."""
        self._native_handle.query(object, "process.kill")

    def resize(self, columns: int, rows: int) -> None:
        """Changes the size of the process's terminal, if it has one."""
        self._native_handle.query(object, "process.resize", columns=columns, rows=rows)

    async def write(self, data: Content) -> None:
        """Writes to the process's standard input."""
        await self._native_handle.acall(object, "process.write", data=data)

    async def close_stdin(self) -> None:
        """Closes the process's standard input. On a terminal, this types Ctrl-D."""
        await self._native_handle.acall(object, "process.close_stdin")

    async def wait(self) -> Exit:
        """Waits for the process to end. Its output can still be read afterwards."""
        return await self._native_handle.acall(Exit, "process.wait")
