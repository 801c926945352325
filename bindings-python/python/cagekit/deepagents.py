"""A sandbox as the backend of a deep agent."""

from __future__ import annotations

from typing import Any

from ._adapters import both_ways, needs, require_shell
from ._async_sandbox import AsyncSandbox
from ._errors import Exhausted, FileError, InvalidArgument, PolicyDenied
from ._results import Output
from ._sandbox import Sandbox

with needs("deepagents"):
    from deepagents.backends import CompositeBackend
    from deepagents.backends.protocol import (
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["CagekitBackend"]

_NOT_RUN = 126
_TIMED_OUT = 124

_FILE_ERRORS = {
    "ENOENT": "file_not_found",
    "EACCES": "permission_denied",
    "EPERM": "permission_denied",
    "EROFS": "permission_denied",
    "EISDIR": "is_directory",
    "ENOTDIR": "invalid_path",
    "InvalidArgument": "invalid_path",
}

# deepagents' words for cagekit's. Its prompts and its users' programs expect them.
_EDIT_ERRORS = {
    "no such file": "File not found",
    "does not have that text": "String not found",
    " places; ": "String appears multiple times",
}

# A model's text that is not valid Unicode is a TypeError.
_REFUSALS = (PolicyDenied, InvalidArgument, Exhausted, FileError, TypeError)


class _Backend(BaseSandbox):
    def __init__(self, sandbox: Sandbox | AsyncSandbox) -> None:
        self._blocking, self._awaiting = both_ways(sandbox)
        require_shell(sandbox, "a deep agent")
        self._remote = sandbox._remote

    @property
    def id(self) -> str:
        return self._blocking.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self._remote.call(Output, "run", **self._run(command, timeout)))
        except _REFUSALS as refusal:
            return ExecuteResponse(output=str(refusal), exit_code=_NOT_RUN)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(await self._remote.acall(Output, "run", **self._run(command, timeout)))
        except _REFUSALS as refusal:
            return ExecuteResponse(output=str(refusal), exit_code=_NOT_RUN)

    def _run(self, command: str, timeout: int | None) -> dict[str, Any]:
        """The model chooses the timeout, so it may not pass the policy's."""
        most = self._remote.query(float, "call_timeout")
        return {"cmd": command, "timeout": min(timeout or most, most), "prefer_bash": True}

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        """deepagents' own edit misses places in a file that has both kinds of line end."""
        files = self._blocking.files
        try:
            count = files.edit(file_path, old_string, new_string, replace_all=replace_all)
        except _REFUSALS as refusal:
            return EditResult(error=_edit_error(refusal))
        return EditResult(path=file_path, occurrences=count)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        files = self._awaiting.files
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

    Its paths are absolute, so tell the model of `sandbox.workdir`. Large results and old messages
    go under `artifacts_root`.
    """

    def __init__(
        self, sandbox: Sandbox | AsyncSandbox, *, artifacts_root: str = "/var/tmp"
    ) -> None:
        _Backend.__init__(self, sandbox)
        # deepagents asks only a composite for this folder, and otherwise writes to the root.
        CompositeBackend.__init__(self, _Backend(sandbox), {}, artifacts_root=artifacts_root)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidArgument(path)
    return path


def _file_error(refusal: Exception) -> str:
    return _FILE_ERRORS.get(getattr(refusal, "code", ""), str(refusal))


def _edit_error(refusal: Exception) -> str:
    for ours, theirs in _EDIT_ERRORS.items():
        if ours in str(refusal):
            return f"Error: {theirs}: {refusal}"
    return f"Error: {refusal}"


def _response(output: Output) -> ExecuteResponse:
    text = output.stdout + output.stderr
    # deepagents parses the output of its own commands, and those succeed.
    if not output.success:
        notes = [f"[Network: {denial}]" for denial in output.denials]
        notes += ["[It timed out.]"] if output.timed_out else []
        notes += [f"[It met the `{output.limit}` limit.]"] if output.limit else []
        text = "\n".join([text, *notes])
    code = _TIMED_OUT if output.timed_out else output.exit_code
    return ExecuteResponse(output=text, exit_code=code, truncated=output.truncated)
