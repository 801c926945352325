# shellcheck shell=bash
# The steps that test the command, the server, and what is specific to Docker.

GRPCURL_VERSION=1.9.3

# This suite needs root, because it starts daemons of its own and runs as other users.
docker_suite() {
  local suite
  if ! can_be_root; then
    skip "the Docker suite: it needs sudo"
    return
  fi
  suite=$(executable test docker)
  test_as 0 "$suite" --skip podman::
}

step_docker() { with_backend docker "the Docker suite" docker_suite; }

# with_command COMMAND...: runs COMMAND with CAGEKIT_TEST_COMMAND set to the built `cagekit`.
with_command() {
  local -x CAGEKIT_TEST_COMMAND
  CAGEKIT_TEST_COMMAND=$(executable bin cagekit)
  "$@"
}

# install_hook_managers FOLDER: installs pre-commit and Husky, unless they are there already.
install_hook_managers() {
  if [[ -e $1/installed ]]; then return 0; fi
  "$tools/pip" install --quiet --no-compile --upgrade --target "$1/python" pre-commit==4.7.0
  npm install --silent --no-audit --no-fund --prefix "$1" husky@9.1.7
  touch "$1/installed"
}

step_command() {
  local tools
  local -x CAGEKIT_TEST_HOOK_MANAGERS
  CAGEKIT_TEST_HOOK_MANAGERS=$(target_folder)/test-hook-managers
  local -x CAGEKIT_TEST_APPARMOR
  CAGEKIT_TEST_APPARMOR=$(newer_apparmor)
  python_tools bindings-python
  install_hook_managers "$CAGEKIT_TEST_HOOK_MANAGERS"
  with_backend docker "the command's tests" \
    with_command in_parallel_then_alone "$tools/pytest" --quiet cagekit-cli/tests
}

step_projects() {
  local tools
  if ! can_be_root; then
    skip "the real projects: their network namespace needs sudo"
    return
  fi
  python_tools bindings-python
  CAGEKIT_TEST_UID=${ordinary_uid:?} with_command "$tools/pytest" --quiet -rP tests/projects
}

# Debian has no grpcurl, so it comes from conda-forge unless it is installed. Prints its path.
find_grpcurl() {
  local folder
  folder=$(target_folder)/grpcurl-$GRPCURL_VERSION
  local PATH=$PATH:$folder/bin
  if ! has grpcurl; then
    micromamba create --quiet --yes --prefix "$folder" --root-prefix "${scratch:?}/mamba" \
      --override-channels --channel conda-forge --no-deps "grpcurl=$GRPCURL_VERSION" >&2
  fi
  command -v grpcurl
}

server_suite() {
  local left_out=()
  local -x CAGEKIT_TEST_GRPCURL
  is_full || left_out=(--ignore=cagekit-server/tests/test_{openapi,e2b_smolagents}.py)
  if has grpcurl || has micromamba; then
    CAGEKIT_TEST_GRPCURL=$(find_grpcurl)
  else
    skip "the test of grpcurl: it needs grpcurl, or micromamba"
    left_out+=(--ignore=cagekit-server/tests/test_grpcurl.py)
  fi
  "$(executable test postgres)"
  with_command in_parallel_then_alone "$tools/pytest" --quiet cagekit-server/tests "${left_out[@]}"
}

step_server() {
  local tools dependencies
  dependencies=$(cargo tree -p cagekit --locked --edges normal,build --prefix none)
  if grep -E '^(axum|cagekit-server|tokio-postgres) ' <<<"$dependencies"; then
    die "the library's users would compile the server"
  fi
  python_tools cagekit-server
  with_postgres "the server's tests" with_backend docker "the server's tests" server_suite
}
