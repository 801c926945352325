# shellcheck shell=bash
# Runs tests/soak on each backend, and the part of tests/docker that kills a daemon.

soak_on() {
  local -x CAGEKIT_TEST_BACKEND=$1 CAGEKIT_TEST_LANDLOCK_MODE=namespaced
  [[ $1 != bare ]] || CAGEKIT_TEST_BACKEND=landlock CAGEKIT_TEST_LANDLOCK_MODE=bare
  local others=()
  # These do not depend on the backend.
  [[ $1 == landlock ]] || others=(--skip fake_guest:: --skip full_disk:: --skip power_cut::)
  echo "--- soak on $1"
  test_as 0 "$2" --test-threads 1 --nocapture "${others[@]}"
}

# soak LENGTH PROFILE
soak() {
  local suite backend
  local -x CAGEKIT_TEST_SOAK=$1
  can_be_root || { skip "the soak: it needs sudo" && return; }
  suite=$(executable test soak "$2")
  for backend in "${BACKENDS[@]}"; do
    [[ $backend == *-* ]] || with_backend "$backend" "the soak on $backend" soak_on "$backend" "$suite"
    [[ $backend != landlock ]] || soak_on bare "$suite"
  done
  # The Docker suite has its short form.
  if [[ $1 == full && ${BACKENDS[*]} == *docker* ]]; then
    suite=$(executable test docker)
    with_backend docker "killing a daemon" test_as 0 "$suite" --nocapture crashes::
  fi
}
