# shellcheck shell=bash
# The step that tests the package presets with real clients, which are slow to install.

# install_clients FOLDER: installs the clients so that FOLDER/bin has them all. Two majors of pnpm
# and of Yarn are needed, because they read different settings.
install_clients() {
  local folder=$1
  micromamba create --quiet --yes --prefix "$folder" --root-prefix "${scratch:?}/mamba" \
    --override-channels --channel conda-forge go-nocgo 'nodejs>=24' uv
  local -x PATH=$folder/bin:$PATH
  npm install --silent --global --prefix "$folder" bun pnpm yarn@1
  npm install --silent --global --prefix "$folder/other-majors" pnpm@10 @yarnpkg/cli-dist
  npm install --silent --global --prefix "$folder/corepack" corepack
  ln -sf ../corepack/bin/corepack "$folder/bin/corepack"
  ln -s ../other-majors/bin/pnpm "$folder/bin/pnpm-10"
  ln -s ../other-majors/bin/yarn "$folder/bin/yarn-berry"
}

clients_suite() {
  # An ordinary user runs the clients and `cagekit`, and may be unable to read the checkout.
  local -x CAGEKIT_TEST_CLIENTS=$scratch/clients CAGEKIT_TEST_COMMAND=$scratch/cagekit
  local -x CAGEKIT_TEST_UID=${ordinary_uid:?}
  install -m 755 "$(executable bin cagekit)" "$CAGEKIT_TEST_COMMAND"
  install_clients "$CAGEKIT_TEST_CLIENTS"
  chmod 755 "$scratch"
  # With only loopback, no client can reach the real registry that it has as its default.
  in_parallel bwrap --dev-bind / / --unshare-net "$tools/pytest" --quiet tests/package_clients
}

step_clients() {
  local tools
  if ! has micromamba; then
    skip "the package clients: they need micromamba"
    return
  fi
  [[ -x /usr/bin/mvn ]] || install_packages maven
  python_tools bindings-python
  with_backend gvisor "the package clients' tests" clients_suite
}
