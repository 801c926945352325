"""A session, which translates the SDK's calls to one sandbox."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import tarfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from agents.sandbox import Manifest, errors
from agents.sandbox.materialization import MaterializationResult
from agents.sandbox.session import SandboxSessionState, pty_types
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from agents.sandbox.util.tar_utils import UnsafeTarMemberError

from .._async_sandbox import AsyncSandbox
from .._container import system_script
from .._errors import CagekitError, ConfigError, Exhausted, FileError, InvalidArgument, PolicyDenied
from . import archives
from .manifests import account_commands, mounts_of, user_for
from .processes import PolledProcess

_EXIT_CANNOT_EXECUTE = 126
_EXIT_FILE_EXISTS = 73
# This is also the limit of `files.read`.
_MAX_READ_BYTES = 256 << 20
_DEFAULT_START_WAIT_SECONDS = 10

# The errors that become a failed command, because an exception would end the agent's run.
_REFUSALS = (PolicyDenied, InvalidArgument, Exhausted, FileError, TypeError)

_WRITE_FILE = 'mkdir -p "${1%/*}/" && cat > "$1"'
_CREATE_FILE = f"""if [ -e "$1" ] || [ -L "$1" ]; then exit {_EXIT_FILE_EXISTS}; fi
mkdir -p "${{1%/*}}/" && umask "$2" && set -C && cat > "$1"
"""


class CagekitSandboxSessionState(SandboxSessionState):
    """What a client needs to resume a session. It holds nothing of the policy."""

    type: Literal["cagekit"] = "cagekit"
    workdir: str | None = None
    """The manifest's `root`, if it chose one."""


class CagekitSandboxSession(BaseSandboxSession):
    """A session in a cagekit sandbox. Get one from `CagekitSandboxClient`."""

    state: CagekitSandboxSessionState

    def __init__(
        self,
        *,
        state: CagekitSandboxSessionState,
        sandbox: AsyncSandbox,
        restart: Callable[[], Awaitable[AsyncSandbox]],
    ) -> None:
        self.state = state
        self.sandbox = sandbox
        self._restart = restart
        self._mounts = mounts_of(state.manifest)
        self._has_started = False
        self._is_shut_down = False
        self._processes: dict[int, PolledProcess] = {}

    # Starting and stopping

    async def running(self) -> bool:
        # The SDK does not start a session that is running, so an empty sandbox must not count.
        return self._has_started and not self.sandbox.is_closed

    async def _ensure_backend_started(self) -> None:
        if self.sandbox.is_closed:
            self._has_started = False
            self.sandbox = await self._restart()
            self._is_shut_down = False
            self._mounts = mounts_of(self.state.manifest)
            self._set_start_state_preserved(False)
        await self._validate_manifest_application()

    async def _start_workspace(self) -> None:
        if self.sandbox.resolved_policy["workspace"] is None:
            await super()._start_workspace()
        # A host folder outlasts its sandbox, and a restore would delete its owner's later work.
        elif self.state.workspace_root_ready:
            await self.provision_manifest_accounts()
            await self._reapply_ephemeral_manifest_on_resume()
        elif await self.state.snapshot.restorable(dependencies=self.dependencies):
            cause = "the snapshot would replace the files in the host folder `workspace`"
            raise ConfigError(f"{cause}; leave out one of the two")
        else:
            await self._apply_manifest()

    async def _after_start(self) -> None:
        self._has_started = True

    async def _after_start_failed(self) -> None:
        # No caller closes a session whose `async with` failed, and a new sandbox holds no work.
        if not self._has_started and not self._workspace_state_preserved_on_start():
            await self._shutdown_backend()

    async def _persist_snapshot(self) -> None:
        # The SDK also stops a session that failed to start, or that has already been closed.
        if not self._is_shut_down:
            await super()._persist_snapshot()

    async def _shutdown_backend(self) -> None:
        self._is_shut_down = True
        await self.sandbox.close()

    # The manifest

    async def _validate_manifest_application(
        self,
        *,
        only_ephemeral: bool = False,
        manifest: Manifest | None = None,
        session_running: bool | None = None,
    ) -> None:
        if mounts_of(self.state.manifest if manifest is None else manifest) != self._mounts:
            cause = "a sandbox's host paths are fixed when it starts"
            raise ConfigError(f"{cause}; grant them in the manifest that you give to `create`")

    async def _apply_manifest(
        self, *, only_ephemeral: bool = False, provision_accounts: bool = True
    ) -> MaterializationResult:
        if provision_accounts and not only_ephemeral:
            await self.provision_manifest_accounts()
        return await super()._apply_manifest(
            only_ephemeral=only_ephemeral, provision_accounts=False
        )

    async def provision_manifest_accounts(self) -> None:
        for command in account_commands(self.sandbox, self.state.manifest):
            await self._exec_checked_nonzero(*command)

    # Commands

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """Runs a command to its end. With no `timeout`, the policy's `call_timeout` applies."""
        # The SDK would switch users with `sudo`, which cannot work in a sandbox.
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: str | User | None = None
    ) -> ExecResult:
        name = user_for(self.sandbox, user)
        argv = [str(part) for part in command]
        env = await self.state.manifest.environment.resolve()
        with _as_transport_error(argv):
            try:
                output = await self.sandbox.run(argv, env=env, user=name, timeout=timeout)
            except _REFUSALS as refusal:
                stderr = str(refusal).encode()
                return ExecResult(stdout=b"", stderr=stderr, exit_code=_EXIT_CANNOT_EXECUTE)
        if output.timed_out:
            seconds = timeout or self.sandbox._native_handle.query(float, "call_timeout")
            raise errors.ExecTimeoutError(command=argv, timeout_s=seconds)
        if output.truncated:
            message = "the command printed more than `max_output`; raise that, or write to a file"
            raise errors.ExecTransportError(command=argv, message=message, retryable=False)

        notes = [] if output.success else [f"\n[Network: {denial}]" for denial in output.denials]
        if output.limit:
            notes.append(f"\n[It met the `{output.limit}` limit.]")
        stderr = output.stderr_bytes + "".join(notes).encode()
        return ExecResult(stdout=output.stdout_bytes, stderr=stderr, exit_code=output.exit_code)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        """Starts a command that lasts until it ends, its `timeout` passes or the session stops."""
        name = user_for(self.sandbox, user)
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        env = await self.state.manifest.environment.resolve()
        with _as_transport_error(argv):
            try:
                await self._make_room_for_a_process()
                denials = self.sandbox.watch_denials()
                process = await self.sandbox.spawn(argv, pty=tty, env=env, user=name)
            except _REFUSALS as refusal:
                return pty_types.PtyExecUpdate(
                    process_id=None,
                    output=str(refusal).encode(),
                    exit_code=_EXIT_CANNOT_EXECUTE,
                    original_token_count=None,
                )
        process_id = pty_types.allocate_pty_process_id(set(self._processes))
        self._processes[process_id] = PolledProcess(process, denials, has_tty=tty, timeout=timeout)
        seconds = _DEFAULT_START_WAIT_SECONDS if yield_time_s is None else yield_time_s
        wait_ms = pty_types.clamp_pty_yield_time_ms(int(seconds * 1000))
        return await self._poll(process_id, wait_ms / 1000, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        process = self._process(session_id)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars
        )
        if chars:
            if not process.has_tty:
                # The SDK's tool looks for exactly these words, and then tells the model the cure.
                raise RuntimeError("stdin is not available for this process")
            await process.write(chars, pty_types.PTY_YIELD_TIME_MS_MAX / 1000)
        return await self._poll(session_id, wait_ms / 1000, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        while self._processes:
            _, process = self._processes.popitem()
            await process.kill()

    def _process(self, process_id: int) -> PolledProcess:
        return self._resolve_pty_session_entry(pty_processes=self._processes, session_id=process_id)

    async def _poll(
        self, process_id: int, seconds: float, max_tokens: int | None
    ) -> pty_types.PtyExecUpdate:
        with _as_transport_error([f"process {process_id}"]), self.sandbox.keep_busy():
            update = await self._process(process_id).poll(process_id, seconds, max_tokens)
        if update.process_id is None:
            self._processes.pop(process_id, None)
        return update

    async def _make_room_for_a_process(self) -> None:
        if len(self._processes) < pty_types.PTY_PROCESSES_MAX:
            return
        for process_id, process in self._processes.items():
            if process.has_ended:
                await self._processes.pop(process_id).kill()
                return
        raise Exhausted(f"{len(self._processes)} commands are still running; end one first")

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            address = await self.sandbox.forward(port)
        except CagekitError as error:
            raise errors.ExposedPortUnavailableError(
                port=port,
                exposed_ports=self.state.exposed_ports,
                reason="backend_unavailable",
                context={"detail": str(error)},
                cause=error,
            ) from error
        return ExposedPortEndpoint(host=address.host, port=address.port)

    # Files

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        # Only the sandbox can tell where its symlinks lead.
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        return io.BytesIO(await self._read(path, user_for(self.sandbox, user), None))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        return await self._read(path, None, max_bytes)

    async def _read(self, path: Path, user: str | None, length: int | None) -> bytes:
        target = await self._validate_path_access(path)
        try:
            if user is None:
                return await self.sandbox.files.read(target, length=length)
            return await self._run_file_script('cat "$1"', [str(target)], user)
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (CagekitError, OSError) as error:
            raise _read_error(path, error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        name = user_for(self.sandbox, user)
        target = await self._validate_path_access(path, for_write=True)
        content = coerce_write_payload(path=path, data=data).stream.read()
        with _as_write_error(target):
            if name is None:
                await self.sandbox.files.write(target, content)
            else:
                await self._run_file_script(_WRITE_FILE, [str(target)], name, content)

    async def _write_new_file(
        self,
        path: Path,
        data: io.IOBase,
        *,
        user: str | User | None = None,
        owner_only: bool = False,
    ) -> None:
        name = user_for(self.sandbox, user)
        target = await self._validate_path_access(path, for_write=True)
        content = coerce_write_payload(path=path, data=data).stream.read()
        umask = "077" if owner_only else "022"
        with _as_write_error(target):
            await self._run_file_script(_CREATE_FILE, [str(target), umask], name, content)

    async def _run_file_script(
        self, script: str, arguments: list[str], user: str | None, stdin: bytes | None = None
    ) -> bytes:
        """Does what a file call cannot: act as another user, or refuse to replace a file."""
        command = system_script(script, *arguments)
        output = await self.sandbox.run(command, stdin=stdin, user=user, max_output=_MAX_READ_BYTES)
        if output.truncated:
            raise OSError(errno.EFBIG, "the file is over 256 MiB; split it first")
        if output.success:
            return output.stdout_bytes
        if output.exit_code == _EXIT_FILE_EXISTS:
            raise FileExistsError(arguments[0])
        if output.stderr.rstrip().endswith(os.strerror(errno.ENOENT)):
            raise FileNotFoundError(output.stderr.strip())
        raise OSError("it timed out" if output.timed_out else output.stderr.strip())

    # Snapshots

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        # A fingerprint only spares a restore in a sandbox that is still open, which is rare.
        return False

    async def persist_workspace(self) -> io.IOBase:
        try:
            skipped = self._persist_workspace_skip_relpaths()
            return await archives.export_workspace(self.sandbox, skipped)
        except (CagekitError, OSError) as error:
            raise _read_error(self._workspace_root_path(), error) from error

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        with _as_write_error(self._workspace_root_path()):
            await archives.add_to_workspace(self.sandbox, data)

    async def _restore_snapshot_into_workspace_on_resume(self) -> None:
        archive = await self.state.snapshot.restore(dependencies=self.dependencies)
        with contextlib.closing(archive), _as_write_error(self._workspace_root_path()):
            await archives.replace_workspace(self.sandbox, archive)


@contextlib.contextmanager
def _as_transport_error(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except CagekitError as error:
        raise errors.ExecTransportError(
            command=command, message=str(error), cause=error, retryable=False
        ) from error


@contextlib.contextmanager
def _as_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        # The SDK's patch tool expects this one as it is.
        raise
    except (CagekitError, OSError, tarfile.TarError, UnsafeTarMemberError) as error:
        message = f"cannot write {path}: {error}"
        raise errors.WorkspaceArchiveWriteError(path=path, message=message, cause=error) from error


def _read_error(path: Path, error: Exception) -> Exception:
    return errors.WorkspaceArchiveReadError(path=path, context={"detail": str(error)}, cause=error)
