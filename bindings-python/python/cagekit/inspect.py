"""The sandbox provider for Inspect: `sandbox="cagekit"`, or `("cagekit", FILE)`.

The file is a policy, a Dockerfile, or a Compose file with one service.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, overload

from ._adapters import require_shell, requires_extra
from ._async_sandbox import AsyncSandbox
from ._container import IDLE_COMMAND, NO_TIMEOUT, Container, ContainerSpec, is_root, system_script
from ._errors import Exhausted, FileError, InvalidArgument, PolicyDenied, SandboxClosed, SandboxLost
from ._results import Output

with requires_extra("inspect"):
    from inspect_ai.tool import Tool, ToolError, ToolSource
    from inspect_ai.util import (
        ComposeConfig,
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        is_compose_yaml,
        is_dockerfile,
        sandboxenv,
    )
    from inspect_ai.util import sandbox as current_sandbox

    from ._compose import apply_compose, apply_compose_file
    from ._inspect_tools import adapt

__all__ = ["CagekitEnvironment", "tools"]

_EXIT_CANNOT_EXECUTE = 126

_READABLE = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

# The errors that Inspect tells apart. A command reports them only as text.
_FILE_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.EISDIR, errno.ENOTDIR)


@sandboxenv(name="cagekit")
class CagekitEnvironment(SandboxEnvironment):
    """One sample's sandbox."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._container = Container(sandbox, sandbox.workdir)

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        spec = _container_spec(config)
        if spec is not None:
            # Such a config cannot hold these choices, so the `cagekit` command's variables do.
            backend = os.environ.get("CAGEKIT_BACKEND") or None
            policy_file = os.environ.get("CAGEKIT_CONFIG") or None
            container = await Container.start(spec, "Inspect", backend, policy_file)
            environment = cls(container.sandbox)
            environment._container = container
            return {"default": environment}

        if config is not None and not isinstance(config, str):
            raise TypeError(
                "the sandbox's config must be a policy file, Dockerfile or Compose file"
            )
        if config is None:
            # Lift the default limits: Inspect expects a call without a timeout to have none, and it
            # limits output itself.
            return {"default": cls(await AsyncSandbox(call_timeout=NO_TIMEOUT, max_output="1GiB"))}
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
        user = await self._user_for(user)
        policy_max_bytes = self.sandbox._native_handle.query(int, "max_output")
        max_bytes = min(policy_max_bytes, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        seconds = timeout or self.sandbox._native_handle.query(float, "call_timeout")
        with _as_inspect_errors():
            output = await self.sandbox.run(
                cmd,
                stdin=input,
                cwd=self._path(cwd or "") or None,
                env=env,
                user=user,
                timeout=seconds,
                max_output=max_bytes,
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
        path = self._path(file)
        other_user = await self._file_user(user, path, _WRITABLE)
        with _as_inspect_errors():
            if other_user is None:
                await self.sandbox.files.write(path, contents)
                return
            script = 'mkdir -p "$1" && tee "$2" >/dev/null'
            command = system_script(script, posixpath.dirname(path), path)
            output = await self.sandbox.run(command, stdin=contents, user=other_user)
        _check_file_command(output, path)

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
        path = self._path(file)
        other_user = await self._file_user(user, path, _READABLE)
        max_bytes = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_inspect_errors():
            if other_user is None:
                content = await self.sandbox.files.read(path, length=max_bytes + 1)
            else:
                command = system_script('head -c "$1" "$2"', str(max_bytes + 1), path)
                output = await self.sandbox.run(command, user=other_user, max_output=max_bytes + 1)
                _check_file_command(output, path)
                content = output.stdout_bytes
        if len(content) > max_bytes:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def _path(self, path: str) -> str:
        # Without root, the working folder is the workspace, where a relative path starts anyway.
        return self._container.path(path) if self._container.has_root else path

    async def _user_for(self, user: str | None) -> str | None:
        """Returns the `user` for a command. Fails if the sandbox lacks the one asked for."""
        if user is None:
            return self._container.user_for(None)

        if self._container.has_root:
            with _as_inspect_errors():
                try:
                    await self.sandbox.run(system_script(":"), cwd="/", user=user)
                except InvalidArgument as error:
                    raise SandboxUserUnsupportedError(str(error)) from error
            return self._container.user_for(user)

        with _as_inspect_errors():
            uid_and_name = (await self.sandbox.run("id -u; id -un")).stdout.split()
        if user not in uid_and_name:
            cure = "name none, or give the policy an image and `user = 'root'`"
            raise SandboxUserUnsupportedError(f"the sandbox has no user {user!r}; {cure}")
        return None

    async def _file_user(self, user: str | None, path: str, needed_bits: int) -> str | None:
        """Returns the user to access a file as, with a command. `None` means with a file call."""
        chosen = await self._user_for(user)
        if not is_root(chosen):
            if user is not None and not self._container.separates_users:
                cause = f"the sandbox has only one id, so it cannot apply the rights of {user!r}"
                cure = "give your account a range in /etc/subuid, or use gVisor or Docker"
                raise SandboxUserUnsupportedError(f"{cause}; {cure}")
            return chosen

        # Inspect expects a file that nobody may access to be refused, unless root is asked for.
        if user is None and self._container.has_root:
            with _as_inspect_errors(), contextlib.suppress(FileError):
                if (await self.sandbox.files.stat(path)).mode & needed_bits == 0:
                    message = "Permission denied by the file's mode (pass user='root' to ignore it)"
                    raise PermissionError(errno.EACCES, message, path)
        return None


def tools() -> ToolSource:
    """The tools that the policy allows, for `use_tools` or an agent. Each sample gets its own."""
    return _SampleTools()


class _SampleTools(ToolSource):
    async def tools(self) -> list[Tool]:
        sandbox = current_sandbox().as_type(CagekitEnvironment).sandbox
        return [adapt(definition, sandbox) for definition in sandbox.tool_definitions()]


def _container_spec(config: SandboxEnvironmentConfigType | None) -> ContainerSpec | None:
    """Reads a config that was written for Docker. Returns `None` for any other."""
    spec = ContainerSpec()
    if isinstance(config, ComposeConfig):
        apply_compose(spec, config.model_dump(by_alias=True, exclude_none=True), Path.cwd())
    elif not isinstance(config, str):
        return None
    elif is_dockerfile(config):
        # Inspect gives a Dockerfile's container no network.
        spec = ContainerSpec(options={"dockerfile": config}, network=[], command=IDLE_COMMAND)
    elif is_compose_yaml(config):
        apply_compose_file(spec, Path(config))
    else:
        return None
    return spec


def _check_file_command(output: Output, path: str) -> None:
    """Raises the error of a command that has read or written a file."""
    if output.timed_out:
        raise TimeoutError(f"the access to {path!r} timed out")
    if output.success:
        return
    for number in _FILE_ERRORS:
        if output.stderr.rstrip().endswith(os.strerror(number)):
            number = errno.EACCES if number == errno.EROFS else number
            raise OSError(number, os.strerror(number), path)
    raise OSError(errno.EIO, output.stderr.strip(), path)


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
