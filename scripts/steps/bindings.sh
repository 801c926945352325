# shellcheck shell=bash
# The steps that lint and test Python and JavaScript, and try each package outside the checkout.

# on_backend NAME COMMAND...
on_backend() { CAGEKIT_TEST_BACKEND=$1 "${@:2}"; }

# on_other_backends COMMAND...: runs the command on Docker and on gVisor. A binding only translates
# calls, so the default tier skips this.
on_other_backends() {
  local backend
  is_full || return 0
  for backend in docker gvisor; do
    with_backend "$backend" "$* on $backend" on_backend "$backend" "$@"
  done
}

# wheel_in_a_container FOLDER: runs the quickstart in a default Docker container. FOLDER is a Python
# environment that has the wheel installed, and a copy of the quickstart.
wheel_in_a_container() {
  local user log=${scratch:?}/quickstart.log
  for user in root nobody; do
    echo "--- the wheel in a default container, as $user"
    in_a_container "$user" "$1" /given/bin/python /given/quickstart.py | tee "$log"
    grep -qx 42 "$log" || die "the quickstart did not print 42"
    grep -q 'bare mode' "$log" || die "the quickstart was not in bare mode"
  done
}

step_python() {
  local tools
  install_python_package
  "$tools/ruff" format --check .
  "$tools/ruff" check .
  # Harbor needs a newer Python, so the step `harbor` checks the types of its adapter.
  MYPYPATH=bindings-python/python "$tools/mypy" --strict --exclude 'cagekit/harbor\.py' \
    bindings-python/{backend,python,benches} \
    benches/*.py examples/*.py scripts/*.py scripts/{generators,lib}/*.py src/code/python/*.py
  "$tools/stubtest" cagekit._native
  in_parallel "$tools/pytest" --quiet bindings-python/tests
  on_other_backends "$tools/pytest" --quiet bindings-python/tests/test_cases.py -k 'not AsyncSandbox'
  "$tools/python" bindings-python/benches/calls.py --check

  pip_quickstart wheel "$scratch"/python/*.whl
  with_backend docker "the wheel in a container" wheel_in_a_container "$scratch/from-wheel"
}

step_node() {
  local folder=$scratch/from-tarball
  build_node_package
  npm --prefix bindings-node run --silent lint
  node --test --test-concurrency=2 --test-reporter=spec bindings-node/tests/*.test.mjs
  on_other_backends node --test --test-reporter=dot bindings-node/tests/cases.test.mjs
  node bindings-node/benches/calls.mjs --check

  echo "--- from the tarball"
  mkdir "$folder"
  (cd bindings-node && npm pack --silent --pack-destination "$folder")
  npm --prefix "$folder" install --silent --offline --no-audit --no-fund "$folder"/*.tgz
  quickstart_in "$folder" node examples/quickstart.mjs
  command_in "$folder" node_modules/.bin/cagekit
}
