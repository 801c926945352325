"""The package's exports, its types for options, and its command."""

import re
import subprocess
import sys

import cagekit

EXPORTS = """
    Address AsyncFiles AsyncPool AsyncProcess AsyncProcesses AsyncSandbox AsyncSnapshotStore
    AsyncStream AsyncToolContext AuditFailed AuditRecord BackendUnavailable Bounded CagekitError
    Call CodeError CodeOutput CommandFailed ConfigError Denial Diff Exhausted Exit FileError
    FileInfo Files InvalidArgument Job JobOutput Key Match Mount Options Output Policy PolicyDenied
    Pool Process Processes Progress Sandbox SandboxClosed SandboxLost Secret Snapshot
    SnapshotFailed SnapshotStore Status Tool ToolContext ToolDefinition ToolFailed ToolResult
    __version__
"""

POLICY_KEYS = """
    version profile profiles command args backend image build_script rebuild landlock_mode
    docker_host docker_runtime docker_seccomp rootfs runsc id labels workspace mounts toolchains
    hide writable_git_config files env env_passthrough network deny_network pinned_hosts secrets
    memory cpus processes disk call_timeout max_output lifetime idle_timeout snapshot_store tools
    deny_commands deny_syscalls require audit audit_key
"""


def test_every_name_is_exported():
    for name in EXPORTS.split():
        assert name in cagekit.__all__
        assert hasattr(cagekit, name)


def test_the_typed_dictionaries_keep_their_keys():
    program_keys = {"policy_file", "snapshot", "approve", "custom_tools", "on_progress"}
    assert cagekit.Policy.__optional_keys__ >= set(POLICY_KEYS.split())
    assert cagekit.Options.__optional_keys__ >= set(POLICY_KEYS.split()) | program_keys
    assert set(cagekit.Mount.__annotations__) >= {"source", "target", "readonly"}
    assert set(cagekit.Key.__annotations__) >= {"value", "from_env"}
    assert set(cagekit.Secret.__annotations__) >= {"value", "from_env", "send_to"}
    assert set(cagekit.ToolDefinition.__annotations__) >= {"name", "description", "input_schema"}


def test_the_module_is_also_the_command():
    command = [sys.executable, "-m", "cagekit", "--version"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.match(r"\d+\.\d+\.\d+", cagekit.__version__)
    assert cagekit.__version__ in printed
