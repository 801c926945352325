"""A process that runs on its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._handle import Remote
from ._options import Content
from ._results import Exit
from ._streams import AsyncStream, Stream

if TYPE_CHECKING:
    from typing_extensions import Self


class Controls:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.pid}>"

    @property
    def pid(self) -> int:
        """Its id inside the sandbox."""
        return self._remote.query(int, "pid")

    @property
    def has_exited(self) -> bool:
        """Whether it is known to have ended."""
        return self._remote.query(bool, "has_exited")

    def signal(self, signal: int) -> None:
        """Sends a signal, by its Linux number, to its process group."""
        self._remote.query(object, "signal", signal=signal)

    def kill(self) -> None:
        """Kills it and everything that it started."""
        self._remote.query(object, "kill")

    def resize(self, columns: int, rows: int) -> None:
        """Changes the size of its terminal, if it has one."""
        self._remote.query(object, "resize", columns=columns, rows=rows)


class Process(Controls):
    """A running process. It pauses if its output is not read. A `with` block kills it at its end.

    `stdout` and `stderr` are binary files. On a terminal, all that it prints is on `stdout`.
    """

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        self.stdout = Stream(remote, is_stderr=False)
        self.stderr = Stream(remote, is_stderr=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.kill()

    def write(self, data: Content) -> None:
        """Writes to its standard input."""
        self._remote.call(object, "write", data=data)

    def close_stdin(self) -> None:
        """Closes its standard input. On a terminal, this types Ctrl-D."""
        self._remote.call(object, "close_stdin")

    def wait(self) -> Exit:
        """Waits for it to end. Its output can still be read afterwards."""
        return self._remote.call(Exit, "wait")


class AsyncProcess(Controls):
    """A `Process` for asyncio."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        self.stdout = AsyncStream(remote, is_stderr=False)
        self.stderr = AsyncStream(remote, is_stderr=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.kill()

    async def write(self, data: Content) -> None:
        """Writes to its standard input."""
        await self._remote.acall(object, "write", data=data)

    async def close_stdin(self) -> None:
        """Closes its standard input. On a terminal, this types Ctrl-D."""
        await self._remote.acall(object, "close_stdin")

    async def wait(self) -> Exit:
        """Waits for it to end. Its output can still be read afterwards."""
        return await self._remote.acall(Exit, "wait")
