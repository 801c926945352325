# shellcheck shell=bash
# The steps that lint Rust, the scripts and the workflows. The bindings' steps lint their languages.

ACTIONLINT_VERSION=1.7.12

step_format() {
  cargo fmt --all --check
  cargo fmt --check --manifest-path examples/rig/Cargo.toml
  cargo fmt --check --manifest-path fuzz/Cargo.toml
}

step_shell() {
  has shellcheck || { skip "shellcheck: it is not installed" && return; }
  find .ci scripts src/code/driver.bash bindings-python/data -type f ! -name '*.py' \
    -exec shellcheck --external-sources {} +
}

# Debian has no actionlint, so it comes from conda-forge unless it is installed.
step_workflows() {
  local folder
  folder=$(target_folder)/actionlint-$ACTIONLINT_VERSION
  local PATH=$PATH:$folder/bin
  if ! has actionlint; then
    has micromamba || { skip "the workflows: they need actionlint, or micromamba" && return; }
    micromamba create --quiet --yes --prefix "$folder" --root-prefix "${scratch:?}/mamba" \
      --override-channels --channel conda-forge --no-deps "actionlint=$ACTIONLINT_VERSION"
  fi
  actionlint .github/workflows/*.yml
}

# at_lowest_priority COMMAND...: Linux may share the processor among sessions first, and `nice`
# counts only within one, so the command gets a session with a low priority of its own.
at_lowest_priority() {
  setsid --wait nice -n 19 sh -c 'echo 19 2>/dev/null >/proc/self/autogroup; exec "$@"' sh "$@"
}

# Clippy has a target folder of its own, or its lock would hold up the steps that run beside it.
clippy() {
  with_guest at_lowest_priority cargo clippy --locked --target-dir "$(target_folder)/clippy" "$@" \
    -- -D warnings
}

# `--all-targets` leaves out the suites that set `test = false`, so each is named.
run_clippy() {
  local name suites=()
  for name in $(targets test); do suites+=(--test "$name"); done
  clippy --workspace --all-targets
  clippy --workspace "${suites[@]}"
  is_full || return 0
  clippy --package cagekit --no-default-features
  clippy --package cagekit-cli --no-default-features
}

clippy_job=''

# In a whole run, clippy uses the processor time that the tests leave idle.
start_clippy() {
  run_clippy &>"$scratch/clippy.log" &
  clippy_job=$!
}

step_clippy() {
  if [[ -z $clippy_job ]]; then
    run_clippy
  elif ! wait "$clippy_job"; then
    die "clippy failed:"$'\n'"$(<"$scratch/clippy.log")"
  fi
}

# This shares the workspace's build of the guest, which with_guest would make stale.
step_docs() { RUSTDOCFLAGS="-D warnings" cargo doc --workspace --locked --no-deps; }
