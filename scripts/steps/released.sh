# shellcheck shell=bash
# The steps that check compatibility with the release. docs/testing.md states the two promises.

RELEASED_COMMIT=6829719
RELEASED_CHECKSUMS=tests/released.sha256
SEMVER_CHECKS_VERSION=0.51.0

# Checks tests/released against its list of checksums. The two must match exactly, so that no file
# is edited, removed or added without a checksum by accident.
check_released_files() {
  local file
  git ls-files -z --cached --others --exclude-standard tests/released |
    while IFS= read -rd '' file; do
      if [[ -e $file ]]; then sha256sum "$file"; fi
    done >"${scratch:?}/released.sha256"
  diff <(sort --key 2 "$RELEASED_CHECKSUMS") <(sort --key 2 "$scratch/released.sha256") ||
    die "tests/released differs from $RELEASED_CHECKSUMS. Undo an edit or a removal." \
      "For a new file, run: sha256sum FILE >>$RELEASED_CHECKSUMS"
}

released_rust() {
  local name suite
  for name in $(targets test | grep ^released); do
    suite=$(executable test "$name")
    test_as "${ordinary_uid:?}" "$suite"
  done
}

# The programs import the package by its name, so they run in a project that has it.
released_node() {
  local project folder=${scratch:?}/released-node
  cp -r tests/released/node "$folder"
  mkdir "$folder/node_modules"
  ln -s "$PWD"/bindings-node/node_modules/* "$folder/node_modules/"
  ln -s "$PWD/bindings-node" "$folder/node_modules/cagekit"
  for project in "$folder"/tsconfig*.json; do
    bindings-node/node_modules/.bin/tsc --project "$project"
  done
  node --test --test-concurrency=2 --test-reporter=dot "$folder"/*.test.mjs
}

released_programs() {
  local tools part
  echo "--- rust"
  released_rust
  echo "--- node"
  build_node_package
  released_node
  install_python_package
  for part in python stored; do
    echo "--- $part"
    in_parallel "$tools/pytest" --quiet "tests/released/$part"
  done
  python_tools cagekit-server
  for part in command rest; do
    echo "--- $part"
    in_parallel "$tools/pytest" --quiet "tests/released/$part"
  done
}

step_released() {
  local what='the released programs'
  check_released_files
  with_backend gvisor "$what" with_backend docker "$what" with_postgres "$what" \
    with_command released_programs
}

# Prints the crates whose Rust interface is public. Each crate's source is read at the released
# commit, so that a crate cannot escape the check by calling itself internal later.
public_crates() {
  local folder source manifest
  for folder in . $(git ls-tree -d --name-only "$RELEASED_COMMIT"); do
    source=$(git show "$RELEASED_COMMIT:./$folder/src/lib.rs" 2>/dev/null) || continue
    manifest=$(git show "$RELEASED_COMMIT:./$folder/Cargo.toml")
    if [[ $source != *'This crate is a detail of cagekit'* && $manifest != *cdylib* ]]; then
      sed -n '/^\[package\]/,/^name = /s/^name = "\(.*\)"/\1/p' <<<"$manifest"
    fi
  done
}

step_semver() {
  local folder crate crates packages=()
  git cat-file -e "$RELEASED_COMMIT^{commit}" 2>/dev/null ||
    die "this clone lacks the released commit, $RELEASED_COMMIT; run: git fetch --unshallow"
  folder=$(target_folder)/semver-checks-$SEMVER_CHECKS_VERSION
  if [[ ! -e $folder/bin/cargo-semver-checks ]]; then
    cargo install --quiet --locked --debug --root "$folder" \
      "cargo-semver-checks@$SEMVER_CHECKS_VERSION"
  fi
  crates=$(public_crates)
  for crate in $crates; do packages+=(--package "$crate"); done
  # The release type is fixed, because before 1.0 the version numbers would allow a new minor
  # version to break anything. DOCS_RS skips building the guest, which is never run here. The tool
  # gives each crate and version its own target folder, so a shared build folder is needed for them
  # to share their dependencies.
  DOCS_RS=1 CARGO_BUILD_BUILD_DIR=$folder/build "$folder/bin/cargo-semver-checks" semver-checks \
    --baseline-rev "$RELEASED_COMMIT" --release-type minor --all-features "${packages[@]}"
}
