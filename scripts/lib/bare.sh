# shellcheck shell=bash
# Tests the Landlock backend where user namespaces are refused, and with older ABIs.

# in_a_container USER FOLDER COMMAND...: with Docker's defaults, and FOLDER at /given.
in_a_container() {
  test_docker run --rm --user "$1" --volume "$2:/given:ro" --workdir /tmp --env HOME=/tmp \
    --env LANG=C.UTF-8 --env CAGEKIT_TEST_LANDLOCK_MODE=auto "${DEBIAN_IMAGE:?}" \
    sh -c '"$@"; exit' sh "${@:3}"
}

suite_in_a_container() {
  local user folder=${scratch:?}/for-the-container
  # These make namespaces for their own servers, so they run only outside.
  local unable=(--skip _launch:: --skip the_hosts_own_proxy --skip lookups_are_made_only)
  install -D -m 755 "$1" "$folder/conformance"
  chmod 755 "$folder"
  for user in root nobody; do
    echo "--- in a default container, as $user"
    in_a_container "$user" "$folder" /given/conformance "${unable[@]}" | tee "$scratch/tests.log"
    grep -q '^test result: ok\. [1-9]' "$scratch/tests.log" || die "no test ran"
  done
}

# wheel_in_a_container FOLDER: of an environment that has the wheel and the quickstart.
wheel_in_a_container() {
  local user
  for user in root nobody; do
    echo "--- the wheel in a default container, as $user"
    in_a_container "$user" "$1" /given/bin/python /given/quickstart.py | tee "$scratch/quickstart.log"
    grep -qx 42 "$scratch/quickstart.log" || die "the quickstart did not print 42"
    grep -q 'bare mode' "$scratch/quickstart.log" || die "the quickstart was not in bare mode"
  done
}

step_bare() {
  local suite abi uid
  suite=$(executable test conformance)
  with_backend docker "the suite in a container" suite_in_a_container "$suite"
  for abi in 4 5 6; do
    uid=${ordinary_uid:?}
    # Root has a cgroup, and gives the sandbox another user.
    if ((abi == 5)) && can_be_root; then uid=0; fi
    echo "--- up to ABI $abi, as uid $uid: bare"
    CAGEKIT_TEST_ABI=$abi CAGEKIT_TEST_LANDLOCK_MODE=bare test_as "$uid" "$suite" --skip _launch::
    echo "--- up to ABI $abi, as uid $uid: namespaced"
    CAGEKIT_TEST_ABI=$abi CAGEKIT_TEST_LANDLOCK_MODE=namespaced \
      test_as "$uid" "$suite" containment:: honest_work:: mounts::
  done
}
