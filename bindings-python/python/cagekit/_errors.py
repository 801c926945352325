"""The exception classes, and the conversion from a native failure."""

from __future__ import annotations

import functools
from typing import Any

from ._results import Output


class CagekitError(Exception):
    """The base of cagekit's errors. The message names the cause and the cure."""

    code: str
    """A stable name for the kind of error, the same in every language."""

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):
            cls.code = cls.__name__


class ConfigError(CagekitError, ValueError):
    """The policy is wrong, or this machine cannot apply it."""


class _OptionError(ConfigError, TypeError):
    """An option is unknown, or cannot be read."""

    code = "ConfigError"


class InvalidArgument(CagekitError, ValueError):
    """An argument of a call has a wrong value."""


class BackendUnavailable(CagekitError):
    """The backend cannot start a sandbox on this machine."""


class PolicyDenied(CagekitError):
    """The policy or the approver refused the call. Nothing ran."""


class CommandFailed(CagekitError):
    """A command failed, timed out or met a limit, and the call had `check=True`."""

    output: Output


class Exhausted(CagekitError):
    """A resource that the call needs is used up. The call may work later."""


class ToolFailed(CagekitError):
    """A tool of your own failed."""


class AuditFailed(CagekitError):
    """The audit log cannot be written or read."""


class SnapshotFailed(CagekitError):
    """A snapshot is missing or damaged, or its store cannot be used."""


class SandboxClosed(CagekitError):
    """The sandbox was closed."""


class SandboxLost(CagekitError):
    """The sandbox died or broke the protocol, and has been shut down."""


class SandboxPaused(CagekitError):
    """The sandbox is paused, so it starts no command."""


class ConnectionLost(CagekitError):
    """The connection to the server failed. The message says whether the call may have run.

    The call is never sent again. The next call makes a new connection.
    """


class ServerError(CagekitError):
    """A server refused a call for a reason that a local sandbox never has.

    Its `code` is the server's, such as `Unauthorized` or `SandboxNotFound`.
    """


class FileError(CagekitError, OSError):
    """A file call failed. The error is also a built-in one, such as `FileNotFoundError`.

    Its `code` is the name of its `errno`, such as `ENOENT`.
    """

    def __str__(self) -> str:
        return self.strerror or super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _file_error, (self.code, str(self), self.errno, self.filename)


_CLASS_BY_CODE = {error_class.code: error_class for error_class in CagekitError.__subclasses__()}

# Make tracebacks and `help` show an exception as `cagekit.Name`, not under this private module.
for _error_class in (CagekitError, *CagekitError.__subclasses__()):
    _error_class.__module__ = "cagekit"


@functools.cache
def _file_error_class(errno: int) -> type[FileError]:
    """Makes a subclass of both `FileError` and the exception that Python has for `errno`."""
    builtin = type(OSError(errno, ""))
    bases = (FileError,) if builtin is OSError else (FileError, builtin)
    return type(builtin.__name__, bases, {"__module__": "cagekit"})


def _file_error(code: str, message: str, errno: int, path: str | None) -> FileError:
    error = _file_error_class(errno)(message)
    error.code = code
    error.errno = errno
    error.strerror = message
    error.filename = path
    return error


def from_failure(
    code: str,
    message: str,
    is_type_error: bool,
    is_server_error: bool,
    errno: int | None,
    path: str | None,
    output: Output | None,
) -> Exception:
    """Makes the exception for a native failure, from the fields of its record."""
    if errno is not None:
        return _file_error(code, message, errno, path)
    if is_type_error:
        return _OptionError(message) if code == "ConfigError" else TypeError(message)

    error_class = ServerError if is_server_error else _CLASS_BY_CODE.get(code, CagekitError)
    error = error_class(message)
    error.code = code
    if isinstance(error, CommandFailed) and output is not None:
        error.output = output
    return error
