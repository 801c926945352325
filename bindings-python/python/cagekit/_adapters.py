"""Helpers for the adapters to agent frameworks."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterator

from ._async_sandbox import AsyncSandbox
from ._errors import ConfigError
from ._sandbox import Sandbox


@contextlib.contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wraps a framework's imports, and says which extra to install if one fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = f"run `pip install 'cagekit[{extra}]'`"
        raise ModuleNotFoundError(f"{error}; {cure}", name=error.name) from error


def blocking_and_async(sandbox: Sandbox | AsyncSandbox) -> tuple[Sandbox, AsyncSandbox]:
    """Returns both forms of one sandbox, since a framework chooses whether to block or to await."""
    if not isinstance(sandbox, Sandbox | AsyncSandbox):
        raise TypeError(f"`sandbox` must be a Sandbox, and is of type {type(sandbox).__name__}")
    return Sandbox._from_handle(sandbox._native_handle), AsyncSandbox._from_handle(
        sandbox._native_handle
    )


def require_shell(sandbox: Sandbox | AsyncSandbox, framework: str) -> None:
    """Fails unless the policy allows `shell_exec`.

    A framework with tools of its own runs commands directly, and so would bypass the policy's
    `tools`.
    """
    if all(tool["name"] != "shell_exec" for tool in sandbox.tool_definitions()):
        cause = f"{framework} runs commands, and the policy's `tools` does not allow that"
        raise ConfigError(f"{cause}; add `shell_exec`")


def as_base64(image: bytes) -> str:
    return base64.b64encode(image).decode()


def as_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{as_base64(png)}"
