"""The options that limit what a sandbox may use."""

import cagekit
import pytest


async def test_the_memory_limit_is_named(start, done):
    sb = await start(memory="64MiB")
    assert (await done(sb.run(["python3", "-c", "b'x' * 2**20"]))).success
    # It sleeps because a host without cgroups only notices the memory at its next look.
    hog = "import time; held = b'x' * 2**27; time.sleep(1000)"
    output = await done(sb.run(["python3", "-c", hog]))
    assert (output.limit, output.success) == ("memory", False)


async def test_the_disk_limit_is_named(start, done):
    sb = await start(disk=8 * 2**20)
    assert (await done(sb.run("head -c 1000000 /dev/zero > small"))).success
    assert (await done(sb.run("head -c 9000000 /dev/zero > large"))).limit == "disk"


async def test_the_process_limit_is_named(start, done):
    sb = await start(processes=8)
    assert (await done(sb.run("true | true"))).success
    output = await done(sb.run("for _ in $(seq 30); do sleep 1000 & done; wait"))
    assert output.limit == "processes"


async def test_the_cpu_limit_is_applied(start, done):
    sb = await start(cpus=1)
    assert sb.enforcement["cpus"].level != "absent"
    assert (await done(sb.audit_log()))[0]["policy"]["cpus"] == 1


async def test_the_policy_sets_each_calls_default_bounds(start, done):
    hurried = await start(call_timeout=0.05)
    assert (await done(hurried.run("sleep 30"))).timed_out
    terse = await start(max_output="1KiB")
    assert (await done(terse.run("seq 5000"))).truncated
    assert not (await done(terse.run("seq 5"))).truncated


async def test_a_denied_system_call_fails(start, done, shell):
    sb = await start(deny_syscalls=["symlink", "symlinkat"])
    assert (await done(sb.run("touch file; ln -s file link; ls"))).stdout == "file\n"
    assert await shell(await start(), "touch file; ln -s file link; ls") == "file\nlink\n"


async def test_a_required_protection_must_be_enforced(start):
    sb = await start(landlock_mode="bare", require="syscalls")
    assert sb.enforcement["syscalls"].level == "enforced"
    # Which protections bare mode only approximates depends on the host and on the release.
    for name in ("process_isolation", "memory", "processes", "disk"):
        if sb.enforcement[name].level == "enforced":
            strict = await start(landlock_mode="bare", require=["syscalls", name])
            assert strict.enforcement[name].level == "enforced"
        else:
            with pytest.raises(cagekit.ConfigError):
                await start(landlock_mode="bare", require=["syscalls", name])
