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

# As an ordinary user, in an empty folder.
measure_command() {
  local folder=${scratch:?}/timing
  cargo build --quiet --locked --release --package cagekit-cli
  install -D -m 755 "$(target_folder)/release/cagekit" "$folder/cagekit"
  install -d -m 777 "$folder/project"
  run_as "${ordinary_uid:?}" /usr/bin/env -C "$folder/project" \
    hyperfine --shell none --warmup 20 --runs 300 "$folder/cagekit run -- true" \
    'bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true'
}
