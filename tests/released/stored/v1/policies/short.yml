command: "echo"
args: "one argument"
backend: "auto"
landlock_mode: "auto"
workspace: "./workspace/"
mounts: "data"
toolchains: "greet"
hide: "*.pem"
writable_git_config: false
env_passthrough: "STORED_PASS_ONE"
network: "api.cagekit.test"
deny_network: "admin.cagekit.test"
secrets: {"API_TOKEN": {"value": "dummy-secret-in-file", "send_to": "api.cagekit.test"}}
memory: 268435456
cpus: 1
disk: 8388608
call_timeout: 150.5
max_output: 4096
lifetime: 3600
idle_timeout: 600
tools: "file_read"
deny_commands: "touch"
deny_syscalls: "memfd_create"
require: "network"
audit: "log.sqlite"
audit_key: {"value": "dummy-audit-key-in-file"}
