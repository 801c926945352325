"""Runs cells of Python for cagekit. The protocol is described in interpreter.rs."""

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

REQUESTS, STDOUT, STDERR = os.fdopen(os.dup(7), "rb"), os.dup(8), os.dup(9)
# A write of this much to a pipe is never mixed with another process's.
FRAME_BYTES = 4000
PID = os.getpid()


def send(fd: int, mark: bytes, kind: bytes, data: bytes) -> None:
    for start in range(0, len(data) or 1, FRAME_BYTES):
        piece = data[start : start + FRAME_BYTES]
        os.write(fd, b"\x1e%s%s%04x%s" % (mark, kind, len(piece), piece))


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def evaluate(code: str, name: str, scope: dict[str, object]) -> object:
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
    module = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, True)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    parts = [(module, "exec")] if module.body else []
    value = None
    for tree, mode in parts + ([(ast.Expression(last.value), "eval")] if last else []):
        compiled = compile(tree, name, mode, flags, True)
        value = eval(compiled, scope)
        if compiled.co_flags & 0x80:  # It has an await.
            import asyncio

            if not LOOPS:
                LOOPS.append(asyncio.new_event_loop())
            value = LOOPS[0].run_until_complete(value)
    return value


def describe(error: BaseException) -> list[tuple[bytes, bytes]]:
    import traceback

    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        message = str(error)
    except Exception:
        message = ""
    return [(b"n", encode(type(error).__name__)), (b"m", encode(message)), (b"t", encode(text))]


def figures() -> list[tuple[bytes, bytes]]:
    pyplot, parts = sys.modules.get("matplotlib.pyplot"), []
    if pyplot is None:
        return []
    for number in pyplot.get_fignums():
        figure, image = pyplot.figure(number), io.BytesIO()
        pyplot.close(figure)
        figure.savefig(image, format="png")
        parts += [(b"I", b""), (b"i", image.getvalue())]
    return parts


def run(code: str, name: str, scope: dict[str, object]) -> list[tuple[bytes, bytes]]:
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            importlib.invalidate_caches()
            value = evaluate(code, name, scope)
            return ([] if value is None else [(b"v", encode(repr(value)))]) + figures()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:
        return describe(error)


def main() -> None:
    os.closerange(7, 10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", message=".*(non-GUI backend|non-interactive).*")
    os.environ.setdefault("MPLBACKEND", "Agg")
    # `install` may make this folder later.
    if site.getusersitepackages() not in sys.path:
        sys.path.insert(1, site.getusersitepackages())
    # Pickling looks for the cells' classes and functions there.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    for count, header in enumerate(iter(REQUESTS.readline, b""), 1):
        mark, length = header.split()
        parts = run(REQUESTS.read(int(length)).decode(), f"<cell {count}>", module.__dict__)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != PID:
            os._exit(0)
        for kind, data in parts:
            send(STDOUT, mark, kind, data)
        send(STDERR, mark, b".", b"")
        send(STDOUT, mark, b".", b"")


LOOPS: list[asyncio.AbstractEventLoop] = []
# Replacing `__main__` must not take this module's names away.
THIS = sys.modules["__main__"]
main()
