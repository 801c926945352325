"""The methods of `sandbox.processes`."""

from __future__ import annotations

from .._handle import NativeHandle
from .._results import Job, JobOutput
from .._types import Command, Duration


class AsyncProcesses:
    """A sandbox's background processes, including those that a model started. Up to 64 are kept."""

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._native_handle.query(str, 'id')}>"

    async def start(self, cmd: Command) -> Job:
        """Starts a command with no input and no timeout, and keeps its output."""
        return await self._native_handle.acall(Job, "processes.start", cmd=cmd)

    async def list(self) -> list[Job]:
        """Lists the background processes, oldest first."""
        return await self._native_handle.acall(list[Job], "processes.list")

    async def read(self, id: int, *, wait: Duration = 0) -> JobOutput:
        """Returns what a process has printed since it was last read.

        If there is nothing yet, it waits for up to `wait`.
        """
        return await self._native_handle.acall(JobOutput, "processes.read", id=id, wait=wait)

    async def kill(self, id: int) -> Job:
        """Kills a process and everything that it started."""
        return await self._native_handle.acall(Job, "processes.kill", id=id)
