args:
audit: null
audit_key: ~
backend:
build_script: null
call_timeout: ~
command:
cpus: null
deny_commands: ~
deny_network:
deny_syscalls: null
disk: ~
docker_host:
docker_runtime: null
docker_seccomp: ~
env:
env_passthrough: null
files: ~
hide:
id: null
idle_timeout: ~
image:
labels: null
landlock_mode: ~
lifetime:
max_output: null
memory: ~
mounts:
network: null
pinned_hosts: ~
processes:
profile: null
profiles: ~
rebuild:
require: null
rootfs: ~
runsc:
secrets: null
snapshot_store: ~
toolchains:
tools: null
version: ~
workspace:
writable_git_config: null
