"""IPython's shell escapes and its most used magics: `!ls`, `%pip install`, `%%time` and so on.

A line is rewritten only if Python finds a syntax error in it, so valid Python never changes.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAGIC_LINE = re.compile(
    r"(?P<indent>\s*)(?P<target>[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?"
    r"(?:!(?P<command>.*)|%(?P<name>[A-Za-z_]\w*)(?P<argument>.*))",
    re.DOTALL,
)
CELL_MAGIC = re.compile(r"\s*%%(?P<name>\w+)(?P<argument>[^\n]*)\n?(?P<body>.*)", re.DOTALL)
# `{expression}` and `$name` in a command. A shell's `${name}` and a doubled sign are left alone.
VARIABLE = re.compile(r"\$\$|\{\{.*?\}\}|\$\{.*?\}|\{([^{}]+)\}|\$([A-Za-z_]\w*)")

SHELL_ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
# These only set up the front end, and results here are always inline.
DISPLAY_SETTINGS = ("matplotlib", "config")
# In a command, `pip install` goes where `install` would put packages. The system is read-only.
PIP_FUNCTIONS = 'pip() { "$CAGEKIT_PYTHON" -c "$CAGEKIT_PIP" "$@"; }; pip3() { pip "$@"; }; '


class UsageError(Exception):
    """A magic that does not exist here, or that was given the wrong arguments."""


def parse(code: str, parse_python: Callable[[str], Any]) -> Any:
    """Parses a cell, after turning each of its magics into a call. Line numbers stay the same."""
    whole = CELL_MAGIC.fullmatch(code)
    if whole:
        arguments = (whole["name"], whole["argument"].strip(), whole["body"])
        return parse_python(f"__cagekit_magics__.cell{arguments!r}")

    lines = code.split("\n")
    while True:
        try:
            return parse_python("\n".join(lines))
        except SyntaxError as error:
            if not rewrite_line(lines, (error.lineno or 0) - 1):
                raise


def rewrite_line(lines: list[str], index: int) -> bool:
    if not 0 <= index < len(lines):
        return False
    # The error may be in a later line of a command that goes on after a backslash.
    while index > 0 and lines[index - 1].endswith("\\"):
        index -= 1
    end = index + 1
    while end < len(lines) and lines[end - 1].endswith("\\"):
        end += 1
    found = MAGIC_LINE.fullmatch("\n".join(lines[index:end]).replace("\\\n", ""))
    if not found:
        return False

    if found["command"] is not None:
        method = "capture" if found["target"] else "shell"
        call = f"{method}({found['command'].strip()!r})"
    else:
        call = f"line({found['name']!r}, {found['argument'].strip()!r})"
    rewritten = f"{found['indent']}{found['target'] or ''}__cagekit_magics__.{call}"
    lines[index:end] = [rewritten] + [""] * (end - index - 1)
    return True


class Magics:
    """What the rewritten lines call."""

    def __init__(self, notebook: Any) -> None:
        self.notebook = notebook

    def expand(self, text: str) -> str:
        """Fills in the cell's variables. What is not Python is left for the shell."""
        frame = sys._getframe()
        while frame.f_back and not frame.f_code.co_filename.startswith("<cell"):
            frame = frame.f_back

        def value_of(found: re.Match[str]) -> str:
            expression, name = found.groups()
            try:
                if expression and "," not in expression.partition("(")[0]:
                    return str(eval(expression, frame.f_globals, frame.f_locals))
                return str({**frame.f_globals, **frame.f_locals}[name])
            except Exception:
                return found[0]

        return VARIABLE.sub(value_of, text)

    def run_script(self, script: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
        environment = dict(os.environ)
        if "pip" in script:
            script = PIP_FUNCTIONS + script
            environment.update(CAGEKIT_PYTHON=sys.executable, CAGEKIT_PIP=self.notebook.pip_source)
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        sys.stdout.flush()
        finished = subprocess.run([shell, "-c", script], env=environment, **options)
        self.notebook.scope["_exit_code"] = finished.returncode
        # The script may have installed a package that the next line imports.
        sys.modules["importlib"].invalidate_caches()
        return finished

    def shell(self, command: str) -> None:
        status = self.run_script(self.expand(command)).returncode
        if status:
            print(f"[exit code {status}]", file=sys.stderr)

    def capture(self, command: str) -> list[str]:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        output = self.run_script(self.expand(command), **pipes).stdout
        return output.decode(errors="replace").splitlines()

    def check_script(self, name: str, script: str) -> None:
        status = self.run_script(script).returncode
        if status:
            raise subprocess.CalledProcessError(status, name)

    def line(self, name: str, argument: str) -> object:
        if name in SHELL_ALIASES:
            self.shell(f"{name} {argument}")
        elif name == "pip":
            self.check_script("pip", f"pip {self.expand(argument)}")
        elif name == "cd":
            os.chdir(os.path.expanduser(self.expand(argument).strip("'\"") or "~"))
            print(os.getcwd())
        elif name == "pwd":
            return os.getcwd()
        elif name == "env":
            return self.environment(self.expand(argument))
        elif name == "run":
            self.run_file(self.expand(argument))
        elif name == "time":
            return self.time(argument)
        elif name == "timeit":
            self.time_many(argument, "")
        elif name == "autoreload" or (name, argument) == ("load_ext", "autoreload"):
            print("Modules are not reloaded here. Use importlib.reload.", file=sys.stderr)
        elif name not in DISPLAY_SETTINGS:
            known = "%cd, %env, %matplotlib, %pip, %pwd, %run, %time, %timeit and !command"
            raise UsageError(f"there is no %{name} here; there are {known}")
        return None

    def cell(self, name: str, argument: str, body: str) -> object:
        if name in ("bash", "sh"):
            self.check_script(name, body)
        elif name == "time":
            return self.time(body)
        elif name == "timeit":
            self.time_many(body, argument)
        elif name == "writefile" and argument:
            is_append = argument.startswith("-a ")
            path = self.expand(argument[3:] if is_append else argument).strip()
            with open(
                os.path.expanduser(path), "a" if is_append else "w", encoding="utf-8"
            ) as file:
                file.write(body if body.endswith("\n") else body + "\n")
            print(f"Wrote {path}")
        elif name in ("html", "markdown"):
            self.notebook.display.display({"text/plain": body, f"text/{name}": body}, raw=True)
        else:
            known = "%%bash, %%html, %%markdown, %%sh, %%time, %%timeit and %%writefile PATH"
            raise UsageError(f"there is no %%{name} here; there are {known}")
        return None

    @staticmethod
    def environment(argument: str) -> object:
        name, *value = re.split(r"\s*=\s*|\s+", argument, maxsplit=1)
        if value:
            os.environ[name] = value[0]
            return None
        return os.environ[name] if name else dict(os.environ)

    def run_file(self, argument: str) -> None:
        import runpy
        import shlex

        if not argument:
            raise UsageError("%run needs a file")
        cell_arguments, sys.argv = sys.argv, shlex.split(argument)
        try:
            names = runpy.run_path(sys.argv[0], run_name="__main__")
        finally:
            sys.argv = cell_arguments
        self.notebook.scope.update({name: names[name] for name in names if name[:2] != "__"})

    def time(self, code: str) -> object:
        started, processor_started = time.perf_counter(), time.process_time()
        value = self.notebook.evaluate(code)
        print(f"CPU time: {time.process_time() - processor_started:.3g} s")
        print(f"Wall time: {time.perf_counter() - started:.3g} s")
        return value

    def time_many(self, code: str, setup: str) -> None:
        import timeit

        options = re.compile(r"^(?:-[nr]\s*\d+\s*)*")
        given = "".join(options.findall(code) + options.findall(setup))
        counts = {name: int(count) for name, count in re.findall(r"-([nr])\s*(\d+)", given)}
        scope = self.notebook.scope
        timer = timeit.Timer(options.sub("", code), options.sub("", setup), globals=scope)
        loops = counts.get("n") or timer.autorange()[0]
        runs = counts.get("r") or 3
        best = min(timer.repeat(runs, loops)) / loops
        print(f"{best:.3g} s per loop (best of {runs} runs, {loops} loops each)")
