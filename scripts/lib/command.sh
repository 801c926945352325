# shellcheck shell=bash
# Tests and times the `cagekit` command.

command_suite() {
  local -x CAGEKIT_TEST_COMMAND
  CAGEKIT_TEST_COMMAND=$(executable bin cagekit)
  "${tools:?}/pytest" --quiet cagekit-cli/tests
}

step_command() {
  local tools
  python_tools
  with_backend docker "the command's tests" command_suite
}

# As an ordinary user, in an empty folder, beside bubblewrap with a like view and with the whole host.
measure_command() {
  local path folder=${scratch:?}/timing jail='--ro-bind /usr /usr --bind . /workspace --chdir /workspace'
  for path in bin sbin lib lib64; do jail+=" --symlink usr/$path /$path"; done
  for path in tmp var/tmp home/agent; do jail+=" --tmpfs /$path"; done
  for path in alternatives fonts group hosts ld.so.cache mime.types nsswitch.conf passwd protocols \
    services ssl/certs ssl/openssl.cnf; do
    jail+=" --ro-bind-try /etc/$path /etc/$path"
  done
  cargo build --quiet --locked --release --workspace --bin cagekit
  install -D -m 755 "$(target_folder)/release/cagekit" "$folder/cagekit"
  install -d -m 777 "$folder/project"
  run_as "${ordinary_uid:?}" /usr/bin/env -C "$folder/project" \
    hyperfine --shell none --warmup 20 --runs 300 "$folder/cagekit run -- true" \
    "bwrap --unshare-all $jail --proc /proc --dev /dev true" \
    'bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true'
}
