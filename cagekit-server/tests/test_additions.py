"""The policy key `add` in a server's file, and `encoding` in its tools."""

from serving import ALICE, TENANTS, assert_refused, expect_json, startup_error

POLICY = """
profile = "first"
add.network = "all.test"
profiles.first.network = "first.test"
profiles.second = { profile = "python-eval", network = "second.test", add.tools = "file_edit" }
"""


def test_an_addition_at_the_top_or_in_a_flag_adds_to_each_profile(serve):
    api = serve("--network", "flag.test", policy=POLICY).client()
    assert api.start().info["network"] == ["first.test", "all.test", "flag.test"]
    second = api.start(profile="second").info
    assert second["network"] == ["second.test", "all.test", "flag.test"]
    assert {"code_run", "file_edit"} < set(second["tools"])


def test_a_request_can_narrow_an_addition_but_cannot_use_add(serve):
    api = serve(policy=POLICY).client()
    narrowed = api.start(profile="second", network=["second.test"], tools=["file_read"]).info
    assert (narrowed["network"], narrowed["tools"]) == (["second.test"], ["file_read"])
    request = {"add": {"network": ["other.test"]}}
    assert_refused(api.post("/api/v1/sandboxes", json=request), 400, "InvalidArgument", "add")


def test_the_startup_checks_cover_additions(tmp_path):
    (tmp_path / "shared").mkdir()
    mount = "add.mounts = { source = 'shared', readonly = false }"
    assert "every tenant" in startup_error(tmp_path, policy=mount, tenants=TENANTS)
    passed_on = "profiles.a.add.env_passthrough = 'CAGEKIT_*'"
    assert "a token" in startup_error(tmp_path, policy=passed_on)


def test_an_added_label_cannot_rename_the_tenant(serve):
    policy = "add.labels = { 'cagekit.tenant' = 'bob', a = 'b' }"
    sandbox = serve(policy=policy, tenants=TENANTS).client(ALICE).start()
    labels = sandbox.records()[0]["policy"]["labels"]
    assert labels == {"cagekit.tenant": "alice", "a": "b"}


def test_an_added_protection_holds_in_a_persistent_workspace(serve):
    policy = "profiles.own = { profile = 'coding-agent', add.protect = 'kept' }"
    api = serve(policy=policy, tenants=TENANTS).client(ALICE)
    sandbox = api.start(profile="own", persistent=True)
    assert "kept" in sandbox.records()[0]["policy"]["protect"]


def test_the_tools_take_an_encoding(sandbox):
    sandbox("PUT", "/files/menu", content=b"caf\xe9 2")
    edit = {"path": "menu", "old": "2", "new": "3 €"}
    assert "`encoding`" in expect_json(sandbox.tool("file_edit", **edit))["text"]
    sandbox.tool("file_edit", **edit, encoding="windows-1252")
    assert sandbox("GET", "/files/menu").content == b"caf\xe9 3 \x80"
