# shellcheck shell=bash
# Builds and installs the Python and Node packages, with cargo's dev profile. The default tier takes
# their libraries from the workspace's build. --full builds them as a release does.

# The packages' own builds have other features than the workspace's, so they share another folder.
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

# in_parallel PYTEST ARGUMENT...: the tests often wait for a process, so there is a spare worker.
in_parallel() { "$@" -p xdist --numprocesses $(($(nproc) + 1)) --maxprocesses 8; }

# in_parallel_then_alone PYTEST ARGUMENT...: is for a suite in which some tests are marked `alone`.
in_parallel_then_alone() {
  in_parallel "$@" -m 'not alone'
  "$@" -m alone
}

# Sets `tools` as python_tools does, with the package installed among them. The first call in a run
# builds its wheel, in $scratch/python.
install_python_package() {
  local folder=${scratch:?}/python library version
  python_tools bindings-python
  [[ ! -e $folder ]] || return 0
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
  [[ -z $is_node_package_built ]] || return 0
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

# command_in FOLDER PROGRAM: checks that the package there has brought the command along.
command_in() {
  run_as "${ordinary_uid:?}" /usr/bin/env "$1/$2" run -w . -- echo 42 | grep -x 42
}

# pip_quickstart NAME REQUIREMENT: installs it, and only it, in $scratch/from-NAME, and tries it.
pip_quickstart() {
  local folder=$scratch/from-$1
  echo "--- from the $1"
  /usr/bin/python3 -m venv --without-pip "$folder"
  "$tools/pip" --python "$folder/bin/python" install --quiet --no-cache-dir "$2"
  quickstart_in "$folder" "$folder/bin/python" examples/quickstart.py
  command_in "$folder" bin/cagekit
}
