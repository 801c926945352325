"""Refusing calls before they run."""

import cagekit
import pytest


async def test_the_approver_sees_each_call_and_only_true_allows_it(start, done):
    answers = {"yes": True, "no": False, "why": "not today"}
    calls = []

    def approve(call):
        calls.append(call)
        return answers[call.arguments["command"][1]]

    sb = await start(approve=approve)
    assert (await done(sb.run(["echo", "yes"]))).stdout == "yes\n"
    assert isinstance(calls[0], cagekit.Call)
    assert (calls[0].sandbox, calls[0].tool) == (sb.id, "run")
    with pytest.raises(cagekit.PolicyDenied):
        await done(sb.run(["echo", "no"]))
    with pytest.raises(cagekit.PolicyDenied, match="not today"):
        await done(sb.run(["echo", "why"]))
    with pytest.raises(cagekit.PolicyDenied):
        await done(sb.run(["echo", "the approver raises KeyError"]))


async def test_the_approver_may_be_async(start, done, shell):
    async def approve(call):
        return call.tool != "files.write"

    sb = await start(approve=approve)
    with pytest.raises(cagekit.PolicyDenied):
        await done(sb.files.write("note", ""))
    assert await shell(sb, "ls") == ""


async def test_a_denied_command_does_not_run(start, done, shell):
    sb = await start(deny_commands=["touch denied*"])
    with pytest.raises(cagekit.PolicyDenied):
        await done(sb.run("touch denied.txt"))
    assert await shell(sb, "touch allowed.txt; ls") == "allowed.txt\n"
