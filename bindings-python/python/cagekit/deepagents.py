"""A sandbox as the backend of a deep agent."""

from __future__ import annotations

from typing import Any

from ._adapters import blocking_and_async, require_shell, requires_extra
from ._async_sandbox import AsyncSandbox
from ._errors import Exhausted, FileError, InvalidArgument, PolicyDenied
from ._results import Output
from ._sandbox import Sandbox

with requires_extra("deepagents"):
    from deepagents.backends import CompositeBackend
    from deepagents.backends.protocol import (
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["CagekitBackend"]

_EXIT_CANNOT_EXECUTE = 126
_EXIT_TIMED_OUT = 124

_FILE_ERRORS = {
    "ENOENT": "file_not_found",
    "EACCES": "permission_denied",
    "EPERM": "permission_denied",
    "EROFS": "permission_denied",
    "EISDIR": "is_directory",
    "ENOTDIR": "invalid_path",
    "InvalidArgument": "invalid_path",
}

# Maps a phrase in cagekit's message to deepagents' wording, which its prompts and its users'
# programs expect.
_EDIT_ERRORS = {
    "no such file": "File not found",
    "does not have that text": "String not found",
    " has that text in ": "String appears multiple times",
}

# The errors that go back to the model. Text that is not valid Unicode raises TypeError.
_REFUSALS = (PolicyDenied, InvalidArgument, Exhausted, FileError, TypeError)


class _Backend(BaseSandbox):
    def __init__(self, sandbox: Sandbox | AsyncSandbox) -> None:
        self._blocking, self._asynchronous = blocking_and_async(sandbox)
        require_shell(sandbox, "a deep agent")
        self._native_handle = sandbox._native_handle

    @property
    def id(self) -> str:
        return self._blocking.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            arguments = self._run_arguments(command, timeout)
            return _response(self._native_handle.call(Output, "run", **arguments))
        except _REFUSALS as refusal:
            return ExecuteResponse(output=str(refusal), exit_code=_EXIT_CANNOT_EXECUTE)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            arguments = self._run_arguments(command, timeout)
            return _response(await self._native_handle.acall(Output, "run", **arguments))
        except _REFUSALS as refusal:
            return ExecuteResponse(output=str(refusal), exit_code=_EXIT_CANNOT_EXECUTE)

    def _run_arguments(self, command: str, timeout: int | None) -> dict[str, Any]:
        """The model chooses `timeout`, so it is capped at the policy's `call_timeout`."""
        max_seconds = self._native_handle.query(float, "call_timeout")
        seconds = min(timeout or max_seconds, max_seconds)
        return {"cmd": command, "timeout": seconds, "prefer_bash": True}

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        """Uses cagekit's edit, as deepagents' misses matches in a file with mixed line ends."""
        files = self._blocking.files
        try:
            count = files.edit(file_path, old_string, new_string, replace_all=replace_all)
        except _REFUSALS as refusal:
            return EditResult(error=_edit_error(refusal))
        return EditResult(path=file_path, occurrences=count)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        files = self._asynchronous.files
        try:
            count = await files.edit(file_path, old_string, new_string, replace_all=replace_all)
        except _REFUSALS as refusal:
            return EditResult(error=_edit_error(refusal))
        return EditResult(path=file_path, occurrences=count)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._blocking.files.write(_absolute(path), content)
        except _REFUSALS as refusal:
            return FileUploadResponse(path=path, error=_file_error(refusal))
        return FileUploadResponse(path=path)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = self._blocking.files.read(_absolute(path))
        except _REFUSALS as refusal:
            return FileDownloadResponse(path=path, error=_file_error(refusal))
        return FileDownloadResponse(path=path, content=content)


class CagekitBackend(_Backend, CompositeBackend):
    """Runs a deep agent's commands and file tools in a sandbox, which needs `python3` inside.

    The file tools take absolute paths, so tell the model what `sandbox.workdir` is. Large results
    and old messages are stored under `artifacts_root`.
    """

    def __init__(
        self, sandbox: Sandbox | AsyncSandbox, *, artifacts_root: str = "/var/tmp"
    ) -> None:
        _Backend.__init__(self, sandbox)
        # deepagents reads `artifacts_root` only from a CompositeBackend. With any other backend it
        # writes to `/`.
        CompositeBackend.__init__(self, _Backend(sandbox), {}, artifacts_root=artifacts_root)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidArgument(path)
    return path


def _file_error(refusal: Exception) -> str:
    return _FILE_ERRORS.get(getattr(refusal, "code", ""), str(refusal))


def _edit_error(refusal: Exception) -> str:
    for phrase, wording in _EDIT_ERRORS.items():
        if phrase in str(refusal):
            return f"Error: {wording}: {refusal}"
    return f"Error: {refusal}"


def _response(output: Output) -> ExecuteResponse:
    text = output.stdout + output.stderr
    # Add notes only after a failure, because deepagents parses the output of its own commands, and
    # those succeed.
    if not output.success:
        notes = [f"[Network: {denial}]" for denial in output.denials]
        if output.timed_out:
            notes.append("[It timed out.]")
        if output.limit:
            notes.append(f"[It met the `{output.limit}` limit.]")
        text = "\n".join([text, *notes])
    code = _EXIT_TIMED_OUT if output.timed_out else output.exit_code
    return ExecuteResponse(output=text, exit_code=code, truncated=output.truncated)
