"""Checks the declared types against the code. mypy's stubtest does that for the native module."""

import inspect
import json
import re
import typing
from pathlib import Path

import cagekit
import pytest

ROOT = Path(__file__).parents[2]
BLOCKING_CLASSES = [name for name in cagekit.__all__ if f"Async{name}" in cagekit.__all__]


def public_members(kind):
    return {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}


def test_the_options_are_the_keys_of_the_schema():
    schema = json.loads((ROOT / "docs/policy.schema.json").read_text())
    assert set(typing.get_type_hints(cagekit.Policy)) == set(schema["properties"])
    additions = schema["$defs"]["Additions"]["properties"]
    assert set(typing.get_type_hints(cagekit.Additions)) == set(additions)
    assert (
        cagekit.Sandbox(**dict.fromkeys(typing.get_type_hints(cagekit.Options))).run("true").success
    )


def test_every_error_code_has_its_class():
    source = (ROOT / "cagekit-core/src/error.rs").read_text()
    codes = re.findall(r'Self::\w+.* => "(\w+)",', source)
    assert len(codes) > 10
    assert [getattr(cagekit, code).code for code in codes] == codes


@pytest.mark.parametrize("name", BLOCKING_CLASSES)
def test_the_async_class_mirrors_the_blocking_one(name):
    blocking = public_members(getattr(cagekit, name))
    awaiting = public_members(getattr(cagekit, f"Async{name}"))
    assert set(blocking) == set(awaiting) - {"create"}
    for method, member in blocking.items():
        assert member.__doc__
        assert awaiting[method].__doc__
        if callable(member):
            assert (
                inspect.signature(member).parameters
                == inspect.signature(awaiting[method]).parameters
            )


def conforms(value, kind):
    """Whether a value has the type `kind`, down to the fields of a result."""
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if origin is typing.Literal:
        return value in parts
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(conforms(item, parts[-1]) for item in items)
    if origin:
        return any(conforms(value, part) for part in parts)
    if kind is typing.Any or not kind.__module__.startswith("cagekit"):
        return kind is typing.Any or type(value) is kind
    fields = (
        value if isinstance(value, dict) else {n: getattr(value, n) for n in kind.__annotations__}
    )
    return all(conforms(fields[name], hint) for name, hint in typing.get_type_hints(kind).items())


def test_results_have_the_types_that_they_declare(sb):
    snapshot = sb.snapshot()
    job = sb.processes.start("echo a | tee a")
    results = [
        sb.run("getent hosts denied.test"),
        sb.run_code("1 / 0"),
        sb.processes.read(job.id, wait=60),
        sb.processes.kill(job.id),
        sb.files.stat("."),
        sb.forward(80),
        snapshot,
        sb.diff(snapshot),
        sb.call_tool("file_list"),
        sb.enforcement["disk"],
        *sb.files.search("a"),
    ]
    assert [result for result in results if not conforms(result, type(result))] == []
    assert conforms(sb.tool_definitions(), list[cagekit.ToolDefinition])
    assert not conforms(cagekit.Exit("0", None, None), cagekit.Exit)
