"""Snapshots and forks, through E2B's Python SDK."""

import e2b
import pytest
from e2b import Sandbox
from serving import ALICE, BOB


@pytest.fixture
def sandbox(server, use_server):
    use_server(server)
    return Sandbox.create(envs={"A": "b"})


def listed_snapshots(**options):
    pages = Sandbox.list_snapshots(**options)
    ids = []
    while pages.has_next:
        ids += [info.snapshot_id for info in pages.next_items()]
    return ids


def test_a_fork_has_its_own_copy_of_the_files_and_no_processes(sandbox):
    sandbox.files.write("f", "parent")
    sandbox.commands.run("sleep 1000", background=True)
    first, second = sandbox.fork(count=2)
    first.files.write("f", "first")
    assert [each.files.read("f") for each in (sandbox, first, second)] == [
        "parent",
        "first",
        "parent",
    ]
    script = "id -un; pwd; echo $A; cat /workspace/f"
    assert second.commands.run(script).stdout == "user\n/home/user\nb\nparent"
    assert second.commands.list() == []
    assert len(sandbox.commands.list()) == 1


def test_a_fork_over_the_cap_fails_by_itself(two_tenant_server, use_server):
    use_server(two_tenant_server, BOB)
    fork, refused = Sandbox.create().fork(count=2)
    assert fork.is_running()
    assert isinstance(refused, e2b.RateLimitException)


def test_snapshots_are_named_listed_and_deleted(sandbox):
    sandbox.files.write("f", "old")
    old = sandbox.create_snapshot("work").snapshot_id
    sandbox.files.write("f", "new")
    new = sandbox.create_snapshot("work", mode="filesystem").snapshot_id
    other = Sandbox.create().create_snapshot().snapshot_id
    sandbox.kill()

    assert Sandbox.create(old).files.read("f") == "old"
    assert Sandbox.create("work").files.read("f") == "new"
    assert listed_snapshots() == listed_snapshots(limit=1) == [other, new, old]
    assert listed_snapshots(sandbox_id=sandbox.sandbox_id) == [new, old]
    assert listed_snapshots(name="work") == [new]

    assert Sandbox.delete_snapshot(other)
    assert not Sandbox.delete_snapshot(other)
    with pytest.raises(e2b.SandboxException, match=other):
        Sandbox.create(other)


def test_a_snapshots_name_cannot_be_a_path_or_a_profiles(sandbox):
    for name in "../up", "default", "base", "code-interpreter-v1":
        with pytest.raises(e2b.SandboxException, match="name"):
            sandbox.create_snapshot(name)
    assert listed_snapshots() == []


def test_a_snapshot_keeps_its_profile_and_outlasts_the_server(serve, root_policy, use_server):
    first_server = serve(policy=root_policy)
    use_server(first_server)
    machine = Sandbox.create("machine")
    machine.files.write("/etc/installed", "system ")
    machine.files.write("f", "workspace")
    machine.create_snapshot("ready")
    assert first_server.stop() == 0

    use_server(serve(policy=root_policy))
    script = "id -un; cat /etc/installed f; grep -c ^user: /etc/passwd"
    assert Sandbox.create("ready").commands.run(script).stdout == "root\nsystem workspace1\n"


def test_a_snapshot_is_only_its_tenants(two_tenant_server, use_server):
    use_server(two_tenant_server, ALICE)
    snapshot_id = Sandbox.create().create_snapshot("private").snapshot_id

    use_server(two_tenant_server, BOB)
    assert listed_snapshots() == []
    for template in snapshot_id, "private":
        assert not Sandbox.delete_snapshot(template)
        with pytest.raises(e2b.SandboxException, match="no profile"):
            Sandbox.create(template)
