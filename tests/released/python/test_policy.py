"""Policy files, profiles, and the options that set a sandbox's environment."""

import cagekit


async def test_options_override_a_policy_file(start, shell, tmp_path):
    (tmp_path / "policy.toml").write_text('version = 1\nid = "file"\nenv = { WORD = "file" }\n')
    sb = await start(**cagekit.Options(policy_file=tmp_path / "policy.toml", id="option"))
    assert (sb.id, await shell(sb, "echo $WORD")) == ("option", "file\n")


async def test_a_profile_of_your_own_extends_a_built_in_one(start, shell):
    review = cagekit.Policy(profile="python-eval", env={"WORD": "review"})
    sb = await start(version=1, profile="review", profiles={"review": review})
    assert await shell(sb, "echo $WORD") == "review\n"
    tools = [definition["name"] for definition in sb.tool_definitions()]
    assert "code_run" in tools
    assert "shell_exec" not in tools


async def test_none_leaves_an_option_unset(start, shell):
    sb = await start(memory=None, workspace=None, network=None, approve=None, snapshot=None)
    assert await shell(sb, "pwd") == "/workspace\n"


async def test_descriptive_options_reach_the_audit_log(start, done):
    sb = await start(labels={"team": "blue"}, command="make", args=["test"])
    policy = (await done(sb.audit_log()))[0]["policy"]
    assert policy["labels"]["team"] == "blue"
    assert (policy["command"], policy["args"]) == ("make", ["test"])


async def test_only_named_variables_get_in(start, shell):
    sb = await start(env={"WORD": "set"}, env_passthrough="RELEASED_GREET*")
    assert await shell(sb, "echo $WORD,$RELEASED_GREETING,$RELEASED_KEY") == "set,hello,\n"


async def test_the_workspace_starts_with_the_given_files(start, done):
    sb = await start(files={"folder/text": "é", "bytes": b"\xff"})
    assert (await done(sb.run("cat folder/text bytes"))).stdout_bytes == b"\xc3\xa9\xff"
