"""Runs cells of Python for cagekit. The protocol is described in frames.rs.

The host sends this file and the `cagekit_*` modules beside it ahead of the first cell.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ast
import builtins
import linecache
import os
import site
import sys
import types
from _thread import RLock  # type: ignore[attr-defined,unused-ignore]

# The driver keeps its own references, in case a cell replaces these functions.
from importlib import invalidate_caches
from os import _exit, fstat, getpid, read, write
from sys import getrecursionlimit, setrecursionlimit

# Importing `typing` for this would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Coroutine
    from typing import Any

    import cagekit_display

    # The kind and the data of a frame.
    Frame = tuple[bytes, bytes]

# The protocol's descriptors move up here, out of the way of a cell that closes its own by number.
FIRST_DESCRIPTOR = 200
# A write to a pipe is atomic up to 4096 bytes, so no other process's output can split a frame.
MAX_FRAME_BYTES = 4000
# The flag of code that has a top-level `await`. Importing `inspect` for it would slow every start.
CO_COROUTINE = 0x80
MIN_RECURSION_LIMIT = 100
EBADF = 9
DRIVER_PID = getpid()
get_signal_handler = _signal.getsignal
set_signal_handler = _signal.signal

# The source of each `cagekit_*` module, by name.
sources: dict[str, str] = {}
# The loop is made for the first cell that awaits, and later cells share it.
event_loop: asyncio.AbstractEventLoop | None = None
# The signal handlers that cells have set, by signal, while no cell runs.
cell_handlers: dict[int, Callable[[int, object], object]] = {}


def load_module(name: str) -> Any:
    """Makes a module of the driver's. It has its own builtins, which no cell can change."""
    module = types.ModuleType(name)
    module.__dict__["__builtins__"] = globals()["__builtins__"]
    exec(compile(sources[name], f"<{name}>", "exec", dont_inherit=True), module.__dict__)
    return module


class Channel:
    """The driver's end of the protocol."""

    def __init__(self) -> None:
        self.requests, self.stdout, self.stderr = (self.move(fd) for fd in (7, 8, 9))
        self.unread = bytearray()
        self.marker: bytes | None = None
        self.lock = RLock()
        # What a thread has displayed since the last cell ended.
        self.waiting: list[Frame] = []

    @staticmethod
    def move(fd: int) -> int:
        try:
            moved = os.dup2(fd, FIRST_DESCRIPTOR + fd, inheritable=False)
        except OSError:
            moved = os.dup(fd)
        os.close(fd)
        return moved

    def receive(self) -> bytes:
        """Reads the next request, and returns its content. At the end of the input, it exits."""
        while True:
            header, separator, _ = bytes(self.unread[:64]).partition(b"\n")
            if separator:
                marker, length = header.split()
                end = len(header) + 1 + int(length)
                if len(self.unread) >= end:
                    content = bytes(self.unread[len(header) + 1 : end])
                    del self.unread[:end]
                    self.marker = marker
                    return content
            chunk = read(self.requests, 65536)
            if not chunk:
                _exit(0)
            self.unread += chunk

    def send(self, frames: list[Frame]) -> None:
        with self.lock:
            if self.marker is None:
                self.waiting += frames
                return
            for kind, data in frames:
                # Empty data still makes one frame.
                for start in range(0, len(data) or 1, MAX_FRAME_BYTES):
                    self.write_frame(self.stdout, kind, data[start : start + MAX_FRAME_BYTES])

    def write_frame(self, fd: int, kind: bytes, data: bytes) -> None:
        write(fd, b"\x1e%s%s%04x%s" % (self.marker or b"", kind, len(data), data))

    def end_cell(self, frames: list[Frame]) -> None:
        with self.lock:
            self.send(self.waiting + frames)
            self.waiting = []
            self.write_frame(self.stderr, b".", b"")
            self.write_frame(self.stdout, b".", b"")
            self.marker = None


def encode(text: str) -> bytes:
    return str.encode(text, "utf-8", "replace")


def flush_output() -> None:
    for name in ("stdout", "stderr"):
        try:  # noqa: SIM105
            getattr(sys, name).flush()
        except Exception:
            pass


def send_result(bundle: cagekit_display.Bundle, is_value: bool = False) -> None:
    if getpid() != DRIVER_PID:
        # A forked child's frames could mix with the driver's.
        print(bundle.get("text/plain", ""))
        return
    frames = [(b"R", b"value" if is_value else b"")]
    for mime_type, data in bundle.items():
        frames.append((b"M", encode(mime_type)))
        frames.append((b"d", data if isinstance(data, bytes) else encode(data)))
    flush_output()
    channel.send([*frames, (b"r", b"")])


def import_from_library(name: str) -> Any:
    """Imports a standard module, even if files in the workspace shadow the library."""
    if name not in sys.modules:
        cell_path, sys.path = sys.path, list(LIBRARY_PATH)
        try:
            __import__(name)
        finally:
            sys.path = cell_path
    return sys.modules[name]


def run_until_complete(coroutine: Coroutine[object, object, object]) -> object:
    global event_loop
    if event_loop is None or event_loop.is_closed():
        event_loop = import_from_library("asyncio").new_event_loop()
    task = event_loop.create_task(coroutine)
    try:
        return event_loop.run_until_complete(task)
    finally:
        # An interrupted cell must not go on during a later one.
        task.cancel()


class Notebook:
    """The variables of all cells so far, and the means to run more code on them."""

    def __init__(self) -> None:
        # Cells run in a new `__main__`, because that is where pickle looks for their classes.
        self.module = types.ModuleType("__main__")
        self.scope = self.module.__dict__
        self.scope["__builtins__"] = builtins
        self.display = load_module("cagekit_display")
        self.display.install(send_result)
        self.pip_source = sources["cagekit_pip"]
        self.cell_count = 0
        self.last_value: object = None
        self.loaded_magics: Any = None

    def parse(self, code: str, filename: str, flags: int) -> Any:
        def parse_python(text: str) -> Any:
            return compile(text, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)

        try:
            return parse_python(code)
        except SyntaxError:
            if "!" not in code and "%" not in code:
                raise
        if self.loaded_magics is None:
            self.loaded_magics = load_module("cagekit_magics")
            builtins.__dict__["__cagekit_magics__"] = self.loaded_magics.Magics(self)
        return self.loaded_magics.parse(code, parse_python)

    def evaluate(self, code: str) -> object:
        """Runs code, and returns the value of its last statement if that is an expression."""
        self.cell_count += 1
        filename = f"<cell {self.cell_count}>"
        # Tracebacks look for the cell's lines in this cache.
        linecache.cache[filename] = (len(code), None, code.splitlines(True), filename)
        flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
        module = self.parse(code, filename, flags)
        if "IPython" in code:
            self.display.provide_ipython(module)

        last_expression = None
        if module.body and isinstance(module.body[-1], ast.Expr):
            last_expression = ast.Expression(module.body.pop().value)
        steps = []
        if module.body:
            steps.append((module, "exec"))
        if last_expression is not None:
            steps.append((last_expression, "eval"))

        parts = [compile(tree, filename, mode, flags, dont_inherit=True) for tree, mode in steps]
        if any(part.co_flags & CO_COROUTINE for part in parts):
            return run_until_complete(self.run_on_loop(parts))
        value = None
        for part in parts:
            value = eval(part, self.scope)
        return value

    async def run_on_loop(self, parts: list[types.CodeType]) -> object:
        """Runs all of a cell that awaits with the loop running, as `create_task` needs it."""
        value = None
        for part in parts:
            value = eval(part, self.scope)
            if part.co_flags & CO_COROUTINE:
                value = await value
        return value

    def remember(self, value: object) -> None:
        """Keeps a cell's value in `_`, unless the code has a use of its own for that name."""
        if self.scope.get("_", self.last_value) is self.last_value and not hasattr(builtins, "_"):
            self.scope["_"] = self.last_value = value

    def run_cell(self, code: str) -> list[Frame]:
        frames: list[Frame] = []
        try:
            try:
                # An interrupt raises KeyboardInterrupt only while a cell runs, never in the driver.
                set_signal_handler(_signal.SIGINT, _signal.default_int_handler)
                # Packages may have been installed since the previous cell.
                invalidate_caches()
                try:
                    value = self.evaluate(code)
                    if value is not None:
                        self.remember(value)
                        text = repr(value)
                        frames.append((b"v", encode(text)))
                        # As in Jupyter, a semicolon at the end hides the value.
                        if not code.rstrip().endswith(";"):
                            send_result(self.display.forms_of(value, text), is_value=True)
                finally:
                    self.display.show_open_figures()
            finally:
                set_signal_handler(_signal.SIGINT, _signal.SIG_IGN)
        except BaseException as error:
            return error_frames(error)
        return frames


def error_frames(error: BaseException) -> list[Frame]:
    message = text = ""
    try:
        text = format_traceback(error)
        message = str(error)
    except Exception:
        # The cell may have broken the library, or the exception's own methods.
        pass
    return [(b"n", encode(type(error).__name__)), (b"m", encode(message)), (b"t", encode(text))]


def format_traceback(error: BaseException) -> str:
    traceback = import_from_library("traceback")
    # The traceback starts at the cell, and leaves out the driver's own functions.
    stack = error.__traceback__
    while stack and not stack.tb_frame.f_code.co_filename.startswith("<cell"):
        stack = stack.tb_next
    parts = traceback.format_exception(type(error), error, stack)
    return "".join(part for part in parts if not part.startswith('  File "<cagekit'))


def undo_harmful_settings() -> None:
    """Takes back what a cell may have set that would end the interpreter later."""
    if getrecursionlimit() < MIN_RECURSION_LIMIT:
        setrecursionlimit(MIN_RECURSION_LIMIT)
    # An alarm that a cell has left running has nothing to interrupt but a later cell.
    if get_signal_handler(_signal.SIGALRM) == _signal.SIG_DFL:
        _signal.alarm(0)
    for name, fd in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name, None)
        if stream is None or getattr(stream, "closed", False) is True:
            try:
                fstat(fd)
            except OSError:
                os.dup2(getattr(channel, name), fd)
            # The stream lasts as long as the interpreter.
            reopened = open(fd, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
            setattr(sys, name, reopened)


def run_muted_handler(number: int, frame: object) -> None:
    try:  # noqa: SIM105
        cell_handlers[number](number, frame)
    except BaseException:
        pass
    # The handler may have installed itself again.
    mute_handler(number)


def mute_handler(number: int) -> None:
    handler = get_signal_handler(number)
    if callable(handler) and handler is not run_muted_handler:
        cell_handlers[number] = handler
        set_signal_handler(number, run_muted_handler)


def mute_handlers() -> None:
    """Keeps the cells' signal handlers from raising in the driver, which would lose a message."""
    for number in range(1, _signal.NSIG):
        mute_handler(number)


def unmute_handlers() -> None:
    for number in list(cell_handlers):
        if get_signal_handler(number) is run_muted_handler:
            set_signal_handler(number, cell_handlers[number])


def serve(notebook: Notebook) -> None:
    while True:
        frames: list[Frame] = []
        try:
            code = channel.receive().decode()
            unmute_handlers()
            frames = notebook.run_cell(code)
            mute_handlers()
            flush_output()
            undo_harmful_settings()
        except BaseException as error:
            # A handler may have raised before it was muted.
            mute_handlers()
            if isinstance(error, OSError) and error.errno == EBADF:
                raise
            frames = frames or error_frames(error)
        # If the cell called `os.fork`, the child arrives here too, and must not answer.
        if getpid() != DRIVER_PID:
            _exit(0)
        if channel.marker is not None:
            channel.end_cell(frames)


def main() -> None:
    set_signal_handler(_signal.SIGINT, _signal.SIG_IGN)
    names_and_sources = channel.receive().decode().split("\0")
    channel.marker = None
    sources.update(zip(names_and_sources[::2], names_and_sources[1::2]))
    notebook = Notebook()

    os.environ.setdefault("MPLBACKEND", "Agg")
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, "")
    # Python leaves the user's package folder out of the path if it is missing, and `install` may
    # create it later.
    if site.getusersitepackages() not in sys.path:
        sys.path.insert(1, site.getusersitepackages())
    sys.modules["__main__"] = notebook.module
    serve(notebook)


# The command line has taken the workspace off the path, so that it cannot shadow the imports above.
LIBRARY_PATH = tuple(sys.path)
channel = Channel()
main()
