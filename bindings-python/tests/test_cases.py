"""The table that Rust and Node run too. Its format is described in tests/conformance/cases.rs."""

import functools
import inspect
import json
from pathlib import Path

import cagekit
import pytest

CASES = json.loads((Path(__file__).parents[2] / "tests/cases.json").read_text())


def decode_hex(value):
    if isinstance(value, dict) and "hex" in value:
        return bytes.fromhex(value["hex"])
    return value


def check(actual, expected):
    expected = decode_hex(expected)
    if isinstance(expected, dict) and "has" in expected:
        assert expected["has"] in actual
    elif isinstance(expected, dict):
        for name, member in expected.items():
            check(actual[name] if isinstance(actual, dict) else getattr(actual, name), member)
    elif isinstance(expected, list):
        for item, member in zip(actual, expected, strict=True):
            check(item, member)
    else:
        assert (actual, type(actual)) == (expected, type(expected))


async def run_step(step, call, *args, **options):
    """Returns the result of a call or a property, or checks that it fails as the step says."""

    async def finish():
        actual = call(*args, **options) if callable(call) else call
        return await actual if inspect.isawaitable(actual) else actual

    if "fails" not in step:
        return await finish()
    with pytest.raises(cagekit.CagekitError) as caught:
        await finish()
    assert caught.value.code == step["fails"]
    assert step.get("says", "") in str(caught.value)
    return None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_case(case, sandbox_class, backend):
    sandbox = await run_step(case, sandbox_class, **{**backend, **case["options"]})
    snapshot = None
    for step in case.get("steps", []):
        name = step["call"]
        args = [snapshot] if name in ("diff", "restore") else map(decode_hex, step.get("args", []))
        options = {key: decode_hex(value) for key, value in step.get("with", {}).items()}
        call = functools.reduce(getattr, name.split("."), sandbox)
        actual = await run_step(step, call, *args, **options)
        if "gives" in step:
            check(actual, step["gives"])
        if name == "snapshot":
            snapshot = actual
        if name == "fork":
            sandbox = actual
    if sandbox:
        await run_step({}, sandbox.close)
