# shellcheck shell=bash
# The step that runs real coding agents through their profiles, against a mock of their APIs.

# Each agent's npm package, by the name of its profile.
declare -A AGENT_PACKAGES=(
  [claude-code]=@anthropic-ai/claude-code@2.1.358
  [codex]=@openai/codex@0.177.4
  [gemini-cli]=@google/gemini-cli@0.72.0
  [opencode]=opencode-ai@1.19.5
)

# install_agent FOLDER PROFILE: installs an agent as `npm install --global` does for a user, unless
# it is there already. Its install script runs in a sandbox with no network.
install_agent() {
  local folder=$1 package=${AGENT_PACKAGES[$2]} stamp=$1/$2.installed
  if [[ -e $stamp && $(<"$stamp") == "$package" ]]; then return 0; fi
  npm install --global --prefix "$folder" --ignore-scripts --no-audit --no-fund "$package"
  "$CAGEKIT_TEST_COMMAND" run --no-config --workspace "$folder" -- \
    npm --prefix "/workspace/lib/node_modules/${package%@*}" --no-update-notifier \
    run --if-present postinstall </dev/null
  echo "$package" >"$stamp"
}

# install_agents_tools FOLDER: makes the tests' Python environment, unless it is up to date.
install_agents_tools() {
  local requirements=tests/agents/requirements.txt
  if cmp -s "$requirements" "$1/installed"; then return 0; fi
  /usr/bin/python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --no-compile --requirement "$requirements"
  cp "$requirements" "$1/installed"
}

# The tests run as root in a network namespace that has only loopback, so an agent can reach nothing
# but the mock. They run each agent as an ordinary user, who may be unable to read the checkout. So
# the command is copied to $scratch, and the agents are mounted there.
agents_suite() {
  local installed tools profile profiles=(claude-code) shared=${scratch:?}/agents
  installed=$(target_folder)/test-agents
  tools=$(target_folder)/agents-tools
  if is_full; then profiles=("${!AGENT_PACKAGES[@]}"); fi
  for profile in "${profiles[@]}"; do install_agent "$installed" "$profile"; done
  install_agents_tools "$tools"

  chmod 755 "$scratch"
  chmod -R a+rX "$installed"
  install -d -m 755 "$shared" "$shared/npm"
  install -m 755 "$CAGEKIT_TEST_COMMAND" "$shared/cagekit"
  # shellcheck disable=SC2016 # the inner shell expands them
  as_root env PYTHONDONTWRITEBYTECODE=1 CAGEKIT_TEST_COMMAND="$shared/cagekit" \
    CAGEKIT_TEST_AGENTS="$shared/npm/bin:$(dirname "$(command -v node)")" \
    CAGEKIT_TEST_PROFILES="${profiles[*]}" CAGEKIT_TEST_UID="${ordinary_uid:?}" \
    unshare --net --mount sh -c 'ip link set lo up && mount --bind "$1" "$2" && shift 2 && "$@"' \
    sh "$installed" "$shared/npm" "$tools/bin/pytest" --quiet -p no:cacheprovider tests/agents
}

step_agents() {
  if ! can_be_root; then
    skip "the real agents: they need sudo"
    return
  fi
  with_command agents_suite
}
