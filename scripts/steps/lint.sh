# shellcheck shell=bash
# The steps that lint Rust, the scripts and the workflows. steps/bindings.sh lints Python and Node.

ACTIONLINT_VERSION=1.7.12

step_format() {
  cargo fmt --all --check
  rustfmt --check --edition 2024 backend-kubernetes/loader/loader.rs
  cargo fmt --check --manifest-path examples/rig/Cargo.toml
  cargo fmt --check --manifest-path fuzz/Cargo.toml
}

# Files that import each other in a circle can only be understood all at once.
step_imports() {
  scripts/check-imports.py src cagekit-bridge/src bindings-python/python/cagekit bindings-node/src
}

step_shell() {
  has shellcheck || { skip "shellcheck: it is not installed" && return; }
  find .ci scripts src/code/driver.bash src/tools/browser/scripts/launch.sh \
    cagekit-link/src/host/profile.sh bindings-python/data deploy/compose/make-secrets \
    tests/deploy/stand-ins/{cargo,postgres-entrypoint} \
    -type f ! -name '*.py' ! -name '*.pyc' ! -name '*.yaml' -exec shellcheck --external-sources {} +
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

# at_lowest_priority COMMAND...: runs the command only on idle processor time. With autogroups,
# Linux applies `nice` only within a session, so the command gets a low-priority session of its own.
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

# Builds the documentation with all features, as docs.rs does. A broken link is an error. This step
# shares the workspace's build of the guest, so it must not use with_guest, which would make it stale.
step_docs() { RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --locked --no-deps; }
