# shellcheck shell=bash
# Builds and installs the Python and Node packages, with cargo's dev profile. The default tier takes
# their libraries from the workspace's build. --full builds them the way a release does.

# Prints the target folder for the packages' own builds. They enable other cargo features than the
# workspace's build does, so they are kept apart from it.
package_target() { echo "$(target_folder)/packages"; }

# python_tools CRATE: sets `tools` to the bin folder of the Python environment for that crate's
# tests. The environment is kept between runs, and made again when its requirements change.
python_tools() {
  local crate=$1 folder
  local requirements=$crate/tests/requirements.txt
  folder=$(target_folder)/${crate#*-}-tools
  tools=$folder/bin
  if cmp -s "$requirements" "$folder/installed"; then return 0; fi
  /usr/bin/python3 -m venv --clear "$folder"
  "$tools/pip" install --quiet --no-compile --requirement "$requirements" \
    --constraint "$crate"/tests/constraints.txt
  cp "$requirements" "$folder/installed"
}

# in_parallel PYTEST ARGUMENT...: runs the tests with one worker more than there are processors,
# because they often wait for a process.
in_parallel() { "$@" -p xdist --numprocesses $(($(nproc) + 1)) --maxprocesses 8; }

# in_parallel_then_alone PYTEST ARGUMENT...: runs the tests that are marked `alone` one at a time,
# after the others.
in_parallel_then_alone() {
  in_parallel "$@" -m 'not alone'
  "$@" -m alone
}

# Sets `tools` as python_tools does, and installs the package in that environment. The first call
# in a run builds its wheel, in $scratch/python.
install_python_package() {
  local folder=${scratch:?}/python library version
  python_tools bindings-python
  if [[ -e $folder ]]; then return 0; fi
  mkdir "$folder"
  if is_full; then
    with_guest "$tools/maturin" build --quiet --locked --profile dev --out "$folder" \
      --manifest-path bindings-python/Cargo.toml --target-dir "$(package_target)"
    compgen -G "$folder/*-cp310-abi3-*.whl" >/dev/null || die "the wheel is not for every Python"
  else
    library=$(library cagekit_python)
    version=$(from_metadata "p['version'] for p in m['packages'] if p['name'] == 'cagekit-python'")
    "$tools/python" scripts/lib/wheel.py "$library" "$version" "$folder"
  fi
  "$tools/pip" install --quiet --force-reinstall --no-deps "$folder"/*.whl
}

is_node_package_built=''

# The first call in a run builds bindings-node/dist.
build_node_package() {
  local addon
  if [[ -n $is_node_package_built ]]; then return 0; fi
  npm --prefix bindings-node ci --silent --no-audit --no-fund
  if is_full; then
    CARGO_TARGET_DIR=$(package_target) CAGEKIT_CARGO_PROFILE=dev \
      with_guest npm --prefix bindings-node run --silent build
  else
    addon=$(library cagekit_node)
    CAGEKIT_ADDON=$addon npm --prefix bindings-node run --silent build
  fi
  is_node_package_built=yes
}

# quickstart_in FOLDER PROGRAM SCRIPT: runs a copy of the script there, as an ordinary user.
quickstart_in() {
  install -m 644 "$3" "$1"
  chmod -R a+rX "$1"
  run_as "${ordinary_uid:?}" /usr/bin/env "$2" "$1/${3##*/}" | tee "$scratch/quickstart.log"
  grep -qx 42 "$scratch/quickstart.log" || die "the quickstart did not print 42"
}

# command_in FOLDER PROGRAM: checks that the package in FOLDER has installed a working command.
command_in() {
  run_as "${ordinary_uid:?}" /usr/bin/env "$1/$2" run -w . -- echo 42 | grep -x 42
}

# pip_quickstart NAME REQUIREMENT: installs only that package in a new environment,
# $scratch/from-NAME, and runs the quickstart and the command there.
pip_quickstart() {
  local folder=$scratch/from-$1
  echo "--- from the $1"
  /usr/bin/python3 -m venv --without-pip "$folder"
  "$tools/pip" --python "$folder/bin/python" install --quiet --no-cache-dir "$2"
  quickstart_in "$folder" "$folder/bin/python" examples/quickstart.py
  command_in "$folder" bin/cagekit
}
