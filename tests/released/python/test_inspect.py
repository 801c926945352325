"""The sandbox provider for Inspect."""

import cagekit
import pytest


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text('env = { FIRST = "policy" }\ndeny_commands = ["touch"]')
    return str(path)


async def test_the_provider_has_the_name_that_tasks_use():
    from cagekit.inspect import CagekitEnvironment
    from inspect_ai.util import registry_info

    info = registry_info(CagekitEnvironment)
    # Inspect puts the package's name in front, if the package is installed.
    assert (info.type, info.name.split("/")[-1]) == ("sandboxenv", "cagekit")

    environments = await CagekitEnvironment.sample_init("task", None, {})
    assert (await environments["default"].exec(["echo", "hello"])).stdout == "hello\n"
    await CagekitEnvironment.sample_cleanup("task", None, environments, False)


async def test_a_sample_gets_an_environment(policy_file):
    provider = cagekit.inspect.CagekitEnvironment
    environments = await provider.sample_init(task_name="task", config=policy_file, metadata={})
    environment = environments["default"]
    await environment.write_file("note", "saved")
    assert await environment.read_file("note") == "saved"
    result = await environment.exec(
        cmd=["sh", "-c", "cat; echo $FIRST $SECOND $PWD"],
        input="in ",
        cwd="/tmp",
        env={"SECOND": "call"},
        user=None,
        timeout=60,
        timeout_retry=False,
        concurrency=False,
    )
    assert (result.returncode, result.stdout) == (0, "in policy call /tmp\n")
    with pytest.raises(PermissionError):
        await environment.exec(["touch", "note"])
    with pytest.raises(TimeoutError):
        await environment.exec(["sleep", "1000"], timeout=1)
    await provider.sample_cleanup(
        task_name="task", config=policy_file, environments=environments, interrupted=False
    )
    assert environment.sandbox.is_closed


async def test_an_environment_wraps_a_running_sandbox():
    async with cagekit.AsyncSandbox() as sb:
        environment = cagekit.inspect.CagekitEnvironment(sandbox=sb)
        user = (await sb.run("id -u", check=True)).stdout.strip()
        await environment.write_file(file="note", contents=b"\xff", user=user)
        assert await environment.read_file(file="note", text=False, user=user) == b"\xff"
        with pytest.raises(FileNotFoundError):
            await environment.read_file("missing")
