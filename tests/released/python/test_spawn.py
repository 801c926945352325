"""A process with streams, which the program controls."""

import signal

import cagekit

PRINT_EACH_SIZE = """
while size=$(stty size); do
    [ "$size" = "$last" ] || echo "$size"
    last=$size
    sleep 0.01
done
"""


def test_a_process_has_binary_files_for_streams():
    script = "printf 'one\\ntwo\\nthree\\nfour\\nfive\\n'; echo err >&2; exec sleep 1000"
    with cagekit.Sandbox() as sb:
        with sb.spawn(script) as process:
            assert isinstance(process, cagekit.Process)
            assert process.stdout.readline() == b"one\n"
            assert process.stdout.readline(2) == b"tw"
            assert process.stdout.read(2) == b"o\n"
            assert next(process.stdout) == b"three\n"
            assert process.stderr.read1(1) == b"e"
        assert process.wait().signal == signal.SIGKILL
        assert list(process.stdout) == [b"four\n", b"five\n"]


async def test_an_async_process_has_async_streams():
    script = "printf 'one\\ntwo\\nthree\\n'; echo err >&2; exec sleep 1000"
    async with cagekit.AsyncSandbox() as sb:
        async with await sb.spawn(script) as process:
            assert isinstance(process, cagekit.AsyncProcess)
            assert isinstance(process.stdout, cagekit.AsyncStream)
            assert await process.stdout.readline() == b"one\n"
            assert await process.stderr.read(1) == b"e"
            assert await process.stderr.read(size=1) == b"r"
        assert (await process.wait()).signal == signal.SIGKILL
        assert [line async for line in process.stdout] == [b"two\n", b"three\n"]


async def test_a_process_takes_input_variables_and_a_folder(sb, done):
    script = "echo $$ $WORD $PWD; cat; exit 3"
    process = await done(sb.spawn(cmd=["sh", "-c", script], env={"WORD": "a"}, cwd="/tmp"))
    await done(process.write("text "))
    await done(process.write(data=b"bytes"))
    assert process.has_exited is False
    await done(process.close_stdin())
    ended = await done(process.wait())
    assert isinstance(ended, cagekit.Exit)
    assert (ended.exit_code, ended.signal, ended.limit) == (3, None, None)
    assert process.has_exited is True
    assert await done(process.stdout.read()) == f"{process.pid} a /tmp\ntext bytes".encode()


async def test_a_process_can_be_signalled_or_killed(sb, done):
    first, second, third = [await done(sb.spawn(["sleep", "1000"])) for _ in range(3)]
    first.signal(signal.SIGTERM)
    second.signal(signal=int(signal.SIGALRM))
    third.kill()
    assert (await done(first.wait())).signal == signal.SIGTERM
    assert (await done(second.wait())).signal == signal.SIGALRM
    assert (await done(third.wait())).exit_code == 128 + signal.SIGKILL


async def test_pty_gives_a_terminal(sb, done):
    for pty, exit_code in ((True, 0), (False, 1)):
        process = await done(sb.spawn("test -t 0", pty=pty))
        assert (await done(process.wait())).exit_code == exit_code


async def test_a_terminal_can_be_resized(sb, done):
    process = await done(sb.spawn(PRINT_EACH_SIZE, pty=(100, 30)))
    assert await done(process.stdout.readline()) == b"30 100\r\n"
    process.resize(90, 20)
    assert await done(process.stdout.readline()) == b"20 90\r\n"
    process.resize(columns=70, rows=10)
    assert await done(process.stdout.readline()) == b"10 70\r\n"


async def test_a_closed_stream_does_not_hold_the_process_back(sb, done):
    process = await done(sb.spawn("head -c 9000000 /dev/zero"))
    process.stdout.close()
    assert (await done(process.wait())).exit_code == 0
