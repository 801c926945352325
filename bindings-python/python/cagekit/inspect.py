"""The sandbox provider for Inspect: `sandbox="cagekit"`, or `("cagekit", "policy.toml")`."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Literal, overload

from ._adapters import require_shell, requires_extra
from ._async_sandbox import AsyncSandbox
from ._errors import Exhausted, FileError, InvalidArgument, PolicyDenied, SandboxClosed, SandboxLost

with requires_extra("inspect"):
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

_EXIT_CANNOT_EXECUTE = 126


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
            # Lift the default limits: Inspect expects a call without a timeout to have none, and it
            # limits output itself.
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
        await self._check_user(user)
        policy_max_bytes = self.sandbox._native_handle.query(int, "max_output")
        max_bytes = min(policy_max_bytes, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        seconds = timeout or self.sandbox._native_handle.query(float, "call_timeout")
        with _as_inspect_errors():
            output = await self.sandbox.run(
                cmd, stdin=input, cwd=cwd, env=env, timeout=seconds, max_output=max_bytes
            )
        if output.timed_out:
            printed = output.stdout + output.stderr
            raise SandboxTimeoutError(f"timed out after {seconds:g} s", printed, reason="command")
        if output.truncated:
            if max_bytes == policy_max_bytes:
                limit = f"{max_bytes} bytes"
            else:
                limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, output.stdout + output.stderr)
        if (
            output.exit_code == _EXIT_CANNOT_EXECUTE
            and "permission denied" in output.stderr.lower()
        ):
            raise PermissionError(errno.EACCES, output.stderr.strip())
        notes = [] if output.success else [f"[Network: {denial}]" for denial in output.denials]
        stderr = "\n".join([output.stderr, *notes])
        return ExecResult(output.success, output.exit_code, output.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._check_user(user)
        with _as_inspect_errors():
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
        await self._check_user(user)
        max_bytes = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_inspect_errors():
            content = await self.sandbox.files.read(file, length=max_bytes + 1)
        if len(content) > max_bytes:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def _check_user(self, user: str | None) -> None:
        """Fails if `user` names anyone but the sandbox's only user."""
        if user is not None:
            with _as_inspect_errors():
                uid_and_name = (await self.sandbox.run("id -u; id -un")).stdout.split()
            if user not in uid_and_name:
                raise SandboxUserUnsupportedError(f"the sandbox has no user {user!r}; name none")


@contextlib.contextmanager
def _as_inspect_errors() -> Iterator[None]:
    """Converts errors to those that Inspect shows to the model. Any other would end the sample."""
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
