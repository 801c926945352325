"""Runs cells of Python for cagekit. The protocol is described in frames.rs."""

from __future__ import annotations

import ast
import contextlib
import importlib
import io
import linecache
import os
import signal
import site
import sys
import types
import warnings

# Importing `typing` for this would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Awaitable

    # The kind and the data of a frame.
    Frame = tuple[bytes, bytes]

# The protocol uses duplicates of descriptors 7, 8 and 9, which child processes do not inherit.
REQUESTS = os.fdopen(os.dup(7), "rb")
STDOUT = os.dup(8)
STDERR = os.dup(9)
# A write to a pipe is atomic up to 4096 bytes, so no other process's output can split a frame.
MAX_FRAME_BYTES = 4000
DRIVER_PID = os.getpid()
# The flag of code that has a top-level `await`. Importing `inspect` for it would slow every start.
CO_COROUTINE = 0x80
# `main` replaces `__main__`. This reference keeps the driver's own module, and its globals, alive.
DRIVER_MODULE = sys.modules["__main__"]

# The loop is made for the first cell that awaits, and later cells share it.
event_loop: asyncio.AbstractEventLoop | None = None


def send(fd: int, marker: bytes, kind: bytes, data: bytes) -> None:
    # Empty data still makes one frame.
    for start in range(0, len(data) or 1, MAX_FRAME_BYTES):
        chunk = data[start : start + MAX_FRAME_BYTES]
        os.write(fd, b"\x1e%s%s%04x%s" % (marker, kind, len(chunk), chunk))


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def run_until_complete(awaitable: Awaitable[object]) -> object:
    import asyncio

    global event_loop
    if event_loop is None:
        event_loop = asyncio.new_event_loop()
    return event_loop.run_until_complete(awaitable)


def evaluate(code: str, filename: str, scope: dict[str, object]) -> object:
    """Runs a cell, and returns the value of its last statement if that is an expression."""
    # Tracebacks look for the cell's lines in this cache.
    linecache.cache[filename] = (len(code), None, code.splitlines(True), filename)
    flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
    module = compile(code, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)

    last_expression = None
    if module.body and isinstance(module.body[-1], ast.Expr):
        last_expression = ast.Expression(module.body.pop().value)
    steps = []
    if module.body:
        steps.append((module, "exec"))
    if last_expression is not None:
        steps.append((last_expression, "eval"))

    value = None
    for tree, mode in steps:
        compiled = compile(tree, filename, mode, flags, dont_inherit=True)
        value = eval(compiled, scope)
        if compiled.co_flags & CO_COROUTINE:
            value = run_until_complete(value)
    return value


def error_frames(error: BaseException) -> list[Frame]:
    import traceback

    # The traceback starts at the cell, without the driver's own functions.
    stack = error.__traceback__
    while stack and not stack.tb_frame.f_code.co_filename.startswith("<cell"):
        stack = stack.tb_next
    text = "".join(traceback.format_exception(type(error), error, stack))
    try:
        message = str(error)
    except Exception:
        message = ""
    return [(b"n", encode(type(error).__name__)), (b"m", encode(message)), (b"t", encode(text))]


def figure_frames() -> list[Frame]:
    """Closes matplotlib's open figures, and returns them as PNG images."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return []
    frames = []
    for number in pyplot.get_fignums():
        figure = pyplot.figure(number)
        pyplot.close(figure)
        image = io.BytesIO()
        figure.savefig(image, format="png")
        frames.append((b"I", b""))
        frames.append((b"i", image.getvalue()))
    return frames


def run_cell(code: str, filename: str, scope: dict[str, object]) -> list[Frame]:
    try:
        try:
            # An interrupt raises KeyboardInterrupt only while a cell runs, never in the driver.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            # Packages may have been installed since the previous cell.
            importlib.invalidate_caches()
            value = evaluate(code, filename, scope)
            frames = []
            if value is not None:
                frames.append((b"v", encode(repr(value))))
            return frames + figure_frames()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:
        return error_frames(error)


def main() -> None:
    os.closerange(7, 10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", message=".*(non-GUI backend|non-interactive).*")
    os.environ.setdefault("MPLBACKEND", "Agg")
    # Python leaves the user's package folder out of the path if it is missing, and `install` may
    # create it later.
    if site.getusersitepackages() not in sys.path:
        sys.path.insert(1, site.getusersitepackages())
    # Cells run in a new `__main__`, because that is where pickle looks for their classes.
    cell_module = types.ModuleType("__main__")
    sys.modules["__main__"] = cell_module

    for cell_number, header in enumerate(REQUESTS, start=1):
        marker, length = header.split()
        code = REQUESTS.read(int(length)).decode()
        frames = run_cell(code, f"<cell {cell_number}>", cell_module.__dict__)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        # If the cell called `os.fork`, the child arrives here too, and must not answer.
        if os.getpid() != DRIVER_PID:
            os._exit(0)
        for kind, data in frames:
            send(STDOUT, marker, kind, data)
        send(STDERR, marker, b".", b"")
        send(STDOUT, marker, b".", b"")


main()
