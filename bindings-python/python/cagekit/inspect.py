"""The sandbox provider for Inspect: `sandbox="cagekit"`, or `("cagekit", "policy.toml")`."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Literal, overload

from ._adapters import needs, require_shell
from ._async_sandbox import AsyncSandbox
from ._errors import Exhausted, FileError, InvalidArgument, PolicyDenied, SandboxClosed, SandboxLost

with needs("inspect"):
    from inspect_ai.tool import ToolError
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

__all__ = ["CagekitEnvironment"]

_NOT_RUN = 126


@sandboxenv(name="cagekit")
class CagekitEnvironment(SandboxEnvironment):
    """One sample's sandbox. It has one user, who is not root."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is not None and not isinstance(config, str):
            raise TypeError("the sandbox's config must be the path of a policy file")
        if config is None:
            # To Inspect, no timeout means none, and it has a limit of its own on output.
            return {"default": cls(await AsyncSandbox(call_timeout="365d", max_output="1GiB"))}
        sandbox = await AsyncSandbox(policy_file=config)
        require_shell(sandbox, "Inspect")
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(CagekitEnvironment).sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check(user)
        allowed = self.sandbox._remote.query(int, "max_output")
        most = min(allowed, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        seconds = timeout or self.sandbox._remote.query(float, "call_timeout")
        with _translated():
            output = await self.sandbox.run(
                cmd, stdin=input, cwd=cwd, env=env, timeout=seconds, max_output=most
            )
        if output.timed_out:
            printed = output.stdout + output.stderr
            raise SandboxTimeoutError(f"timed out after {seconds:g} s", printed, reason="command")
        if output.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            limit = f"{most} bytes" if most == allowed else limit
            raise OutputLimitExceededError(limit, output.stdout + output.stderr)
        if output.exit_code == _NOT_RUN and "permission denied" in output.stderr.lower():
            raise PermissionError(errno.EACCES, output.stderr.strip())
        notes = [] if output.success else [f"[Network: {denial}]" for denial in output.denials]
        stderr = "\n".join([output.stderr, *notes])
        return ExecResult(output.success, output.exit_code, output.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._check(user)
        with _translated():
            await self.sandbox.files.write(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        await self._check(user)
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _translated():
            content = await self.sandbox.files.read(file, length=most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def _check(self, user: str | None) -> None:
        if user is not None:
            with _translated():
                own = (await self.sandbox.run("id -u; id -un")).stdout.split()
            if user not in own:
                raise SandboxUserUnsupportedError(f"the sandbox has no user {user!r}; name none")


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """Inspect shows the model these errors, and ends the sample on any other."""
    try:
        yield
    except PolicyDenied as refusal:
        raise PermissionError(errno.EPERM, str(refusal)) from refusal
    except (InvalidArgument, Exhausted, TypeError) as refusal:
        raise ToolError(str(refusal)) from refusal
    except FileError as error:
        number = errno.EACCES if error.errno == errno.EROFS else error.errno or errno.EIO
        raise OSError(number, f"{os.strerror(number)} ({error})", error.filename) from error
    except (SandboxClosed, SandboxLost) as error:
        raise SandboxUnavailableError(str(error)) from error
