"""What the adapters share."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterator

from ._async_sandbox import AsyncSandbox
from ._errors import ConfigError
from ._sandbox import Sandbox


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        cure = f"run `pip install 'cagekit[{extra}]'`"
        raise ModuleNotFoundError(f"{error}; {cure}", name=error.name) from error


def both_ways(sandbox: Sandbox | AsyncSandbox) -> tuple[Sandbox, AsyncSandbox]:
    """A framework decides for itself whether to block or to await."""
    if not isinstance(sandbox, Sandbox | AsyncSandbox):
        raise TypeError(f"`sandbox` must be a Sandbox, and is of type {type(sandbox).__name__}")
    return Sandbox._of(sandbox._remote), AsyncSandbox._of(sandbox._remote)


def require_shell(sandbox: Sandbox | AsyncSandbox, framework: str) -> None:
    """For a framework with tools of its own, which would get around the policy's `tools`."""
    if all(tool["name"] != "shell_exec" for tool in sandbox.tool_definitions()):
        cause = f"{framework} runs commands, and the policy's `tools` does not allow that"
        raise ConfigError(f"{cause}; add `shell_exec`")


def as_base64(image: bytes) -> str:
    return base64.b64encode(image).decode()
