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
  find .ci scripts src/code/driver.bash -type f ! -name '*.py' \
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

# `--all-targets` leaves out the suites that set `test = false`, so each is named.
step_clippy() {
  local name suites=()
  for name in $(targets test); do suites+=(--test "$name"); done
  with_guest cargo clippy --workspace --locked --all-targets -- -D warnings
  with_guest cargo clippy --workspace --locked "${suites[@]}" -- -D warnings
  is_full || return 0
  with_guest cargo clippy -p cagekit --locked --no-default-features -- -D warnings
  with_guest cargo clippy -p cagekit-cli --locked --no-default-features -- -D warnings
}

# This shares the workspace's build of the guest, which with_guest would make stale.
step_docs() { RUSTDOCFLAGS="-D warnings" cargo doc --workspace --locked --no-deps; }
