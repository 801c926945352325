# shellcheck shell=bash
# The steps that build the workspace, and run its unit tests, examples and benchmarks.

# When all steps run, the downloads that later steps need are made while cargo compiles.
step_build() {
  # shellcheck disable=SC2034 # python_tools sets `tools`
  local build_job tools
  cargo build --workspace --locked --lib --bins --tests --examples &
  build_job=$!
  if [[ -n ${is_whole_run?} ]]; then
    prepare_docker
    if [[ -z $(obstacle_to_cluster) ]]; then install_cluster_tools "$(cluster_tools)"; fi
    python_tools bindings-python
    python_tools cagekit-server
  fi
  wait "$build_job"
  save_guest build --workspace --example quickstart
  if [[ -n $is_whole_run ]]; then start_clippy; fi
}

# The suites that need a backend or a service have steps of their own.
step_unit() {
  local name tests=()
  for name in $(targets test); do
    [[ $name =~ ^(conformance|docker|images|kubernetes|postgres|released.*|remote|soak)$ ]] || tests+=(--test "$name")
  done
  cargo test --workspace --locked --no-fail-fast --lib --bins "${tests[@]}"
  cargo test --workspace --locked --doc
}

images_suite() {
  local suite arguments=(--test-threads $(($(nproc) * 2)))
  if is_full; then arguments+=(--include-ignored); fi
  suite=$(executable test images)
  test_as "${ordinary_uid:?}" "$suite" "${arguments[@]}"
}

step_images() { with_backend gvisor "the tests of images" images_suite; }

step_examples() {
  local name program
  for name in $(targets example); do
    echo "--- $name"
    program=$(executable example "$name")
    # The examples that use Docker take an image's name as their argument.
    run_for "examples/$name.rs" "$program" "${DEBIAN_IMAGE:?}"
    if [[ $name == quickstart ]] && ((EUID == 0)); then
      echo "--- $name, as an ordinary user"
      run_as "${ordinary_uid:?}" "$program"
    fi
  done
}

# Under `cargo test`, criterion runs each benchmark once and times nothing.
step_benches() {
  local name
  # One benchmark starts the command as a server.
  executable bin cagekit >/dev/null
  for name in $(targets bench | grep -vx -e kubernetes -e root); do
    run_for "benches/$name.rs" cargo test --workspace --locked --bench "$name"
  done
  root_benchmark "$(executable bench root)"
  with_backend kubernetes "the cluster's benchmark" run_as 0 "$(executable bench kubernetes)"
  stop_cluster
}
