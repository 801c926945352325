"""Running commands."""

from __future__ import annotations

from collections.abc import Mapping

from ._files import AsyncFiles, Files
from ._handle import Remote
from ._native import Handle
from ._options import Command, Content, Duration, Listener, Size, StrPath
from ._process import AsyncProcess, Process
from ._results import Output


class Place:
    _remote: Remote

    @property
    def workdir(self) -> str:
        """The workspace's path inside, where commands and relative paths start."""
        return self._remote.query(str, "workdir")


class Commands(Place):
    """What a sandbox and a tool's context both have."""

    @property
    def files(self) -> Files:
        """Its files."""
        return Files(self._remote)

    def run(
        self,
        cmd: Command,
        *,
        stdin: Content | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        timeout: Duration | None = None,
        max_output: Size | None = None,
        check: bool = False,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Output:
        """Runs a command to its end. A string goes to `/bin/sh`, and a list is an argument vector.

        A failure, a timeout or a limit is a result, unless `check` is set. Cancelling the call
        kills all that it started. The listeners get text as it arrives.
        """
        return self._remote.call(
            Output,
            "run",
            cmd=cmd,
            stdin=stdin,
            env=env,
            cwd=cwd,
            timeout=timeout,
            max_output=max_output,
            check=check,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
        )

    def spawn(
        self,
        cmd: Command,
        *,
        pty: bool | tuple[int, int] = False,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
    ) -> Process:
        """Starts a command with no timeout. `pty` gives it a terminal, of (columns, rows)."""
        handle = self._remote.call(Handle, "spawn", cmd=cmd, pty=pty, env=env, cwd=cwd)
        return Process(Remote(handle, {}))


class AsyncCommands(Place):
    """What a sandbox and a tool's context both have."""

    @property
    def files(self) -> AsyncFiles:
        """Its files."""
        return AsyncFiles(self._remote)

    async def run(
        self,
        cmd: Command,
        *,
        stdin: Content | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        timeout: Duration | None = None,
        max_output: Size | None = None,
        check: bool = False,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Output:
        """Runs a command to its end. A string goes to `/bin/sh`, and a list is an argument vector.

        A failure, a timeout or a limit is a result, unless `check` is set. Cancelling the call
        kills all that it started. The listeners get text as it arrives.
        """
        return await self._remote.acall(
            Output,
            "run",
            cmd=cmd,
            stdin=stdin,
            env=env,
            cwd=cwd,
            timeout=timeout,
            max_output=max_output,
            check=check,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
        )

    async def spawn(
        self,
        cmd: Command,
        *,
        pty: bool | tuple[int, int] = False,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
    ) -> AsyncProcess:
        """Starts a command with no timeout. `pty` gives it a terminal, of (columns, rows)."""
        handle = await self._remote.acall(Handle, "spawn", cmd=cmd, pty=pty, env=env, cwd=cwd)
        return AsyncProcess(Remote(handle, {}))
