"""What each policy flag does to a sandbox, beside a run without it."""

import pytest

from command import FAILED, last_created, read_log

SECRET = "a-dummy-secret-value"


def test_workspace_chooses_the_folder(cagekit):
    cagekit.write("project/name", "project")
    other = cagekit.write("other/name", "other").parent
    policy = cagekit.write("policy.toml", 'workspace = "other"')
    assert cagekit.sh("cat name") == "project"
    assert cagekit.sh("cat name", "--workspace", other) == "other"
    assert cagekit.sh("cat name", "--config", policy) == "other"
    assert cagekit.sh("cat name", "--config", policy, "--workspace", ".") == "project"


def test_landlock_mode_chooses_the_mode(cagekit):
    log = cagekit.top / "log.jsonl"
    for mode in "bare", "namespaced":
        assert cagekit.sh("echo ran", "--landlock-mode", mode, "--audit", log) == "ran"
        detail = last_created(log)["enforcement"]["filesystem"]["detail"]
        assert detail.startswith("bare mode") == (mode == "bare")


def test_network_allows_a_host(cagekit, web):
    fetch = f"curl -fsS http://{web.address} || echo unreachable"
    assert cagekit.sh(fetch) == "unreachable"
    assert web.requests == []
    assert cagekit.sh(fetch, "--network", f"other.test,{web.address}") == "hello"


def test_a_blocked_host_is_listed_with_the_line_that_allows_it(cagekit):
    script = "curl -s http://blocked.test >/dev/null"
    ended = cagekit("run", "-n", "other.test", "sh", "-c", script)
    assert 'network = ["other.test", "blocked.test"]' in ended.stderr


@pytest.mark.parametrize(
    ("suffix", "target", "is_writable"),
    [
        ("", None, False),
        (":rw", None, True),
        (":/data", "/data", False),
        (":/data:ro", "/data", False),
        (":/data:rw", "/data", True),
    ],
)
def test_mount_shows_a_folder(cagekit, suffix, target, is_writable):
    source = cagekit.write("source/given", "text").parent
    script = f"cd {target or source} && cat given; touch made; true"
    assert cagekit.sh(script, "--mount", f"{source}{suffix}") == "text"
    assert (source / "made").exists() == is_writable


def test_toolchain_makes_programs_usable(cagekit):
    for name in "one", "two":
        cagekit.write(f"tools/tool-{name}", f"#!/bin/sh\necho {name}", 0o755)
    env = {"PATH": f"{cagekit.env['PATH']}:{cagekit.top}/tools"}
    cagekit.sh("tool-one", env=env, status=127)
    flags = ["--toolchain", "tool-one,tool-two"]
    assert cagekit.sh("tool-one; tool-two", *flags, env=env) == "one\ntwo"


def test_hide_covers_files(cagekit):
    files = [cagekit.write(f"project/{name}", name[0]) for name in ("a.pem", "b.key", "c.txt")]
    script = "cat a.pem b.key c.txt"
    assert cagekit.sh(script) == "abc"
    assert cagekit.sh(script, "--hide", "*.pem", "--hide", "b.key") == "c"
    assert [file.read_text() for file in files] == ["a", "b", "c"]


def test_env_sets_a_variable_or_passes_one_on(cagekit):
    env = {"PASSED": "on", "KEPT": "out"}
    flags = ["--env", "SET=a=b", "--env", "PASSED"]
    assert cagekit.sh("echo $SET/$PASSED/$KEPT", *flags, env=env) == "a=b/on/"


def test_a_secret_goes_only_to_its_hosts(cagekit, web):
    names = ["one.test", "two.test", "other.test"]
    pins = "".join(f'pinned_hosts."{name}" = "127.0.0.1"\n' for name in names)
    hosts = [f"{name}:{web.server_port}" for name in names]
    flags = ["-c", cagekit.write("policy.toml", pins), "-n", ",".join(hosts)]
    script = f'echo "$KEY"; curl -fsS -H "X-Key: $KEY" {" ".join(hosts)} >/dev/null'
    flags += ["--secret", "KEY@one.test,two.test"]
    placeholder = cagekit.sh(script, *flags, env={"KEY": SECRET})
    assert SECRET not in placeholder
    assert [key for _, key, _ in web.requests] == [SECRET, SECRET, placeholder]


def test_memory_ends_a_program_that_takes_more(cagekit):
    # The program holds its memory until its input closes, since a limit may be polled.
    program = ["python3", "-Sc", "import sys; held = b'x' * (128 << 20); sys.stdin.read()"]
    cagekit("run", "--memory", "512MiB", *program)
    with cagekit.start("run", "--memory", "64MiB", *program) as process:
        assert process.wait() == 137
        assert "memory" in process.stderr.read()


def test_cpus_is_applied(cagekit):
    # Only a stopwatch could see a share of the processors, so this reads what cagekit reports.
    log = cagekit.top / "log.jsonl"
    cagekit.sh("true", "--cpus", "0.5", "--audit", log)
    assert last_created(log)["policy"]["cpus"] == 0.5
    assert last_created(log)["enforcement"]["cpus"]["level"] != "absent"


def test_processes_caps_how_many_exist(cagekit):
    script = "for n in $(seq 30); do sleep 1000 >/dev/null 2>&1 & done; echo all"
    assert cagekit.sh(script, "--processes", 100) == "all"
    ended = cagekit("run", "--processes", 10, "sh", "-c", script, status=None)
    assert ended.stdout == ""
    assert "fork" in ended.stderr


def test_disk_caps_private_files(cagekit):
    script = "head -c 4M /dev/zero 2>&1 >/tmp/file && echo written; true"
    assert cagekit.sh(script, "--disk", "16MiB") == "written"
    assert "No space left" in cagekit.sh(script, "--disk", "2MiB")


def test_lifetime_ends_the_sandbox(cagekit):
    log = cagekit.top / "log.jsonl"
    cagekit("run", "--lifetime", "1h", "true")
    cagekit("run", "--lifetime", "200ms", "--audit", log, "sleep", 1000, status=FAILED)
    assert [it["reason"] for it in read_log(log) if it["event"] == "closed"] == ["lifetime"]


def test_require_refuses_a_protection_that_is_not_enforced(cagekit):
    log = cagekit.top / "log.jsonl"
    bare = ["--landlock-mode", "bare"]
    assert cagekit.sh("echo ran", *bare, "--require", "syscalls", "--audit", log) == "ran"
    enforcement = last_created(log)["enforcement"]
    names = ["disk", "memory", "processes", "process_isolation", "filesystem", "cpus"]
    weak = next(name for name in names if enforcement[name]["level"] != "enforced")
    ended = cagekit("run", *bare, "--require", f"syscalls,{weak}", "echo", "ran", status=FAILED)
    assert ended.stdout == ""
    assert weak in ended.stderr


def test_a_flag_wins_over_a_variable_a_file_and_a_profile_in_that_order(cagekit):
    def memory(text, *flags, **env):
        policy = cagekit.write("policy.toml", f'{text}\nprofiles.mine.memory = "100MiB"')
        words = ["validate", "--json", "-c", policy, "--profile", "mine", *flags]
        return cagekit.json(*words, env=env)["memory"]

    in_file = 'memory = "200MiB"'
    assert memory("") == "100MiB"
    assert memory(in_file) == "200MiB"
    assert memory(in_file, CAGEKIT_MEMORY="300MiB") == "300MiB"
    assert memory(in_file, "--memory", "400MiB", CAGEKIT_MEMORY="300MiB") == "400MiB"


def test_a_flag_that_takes_a_list_adds_to_the_files(cagekit):
    policy = cagekit.write("policy.toml", 'network = ["a.test"]\nhide = ["a"]\nenv.A = "1"')
    flags = ["-n", "b.test", "-n", "c.test", "--hide", "b", "-e", "B=2"]
    resolved = cagekit.json("validate", "--json", "-c", policy, *flags)
    assert sorted(resolved["network"]) == ["a.test", "b.test", "c.test"]
    assert {"a", "b"} <= set(resolved["hide"])
    assert {"A", "B"} <= set(resolved["env"])
