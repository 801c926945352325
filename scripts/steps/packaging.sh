# shellcheck shell=bash
# The steps that compile cagekit again as its users do, from outside the workspace.

# pip_quickstart_from_source NAME REQUIREMENT
pip_quickstart_from_source() {
  local target
  target=$(package_target)
  # Clean first, or cargo would mistake what it built from another copy of the source for this one.
  cargo clean --quiet --workspace --target-dir "$target"
  CARGO_TARGET_DIR=$target MATURIN_PEP517_ARGS='--profile dev' pip_quickstart "$1" "$2"
  cargo clean --quiet --workspace --target-dir "$target"
}

step_sdist() {
  local tools folder=${scratch:?}/sdist
  python_tools bindings-python
  "$tools/maturin" sdist --out "$folder" --manifest-path bindings-python/Cargo.toml
  pip_quickstart_from_source sdist "$folder"/*.tar.gz
  snapshot_repository "$scratch/repository"
  with_guest pip_quickstart_from_source repository \
    "git+file://$scratch/repository#subdirectory=bindings-python"
}

step_rig() {
  local options=(--quiet --locked --manifest-path examples/rig/Cargo.toml)
  options+=(--target-dir "$(target_folder)")
  with_guest cargo clippy "${options[@]}" -- -D warnings
  with_guest cargo run "${options[@]}"
}

step_consumer() { scripts/test-consumer; }
