"""Sets up an agent's tools and variables. This file runs only in the sandbox's interpreter."""

from __future__ import annotations

import base64
import builtins
import importlib
import io
import json
import linecache
import os
import pickle
from collections.abc import Callable
from typing import Any, NoReturn

from . import values

# The results of a cell may take 32 MiB together.
MAX_ANSWER_BYTES = 30 << 20


class FinalAnswer(BaseException):
    """Ends the cell. It is not an `Exception`, so that `except Exception` lets it through."""


class Tool:
    """Stands in for the base class of smolagents' tools."""

    inputs: dict[str, Any]
    forward: Callable[..., Any]
    is_initialized = False

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        self.is_initialized = False

    def setup(self) -> None:
        """Does a tool's slow preparations, before its first call."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not self.is_initialized:
            self.setup()
            self.is_initialized = True
        # smolagents lets a model pass all of a tool's arguments as one dictionary.
        only = arguments[0] if len(arguments) == 1 and not keywords else None
        if isinstance(only, dict) and only and only.keys() <= self.inputs.keys():
            return self.forward(**only)
        return self.forward(*arguments, **keywords)


def define_tool(
    scope: dict[str, Any], name: str, class_name: str, source: str, modules: list[str]
) -> None:
    """Adds a tool to the cells' variables. Its own globals are apart, so a cell cannot clash."""
    tool_scope: dict[str, Any] = {module: importlib.import_module(module) for module in modules}
    tool_scope.update(Tool=Tool, __name__=name)
    filename = f"<tool {name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    # The source inherits this file's lazy annotations, so the types that it names need no import.
    exec(compile(source, filename, "exec"), tool_scope)
    tool = tool_scope[class_name]()
    scope[name] = ending_the_run(tool) if name == "final_answer" else tool


def ending_the_run(tool: Tool) -> Callable[..., NoReturn]:
    display = vars(builtins)["display"]

    def final_answer(*arguments: Any, **keywords: Any) -> NoReturn:
        answer = json.dumps(values.encode(tool(*arguments, **keywords), encode_other))
        if len(answer) > MAX_ANSWER_BYTES:
            raise ValueError("the answer is over 30 MiB; save it in a file, and give the path")
        # The answer leaves at once, so it counts even if a bare `except` swallows the exception.
        display({values.ANSWER_TYPE: answer}, raw=True)
        raise FinalAnswer

    return final_answer


def encode_other(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if values.is_instance(value, "matplotlib.figure", "Figure"):
        png = io.BytesIO()
        value.savefig(png, format="png", bbox_inches="tight")
        return values.encode_png(png.getvalue())
    cure = "convert it to text, numbers, lists, dictionaries or an image"
    raise TypeError(f"an answer of type {type(value).__name__} cannot leave the sandbox; {cure}")


def load_variable(scope: dict[str, Any], name: str, path: str) -> None:
    """Adds a variable from a file that the host has written."""
    with open(os.path.expanduser(path), "rb") as file:
        encoded = json.load(file)
    images = values.PngReader(max_pixels=float("inf"))
    scope[name] = values.decode(encoded, {"image": images.read_base64, "pickle": unpickle})


def unpickle(data: str) -> Any:
    return pickle.loads(base64.b64decode(data))
