# This is the policy of full.toml, with what only YAML has: anchors, merges and unquoted text.
---
version: 1
profile: base
command: printf
args: ["%s|", two words]
backend: landlock
landlock_mode: namespaced
id: Stored_policy-1.0
labels: { team: Grüße 世界, build: 7, nightly: false, unset: null }
workspace: workspace
mounts:
  - ~/datasets
  - source: $HOME/models
    target: null
  - source: ${HOME}/settings.ini
    target: /opt/stored/settings.ini
  - { source: ./data, target: /data, readonly: true }
  - { source: cache, target: /cache, readonly: no }
toolchains: [./tools/greet]
hide: ["*.pem", "!public.pem"]
writable_git_config: yes
files:
  docs/größe.txt: |
    one
    two
  bytes.bin: [0, 255, 10]
env:
  TEXT: Grüße 世界
  EMPTY: ""
  NUMBER: !!str 42
  FLAG: true
  VERSION: 3.10
  MODE: 0755
  STORED_PASS_TWO: from env
  STORED_NOT_PASSED: ~
env_passthrough:
  - STORED_PASS_*
  - STORED_X?
network: ["*.cagekit.test:*"]
deny_network: [admin.cagekit.test]
pinned_hosts:
  api.cagekit.test: &loopback 127.0.0.1
  other.cagekit.test: *loopback
  admin.cagekit.test: *loopback
secrets:
  API_TOKEN:
    <<: &to_api { send_to: [api.cagekit.test] }
    from_env: STORED_API_TOKEN
  WRITTEN_TOKEN:
    <<: [*to_api]
    value: dummy-secret-in-file
memory: 512MiB
cpus: 1.5
processes: 300
disk: 100 MB
call_timeout: 2.5min
max_output: 64KiB
lifetime: 2h
idle_timeout: 900s
snapshot_store: snapshots
tools: [shell_exec, file_read, http_request]
deny_commands: [git push *--force*]
deny_syscalls: [memfd_create, mknodat]
require: [network, syscalls]
audit: log.jsonl
audit_key:
  from_env: STORED_AUDIT_KEY
profiles:
  base:
    deny_commands: [touch]
    memory: 1GiB
