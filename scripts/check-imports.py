#!/usr/bin/env python3
"""Fails if the source files in a folder import each other in a circle.

Usage: scripts/check-imports.py FOLDER...

A folder is the `src` of a Rust crate, a Python package, or a folder of TypeScript. In Rust a
`pub use` only forwards a name, so a file that uses the name depends on the file that defines it.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Graph = dict[Path, set[Path]]
RustPath = tuple[str, ...]

RUST_STRING_OR_COMMENT = re.compile(r"""r#".*?"#|'\\?"'|"(?:\\.|[^"\\])*"|//[^\n]*""", re.S)
RUST_TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.S | re.M)
RUST_USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
RUST_INLINE_PATH = re.compile(r"\b\w+(?:::\w+)+")


def expand_use(tree: str) -> Iterator[tuple[str, RustPath]]:
    """Yields the local name and the path of each import in a tree such as `a::{b, c as d}`."""
    innermost_group = re.compile(r"([\w:]*)\{([^{}]*)\}")
    while group := innermost_group.search(tree):
        prefix, items = group.groups()
        expanded = [prefix + item.strip() for item in items.split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(expanded) + tree[group.end() :]
    for item in tree.split(","):
        written, _, alias = item.strip().partition(" as ")
        path = tuple(written.removesuffix("::self").split("::"))
        yield alias or path[-1], path


class RustCrate:
    """The modules of one crate, with the paths that each one imports and uses."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[RustPath, Path] = {}
        self.imported_names: dict[RustPath, dict[str, RustPath]] = {}
        self.used_paths: dict[RustPath, list[RustPath]] = {}
        for file in folder.rglob("*.rs"):
            module = file.relative_to(folder).with_suffix("").parts
            if module[-1] in ("lib", "mod"):
                module = module[:-1]
            self.read_module(module, file)

    def read_module(self, module: RustPath, file: Path) -> None:
        code = RUST_TEST_MODULE.sub("", RUST_STRING_OR_COMMENT.sub("", file.read_text()))
        self.files[module] = file
        self.imported_names[module] = {}
        self.used_paths[module] = []
        for visibility, tree in RUST_USE.findall(code):
            for name, path in expand_use(tree):
                self.imported_names[module][name] = path
                if not visibility:
                    self.used_paths[module].append(path)
        code = RUST_USE.sub("", code)
        for written in RUST_INLINE_PATH.findall(code):
            self.used_paths[module].append(tuple(written.split("::")))
        # A file may also use a name that it forwards.
        for name, path in self.imported_names[module].items():
            if re.search(rf"\b{re.escape(name)}\b", code):
                self.used_paths[module].append(path)

    def defining_module(self, module: RustPath, path: RustPath) -> RustPath | None:
        """The module that defines what `path` names in `module`, or None for another crate's."""
        for position, segment in enumerate(path):
            imported = self.imported_names[module].get(segment)
            if segment == "crate":
                module = ()
            elif segment == "super":
                module = module[:-1]
            elif (*module, segment) in self.files:
                module = (*module, segment)
            elif imported is not None and imported[0] != segment:
                return self.defining_module(module, imported + path[position + 1 :])
            elif segment != "self":
                return None if position == 0 or imported is not None else module
        return module

    def graph(self) -> Graph:
        graph: Graph = {}
        for module, paths in self.used_paths.items():
            targets = {self.defining_module(module, path) for path in paths}
            graph[self.files[module]] = {
                self.files[target] for target in targets if target is not None and target != module
            }
        return graph


def python_imports(file: Path, package: Path) -> Iterator[Path]:
    """Yields the package's files that a module imports anywhere, even only for type checking."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            dotted_names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = file.relative_to(package.parent).parts[: -node.level] if node.level else ()
            base = [*parents, node.module] if node.module else list(parents)
            dotted_names = [".".join([*base, alias.name]) for alias in node.names]
        else:
            continue
        for dotted_name in dotted_names:
            parts = dotted_name.split(".")
            if parts[0] == package.name:
                yield python_file(package.parent, parts)


def python_file(root: Path, parts: list[str]) -> Path:
    """The file of the longest start of a dotted name that is a module."""
    path = root.joinpath(*parts)
    for candidate in path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi"):
        if candidate.exists():
            return candidate
    return python_file(root, parts[:-1])


def typescript_imports(file: Path) -> Iterator[Path]:
    for relative in re.findall(r'(?:from |import ?\(?)"(\.[^"]*)\.js"', file.read_text()):
        yield (file.parent / f"{relative}.ts").resolve()


def import_graph(folder: Path) -> Graph:
    if (folder / "lib.rs").exists():
        return RustCrate(folder).graph()
    if (folder / "__init__.py").exists():
        return {file: set(python_imports(file, folder)) for file in folder.rglob("*.py")}
    return {file: set(typescript_imports(file)) for file in folder.rglob("*.ts")}


def find_problem(folder: Path) -> str | None:
    graph = import_graph(folder)
    if not any(graph.values()):
        return "no imports were found, so this is not a folder of source files"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        circle = [str(file.relative_to(folder)) for file in reversed(error.args[1])]
        return f"{' imports '.join(circle)}; move what they share into a file of its own"
    return None


def main(folders: list[str]) -> None:
    if not folders:
        sys.exit(__doc__)
    problems = []
    for folder in folders:
        if problem := find_problem(Path(folder).resolve()):
            problems.append(f"{folder}: {problem}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main(sys.argv[1:])
