"""Derives a module of the Python package's `_blocking` from its source in `_async`."""

import re
from pathlib import Path

PACKAGE_DOCSTRING = '"""The blocking form of each module in `_async`."""\n'

# The replacements apply to the whole text, so docstrings and strings follow the code.
REPLACEMENTS = {
    r"\basync (def|for|with)\b": r"\1",
    r"\bawait ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\.acall\(": ".call(",
    r"\basync streams of bytes\b": "binary files",
}


def render(source: Path) -> str:
    if source.name == "__init__.py":
        return PACKAGE_DOCSTRING
    code = source.read_text(encoding="utf-8")
    for pattern, replacement in REPLACEMENTS.items():
        code = re.sub(pattern, replacement, code)
    return code
