"""The methods behind `sandbox.processes`."""

from __future__ import annotations

from ._handle import Remote
from ._options import Command, Duration
from ._results import Job, JobOutput


class Processes:
    """A sandbox's background processes, a model's too. Up to 64 are kept."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._remote.query(str, 'id')}>"

    def start(self, cmd: Command) -> Job:
        """Starts a command with no input and no timeout, and keeps its output."""
        return self._remote.call(Job, "processes.start", cmd=cmd)

    def list(self) -> list[Job]:
        """All of them, oldest first."""
        return self._remote.call(list[Job], "processes.list")

    def read(self, id: int, *, wait: Duration = 0) -> JobOutput:
        """Takes what one has printed since it was last read. With nothing, it waits this long."""
        return self._remote.call(JobOutput, "processes.read", id=id, wait=wait)

    def kill(self, id: int) -> Job:
        """Kills one, and all that it started."""
        return self._remote.call(Job, "processes.kill", id=id)


class AsyncProcesses:
    """A sandbox's background processes, a model's too. Up to 64 are kept."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._remote.query(str, 'id')}>"

    async def start(self, cmd: Command) -> Job:
        """Starts a command with no input and no timeout, and keeps its output."""
        return await self._remote.acall(Job, "processes.start", cmd=cmd)

    async def list(self) -> list[Job]:
        """All of them, oldest first."""
        return await self._remote.acall(list[Job], "processes.list")

    async def read(self, id: int, *, wait: Duration = 0) -> JobOutput:
        """Takes what one has printed since it was last read. With nothing, it waits this long."""
        return await self._remote.acall(JobOutput, "processes.read", id=id, wait=wait)

    async def kill(self, id: int) -> Job:
        """Kills one, and all that it started."""
        return await self._remote.acall(Job, "processes.kill", id=id)
