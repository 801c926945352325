# shellcheck shell=bash
# The step that tests `toolchains` with real development tools.

# install_real_tools FOLDER: installs what cagekit-cli/tests/real_tools.py describes.
install_real_tools() {
  local folder=$1
  local create=(micromamba create --quiet --yes --root-prefix "$folder/mamba"
    --override-channels --channel conda-forge)
  "${create[@]}" --prefix "$folder/python" python=3.12
  "${create[@]}" --prefix "$folder/conda" bun go-nocgo maven mise nodejs openjdk=21 uv
  npm install --global --silent --ignore-scripts --prefix "$folder/npm" @openai/codex pnpm@9 yarn@1
  "$folder/python/bin/python" -m pip download --quiet --dest "$folder/wheels" \
    colorama pytest setuptools
  chmod -R a+rX "$folder"
}

step_toolchains() {
  local tools
  local -x CAGEKIT_TEST_TOOLS=${scratch:?}/real-tools
  has micromamba || { skip "the real tools: they need micromamba" && return; }
  [[ -x /usr/bin/javac ]] || install_packages default-jdk-headless
  python_tools bindings-python
  chmod 755 "$scratch"
  install_real_tools "$CAGEKIT_TEST_TOOLS"
  with_command "$tools/pytest" --quiet cagekit-cli/tests/real_tools.py
}
