# shellcheck shell=bash
# Builds, checks and installs the Python and Node packages. They are built with cargo's dev profile.

# The packages share a target folder, apart from the workspace's.
package_target() { echo "$(target_folder)/packages"; }

# python_tools CRATE: sets `tools` to the programs of a Python environment for that crate's tests,
# which is kept between runs.
python_tools() {
  local crate=$1 folder
  local wanted=$crate/tests/requirements.txt
  folder=$(target_folder)/${crate#*-}-tools
  tools=$folder/bin
  ! cmp -s "$wanted" "$folder/installed" || return 0
  /usr/bin/python3 -m venv --clear "$folder"
  "$tools/pip" install --quiet --no-compile --requirement "$wanted" \
    --constraint "$crate"/tests/constraints.txt
  cp "$wanted" "$folder/installed"
}

# Builds it in $scratch/python, and installs it among the tools.
install_wheel() {
  rm -rf "${scratch:?}/python"
  "$tools/maturin" build --quiet --locked --profile dev --out "$scratch/python" \
    --manifest-path bindings-python/Cargo.toml --target-dir "$(package_target)"
  "$tools/pip" install --quiet --force-reinstall --no-deps "$scratch"/python/*-cp310-abi3-*.whl
}

# quickstart_in FOLDER PROGRAM SCRIPT: runs a copy of it there, as an ordinary user.
quickstart_in() {
  install -m 644 "$3" "$1"
  chmod -R a+rX "$1"
  run_as "${ordinary_uid:?}" /usr/bin/env "$2" "$1/${3##*/}" | tee "$scratch/quickstart.log"
  grep -qx 42 "$scratch/quickstart.log" || die "the quickstart did not print 42"
}

# command_in FOLDER PROGRAM: the package there has brought the command along.
command_in() {
  run_as "${ordinary_uid:?}" /usr/bin/env "$1/$2" run -w . -- echo 42 | grep -x 42
}

# pip_quickstart NAME REQUIREMENT: installs it, and only it, in a new environment.
pip_quickstart() {
  local folder=$scratch/from-$1
  echo "--- from the $1"
  /usr/bin/python3 -m venv --without-pip "$folder"
  # Cargo would take what it built from one copy of the source for another's.
  cargo clean --quiet --workspace --target-dir "$(package_target)"
  CARGO_TARGET_DIR=$(package_target) MATURIN_PEP517_ARGS='--profile dev' \
    "$tools/pip" --python "$folder/bin/python" install --quiet --no-cache-dir "$2"
  cargo clean --quiet --workspace --target-dir "$(package_target)"
  quickstart_in "$folder" "$folder/bin/python" examples/quickstart.py
  command_in "$folder" bin/cagekit
}

# on_backend NAME COMMAND...
on_backend() { CAGEKIT_TEST_BACKEND=$1 "${@:2}"; }

# on_other_backends COMMAND...
on_other_backends() {
  local backend
  for backend in docker gvisor; do
    with_backend "$backend" "$* on $backend" on_backend "$backend" "$@"
  done
}

step_python() {
  local tools
  local -x CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
  python_tools bindings-python
  "$tools/ruff" format --check .
  "$tools/ruff" check .
  MYPYPATH=bindings-python/python "$tools/mypy" --strict bindings-python/{python,benches} \
    benches/*.py examples/*.py src/code/*.py
  with_guest install_wheel
  "$tools/stubtest" cagekit._native
  "$tools/pytest" --quiet bindings-python/tests
  on_other_backends "$tools/pytest" --quiet bindings-python/tests/test_cases.py -k 'not AsyncSandbox'
  "$tools/python" bindings-python/benches/calls.py --check

  pip_quickstart wheel "$scratch"/python/*.whl
  with_backend docker "the wheel in a container" wheel_in_a_container "$scratch/from-wheel"
  "$tools/maturin" sdist --out "$scratch/python" --manifest-path bindings-python/Cargo.toml
  pip_quickstart sdist "$scratch"/python/*.tar.gz
  snapshot_repository "$scratch/repository"
  with_guest pip_quickstart repository "git+file://$scratch/repository#subdirectory=bindings-python"
}

build_node() {
  npm --prefix bindings-node ci --silent --no-audit --no-fund
  CARGO_TARGET_DIR=$(package_target) CAGEKIT_CARGO_PROFILE=dev npm --prefix bindings-node run --silent build
}

step_node() {
  local folder=$scratch/from-tarball
  local -x CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
  with_guest build_node
  npm --prefix bindings-node run --silent lint
  node --test --test-reporter=spec bindings-node/tests/*.test.mjs
  on_other_backends node --test --test-reporter=dot bindings-node/tests/cases.test.mjs
  node bindings-node/benches/calls.mjs --check

  echo "--- from the tarball"
  mkdir "$folder"
  (cd bindings-node && npm pack --silent --pack-destination "$folder")
  npm --prefix "$folder" install --silent --offline --no-audit --no-fund "$folder"/*.tgz
  quickstart_in "$folder" node examples/quickstart.mjs
  command_in "$folder" node_modules/.bin/cagekit
}
