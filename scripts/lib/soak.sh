# shellcheck shell=bash
# Runs tests/soak on each backend, and the part of tests/docker that kills a daemon.

# soak_on BACKEND SUITE: runs the suite as root. BACKEND may be `bare`, for Landlock's bare mode.
soak_on() {
  local backend=$1 suite=$2 skipped=()
  local -x CAGEKIT_TEST_BACKEND=$backend CAGEKIT_TEST_LANDLOCK_MODE=namespaced
  if [[ $backend == bare ]]; then
    CAGEKIT_TEST_BACKEND=landlock
    CAGEKIT_TEST_LANDLOCK_MODE=bare
  fi
  # These modules do not depend on the backend, so they run only on Landlock.
  if [[ $backend != landlock ]]; then
    skipped=(--skip fake_guest:: --skip full_disk:: --skip power_cut::)
  fi
  echo "--- soak on $backend"
  test_as 0 "$suite" --test-threads 1 --nocapture "${skipped[@]}"
}

# soak LENGTH PROFILE: LENGTH is `short` or `full`, and PROFILE is cargo's build profile.
soak() {
  local suite backend
  local -x CAGEKIT_TEST_SOAK=$1
  if ! can_be_root; then
    skip "the soak: it needs sudo"
    return
  fi
  suite=$(executable test soak "$2")
  for backend in "${BACKENDS[@]}"; do
    # A second version of a backend, such as gvisor-2024, is left out.
    if [[ $backend != *-* ]]; then
      with_backend "$backend" "the soak on $backend" soak_on "$backend" "$suite"
    fi
    if [[ $backend == landlock ]]; then
      soak_on bare "$suite"
    fi
  done
  # The short form of this test runs as part of the Docker suite.
  if [[ $1 == full && ${BACKENDS[*]} == *docker* ]]; then
    suite=$(executable test docker)
    with_backend docker "killing a daemon" test_as 0 "$suite" --nocapture crashes::
  fi
}
