"""Turns one of smolagents' tools into source code that runs without smolagents."""

from __future__ import annotations

import inspect

from smolagents import Tool  # type: ignore[import-untyped]
from smolagents.tool_validation import validate_tool_attributes  # type: ignore[import-untyped]
from smolagents.utils import instance_to_source  # type: ignore[import-untyped]

from .._errors import ConfigError


def source_of(name: str, tool: object) -> str:
    """Returns the source of a tool's class, or says why the tool cannot be rebuilt from that."""
    if not isinstance(tool, Tool):
        cause = f"`{name}` is a managed agent, which code in a sandbox cannot call"
        raise ConfigError(f"{cause}; manage it from a ToolCallingAgent instead")
    try:
        validate_tool_attributes(type(tool), check_imports=False)
        source: str = instance_to_source(tool, base_cls=Tool)
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        cause = f"the tool `{name}` cannot be sent to the sandbox ({error})"
        cure = "define it in a file, with its imports and all that it uses inside it"
        raise ConfigError(f"{cause}; {cure}") from error
    _refuse_lost_arguments(name, tool)
    return source.replace(f"from {Tool.__module__} import Tool\n", "")


def _refuse_lost_arguments(name: str, tool: object) -> None:
    """The sandbox makes the tool with no arguments. They are not sent, as one may be a key."""
    parameters = inspect.signature(type(tool).__init__).parameters
    settings = {key: value for key, value in vars(tool).items() if key in parameters}
    if not settings:
        return
    defaults = vars(type(tool)())
    for key, value in settings.items():
        if value != defaults.get(key):
            cause = f"the tool `{name}` was given `{key}`, which the sandbox's copy would lack"
            raise ConfigError(f"{cause}; make that value the default in the tool's class")
