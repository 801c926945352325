"""Running a command to its end."""

import asyncio
import signal
from datetime import timedelta
from pathlib import PurePosixPath

import cagekit
import pytest


async def test_the_output_describes_a_success(sb, done):
    output = await done(sb.run("echo out; echo err >&2"))
    assert isinstance(output, cagekit.Output)
    assert (output.success, output.exit_code, output.signal) == (True, 0, None)
    assert (output.stdout, output.stderr) == ("out\n", "err\n")
    assert (output.stdout_bytes, output.stderr_bytes) == (b"out\n", b"err\n")
    assert (output.truncated, output.timed_out) == (False, False)
    assert (output.limit, output.denials) == (None, [])
    assert isinstance(output.duration, float)


async def test_a_failure_is_a_result_unless_it_is_checked(sb, done):
    failed = await done(sb.run("exit 3", check=False))
    assert (failed.success, failed.exit_code) == (False, 3)
    killed = await done(sb.run("kill -TERM $$"))
    assert (killed.exit_code, killed.signal) == (128 + signal.SIGTERM, signal.SIGTERM)
    with pytest.raises(cagekit.CommandFailed) as caught:
        await done(sb.run("echo out; exit 3", check=True))
    assert (caught.value.output.exit_code, caught.value.output.stdout) == (3, "out\n")


async def test_a_sequence_is_not_read_by_a_shell(sb, done):
    assert (await done(sb.run(cmd=["echo", "$HOME; false"]))).stdout == "$HOME; false\n"
    assert (await done(sb.run(("echo", PurePosixPath("a/b"))))).stdout == "a/b\n"


async def test_a_command_takes_input_variables_and_a_folder(sb, done):
    output = await done(sb.run("cat; echo $WORD $PWD", stdin="in ", env={"WORD": "a"}, cwd="/tmp"))
    assert output.stdout == "in a /tmp\n"
    for stdin in (b"\xff\0", bytearray(b"\xff\0"), memoryview(b"\xff\0")):
        output = await done(sb.run("cat", stdin=stdin, cwd=PurePosixPath(".")))
        assert output.stdout_bytes == b"\xff\0"


async def test_a_timeout_is_a_result(sb, done):
    for timeout in (0.02, "20ms", timedelta(milliseconds=20)):
        output = await done(sb.run("sleep 30", timeout=timeout))
        assert (output.timed_out, output.success) == (True, False)
    # A bare number is in seconds. In milliseconds, this one would end the command.
    assert (await done(sb.run("sleep 0.1", timeout=60))).success


async def test_long_output_is_cut_in_the_middle_but_listeners_get_all(sb, done):
    for max_output in (1024, "1KiB"):
        out, err = [], []
        script = "seq 5000; echo err >&2"
        call = sb.run(script, max_output=max_output, on_stdout=out.append, on_stderr=err.append)
        output = await done(call)
        assert output.truncated
        assert output.stdout.startswith("1\n2\n")
        assert output.stdout.endswith("\n5000\n")
        assert "\n2500\n" not in output.stdout
        assert "".join(out).split() == [str(number) for number in range(1, 5001)]
        assert "".join(err) == "err\n"


async def test_what_an_async_listener_raises_reaches_the_caller(sb, done, shell):
    async def listener(text):
        raise LookupError(text)

    with pytest.raises(LookupError):
        await done(sb.run("echo ready; sleep 1000", on_stdout=listener))
    assert await shell(sb, "echo alive") == "alive\n"


async def test_cancelling_a_task_ends_its_command_and_keeps_the_sandbox():
    async with cagekit.AsyncSandbox() as sb:
        started = asyncio.Event()
        script = "echo $$ > pid; echo ready; exec sleep 1000"
        task = asyncio.create_task(sb.run(script, on_stdout=lambda _: started.set()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await sb.run("while kill -0 $(cat pid); do sleep 0.01; done")).success
