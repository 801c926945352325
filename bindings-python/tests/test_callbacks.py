"""Each callback, as a plain function and as an `async def`, with both kinds of sandbox."""

import asyncio
import threading

import cagekit
import pytest
from cagekit import Sandbox, Tool, ToolResult
from support import resolve


def as_async(function):
    async def wrapped(*values):
        await asyncio.sleep(0.001)
        return await resolve(function(*values))

    return wrapped


@pytest.fixture(params=[lambda function: function, as_async], ids=["def", "async def"])
def style(request):
    """Wraps a callback as a plain function or as an `async def`."""
    return request.param


async def test_output_arrives_whole_and_in_order(sandbox_class, style):
    sb = await resolve(sandbox_class())
    out, err = [], []
    script = r"seq 50000; printf '\303'; sleep 0.1; printf '\251'; echo no >&2"
    output = await resolve(sb.run(script, on_stdout=style(out.append), on_stderr=style(err.append)))
    assert ("".join(out), err) == (output.stdout, ["no\n"])
    assert out[-1].endswith("é")


async def test_what_a_listener_raises_ends_the_command(sandbox_class, style):
    sb = await resolve(sandbox_class())
    script = "echo; until [ -e go ]; do sleep 0.01; done; touch late"
    with pytest.raises(ZeroDivisionError):
        await resolve(sb.run(script, on_stdout=style(lambda _: 1 / 0)))
    assert (await resolve(sb.run("sleep 0.5; touch go; sleep 0.5; ls"))).stdout == "go\n"


async def test_only_true_approves(sandbox_class, style):
    answers = {"yes": True, "no": False, "why": "not today", "forgot": None, "one": 1}
    sb = await resolve(
        sandbox_class(approve=style(lambda call: answers[call.arguments["command"][1]]))
    )
    assert (await resolve(sb.run(["echo", "yes"]))).stdout == "yes\n"
    reasons = {
        "no": "denied",
        "why": "not today",
        "forgot": "nothing",
        "one": "number",
        "x": "KeyError",
    }
    for word, reason in reasons.items():
        with pytest.raises(cagekit.PolicyDenied, match=reason):
            await resolve(sb.run(["echo", word]))


async def test_forks_and_pools_keep_the_approver(sandbox_class, style):
    approve = style(lambda call: call.tool == "fork")
    pool_class = cagekit.Pool if sandbox_class is Sandbox else cagekit.AsyncPool
    pool = await resolve(pool_class(1, approve=approve))
    fork = await resolve((await resolve(pool.acquire())).fork())
    with pytest.raises(cagekit.PolicyDenied, match="approver denied"):
        await resolve(fork.run("true"))


async def test_the_audit_callback_gets_every_record_and_can_refuse(sandbox_class, style):
    records = []

    def keep(record):
        if record.get("tool") == "files.write":
            raise OSError("the disk is full")
        records.append(record)

    sb = await resolve(sandbox_class(audit=style(keep)))
    await resolve((await resolve(sb.spawn("true"))).wait())
    with pytest.raises(cagekit.AuditFailed, match="the disk is full"):
        await resolve(sb.files.write("a", "a"))
    assert (await resolve(sb.run("ls"))).stdout == ""
    await resolve(sb.close())
    assert records == await resolve(sb.audit_log())
    assert [record["seq"] for record in records] == [1, 2, 3, 4, 5, 6]


async def test_a_custom_tool_works_through_its_context(sandbox_class, style):
    def count(arguments, sandbox):
        return sandbox.run(["wc", "-c"], stdin=arguments["text"])

    def blocking(arguments, sandbox):
        return ToolResult(count(arguments, sandbox).stdout, details={"ok": 1}, images=[b"png"])

    async def awaiting(arguments, sandbox):
        output = await count(arguments, sandbox)
        return ToolResult(output.stdout, details={"ok": 1}, images=[b"png"])

    schema = {"type": "object"}
    tools = [
        Tool("count", "Counts.", schema, awaiting if style is as_async else blocking),
        Tool("odd", "Returns a number.", schema, style(lambda *_: 7)),
    ]
    sb = await resolve(sandbox_class(custom_tools=tools))
    assert {
        "name": "count",
        "description": "Counts.",
        "input_schema": schema,
    } in sb.tool_definitions()
    counted = await resolve(sb.call_tool("count", {"text": "abc"}))
    assert counted == ToolResult("3\n", False, {"ok": 1}, [b"png"])
    for name, reason in ("count", "KeyError"), ("odd", "a number"):
        result = await resolve(sb.call_tool(name))
        assert result.is_error
        assert reason in result.text


def test_a_blocking_call_runs_callbacks_on_its_own_thread():
    threads = []

    def record_thread(_):
        threads.append(threading.get_ident())
        return True

    Sandbox(approve=record_thread).run("echo", on_stdout=record_thread)
    assert threads == [threading.get_ident()] * 2


def test_a_slow_listener_holds_the_command_back(program):
    assert "flat" in program("""
        import resource, time, cagekit
        sb = cagekit.Sandbox()
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        before = peak()
        slow = lambda _: time.sleep(1)
        assert sb.run("yes", timeout=3, max_output=1000, on_stdout=slow).timed_out
        print("flat" if peak() - before < 100 else peak())
    """)
