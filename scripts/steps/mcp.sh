# shellcheck shell=bash
# The step that runs MCP's own conformance suite against `cagekit mcp --http`.

# The stable releases lack the checks of each message's schema, and of how a session ends.
MCP_SUITE_VERSION=0.2.0-alpha.12

# install_mcp_suite FOLDER: installs the suite, unless it is there already. It does not start on
# Node 20, so it gets a Node of its own.
install_mcp_suite() {
  local folder=$1
  if [[ -e $folder/installed ]]; then return 0; fi
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder/node" --root-prefix "${scratch:?}/mamba" \
    --override-channels --channel conda-forge nodejs=24
  PATH=$folder/node/bin:$PATH npm install --silent --no-audit --no-fund --ignore-scripts \
    --prefix "$folder" "@modelcontextprotocol/conformance@$MCP_SUITE_VERSION"
  touch "$folder/installed"
}

step_mcp() {
  local folder cagekit
  has micromamba || { skip "MCP's conformance suite: it needs micromamba" && return; }
  folder=$(target_folder)/mcp-conformance-$MCP_SUITE_VERSION
  cagekit=$(executable bin cagekit)
  install_mcp_suite "$folder"
  mkdir "$scratch/mcp"
  "$folder/node/bin/node" tests/mcp_conformance/run.mjs "$cagekit" \
    "$folder/node_modules/.bin/conformance" "$scratch/mcp"
}
