"""The table that Rust and Node run too. Its format is described in tests/conformance/cases.rs."""

import functools
import inspect
import json
from pathlib import Path

import cagekit
import pytest

CASES = json.loads((Path(__file__).parents[2] / "tests/cases.json").read_text())


def decoded(value):
    if isinstance(value, dict) and "hex" in value:
        return bytes.fromhex(value["hex"])
    return value


def check(found, wanted):
    wanted = decoded(wanted)
    if isinstance(wanted, dict) and "has" in wanted:
        assert wanted["has"] in found
    elif isinstance(wanted, dict):
        for name, member in wanted.items():
            check(found[name] if isinstance(found, dict) else getattr(found, name), member)
    elif isinstance(wanted, list):
        for item, member in zip(found, wanted, strict=True):
            check(item, member)
    else:
        assert (found, type(found)) == (wanted, type(wanted))


async def outcome(step, call, *args, **options):
    async def finish():
        found = call(*args, **options) if callable(call) else call
        return await found if inspect.isawaitable(found) else found

    if "fails" not in step:
        return await finish()
    with pytest.raises(cagekit.CagekitError) as caught:
        await finish()
    assert caught.value.code == step["fails"]
    assert step.get("says", "") in str(caught.value)
    return None


@pytest.mark.parametrize("kind", [cagekit.Sandbox, cagekit.AsyncSandbox])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_case(case, kind, backend):
    sandbox = await outcome(case, kind, **{**backend, **case["options"]})
    kept = None
    for step in case.get("steps", []):
        name = step["call"]
        args = [kept] if name in ("diff", "restore") else map(decoded, step.get("args", []))
        options = {key: decoded(value) for key, value in step.get("with", {}).items()}
        call = functools.reduce(getattr, name.split("."), sandbox)
        found = await outcome(step, call, *args, **options)
        if "gives" in step:
            check(found, step["gives"])
        kept = found if name == "snapshot" else kept
        sandbox = found if name == "fork" else sandbox
    if sandbox:
        await outcome({}, sandbox.close)
