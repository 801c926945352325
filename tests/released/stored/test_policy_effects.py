"""The stored policy files have their effect, above all where `validate` does not show a value."""

import http.server
import threading

import cagekit
import pytest

import policy_folder
from stored_data import COMMAND, copy, output_of

FULL = ["full.toml", "full.yaml", "full.json"]
# Each of these files names its log by another extension.
SHORT = [("short.toml", "log.db"), ("short.yml", "log.sqlite"), ("short.json", "log.sqlite3")]


class RecordingHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_arguments):
        pass


@pytest.fixture
def web_server():
    with http.server.HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.requests = []
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def policy(file, tmp_path, monkeypatch):
    policy_folder.prepare(tmp_path, monkeypatch)
    policy_folder.make_repository(tmp_path / "workspace")
    return copy(f"policies/{file}", tmp_path)


def variables_in(sandbox):
    entries = sandbox.run(["env", "-0"], check=True).stdout.split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


@pytest.mark.parametrize("file", FULL)
def test_the_sandbox_has_its_variables_tools_and_programs(policy):
    with cagekit.Sandbox(policy_file=policy) as sandbox:
        assert (sandbox.id, sandbox.backend) == ("Stored_policy-1.0", "landlock")
        expected = {
            "TEXT": "Grüße 世界",
            "EMPTY": "",
            "NUMBER": "42",
            "FLAG": "true",
            "VERSION": "3.10",
            "MODE": "0755",
            "STORED_PASS_ONE": "passed",
            "STORED_PASS_TWO": "from env",
            "STORED_X1": "passed too",
            "STORED_NOT_PASSED": None,
        }
        variables = variables_in(sandbox)
        assert {name: variables.get(name) for name in expected} == expected

        tools = {tool["name"] for tool in sandbox.tool_definitions()}
        assert tools == {"shell_exec", "file_read", "http_request"}
        assert sandbox.run("greet").stdout == "greetings\n"
        for command in ["touch refused", "git push origin --force"]:
            with pytest.raises(cagekit.PolicyDenied):
                sandbox.run(command)


@pytest.mark.parametrize("file", FULL)
def test_the_sandbox_has_its_files_and_mounts(policy, tmp_path):
    with cagekit.Sandbox(policy_file=policy) as sandbox:
        assert sandbox.files.read_text("docs/größe.txt") == "one\ntwo\n"
        assert sandbox.files.read("bytes.bin") == b"\x00\xff\n"
        assert sandbox.run(["cat", "secret.pem", "public.pem"]).stdout == "shown"
        assert sandbox.run(["cat", "/data/input.txt"]).stdout == "input"
        sandbox.run("echo new > /data/new; echo new > /cache/new; echo new > .git/hooks/new")
        snapshot = sandbox.snapshot()

    assert not (tmp_path / "data/new").exists()
    assert (tmp_path / "cache/new").exists()
    assert (tmp_path / "workspace/.git/hooks/new").exists()
    assert cagekit.SnapshotStore(tmp_path / "snapshots").get(snapshot.id).id == snapshot.id


@pytest.mark.parametrize("file", FULL)
def test_secrets_reach_only_their_host_and_denied_hosts_get_nothing(policy, web_server):
    with cagekit.Sandbox(policy_file=policy) as sandbox:
        variables = variables_in(sandbox)
        placeholders = {"X-Env": variables["API_TOKEN"], "X-Value": variables["WRITTEN_TOKEN"]}
        for host in ["api", "other", "admin"]:
            url = f"http://{host}.cagekit.test:{web_server.server_port}/"
            result = sandbox.call_tool("http_request", {"url": url, "headers": placeholders})
            assert result.is_error == (host == "admin"), result.text

    received = [{name: sent[name] for name in placeholders} for sent in web_server.requests]
    secrets = {"X-Env": "dummy-secret-from-env", "X-Value": "dummy-secret-in-file"}
    assert received == [secrets, placeholders]
    assert not set(secrets.values()) & set(variables.values())


@pytest.mark.parametrize("file", FULL)
def test_run_starts_the_command_and_keys_the_log_from_a_variable(policy, tmp_path):
    assert output_of(COMMAND, "run", "--config", policy) == "two words|"
    output_of(COMMAND, "audit", "verify", tmp_path / "log.jsonl", "--key-env", "STORED_AUDIT_KEY")


@pytest.mark.parametrize("file", ["relative-target.toml"])
def test_a_relative_target_starts_at_the_workspace(policy):
    with cagekit.Sandbox(policy_file=policy) as sandbox:
        assert sandbox.files.read_text("inputs/input.txt") == "input"


@pytest.mark.parametrize(("file", "log"), SHORT)
def test_the_short_forms_have_their_effect(policy, log, tmp_path, monkeypatch):
    with cagekit.Sandbox(policy_file=policy) as sandbox:
        assert sandbox.run("greet").stdout == "greetings\n"
        sandbox.run("echo new > new; echo new > .git/hooks/new")

    assert (tmp_path / "workspace/new").exists()
    assert not (tmp_path / "workspace/.git/hooks/new").exists()
    monkeypatch.setenv("KEY", "dummy-audit-key-in-file")
    output_of(COMMAND, "audit", "verify", tmp_path / log, "--key-env", "KEY")
