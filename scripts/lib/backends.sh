# shellcheck shell=bash
# Gets a backend ready for a test or a benchmark, and stops on exit what that took.
source scripts/lib/cargo.sh
source scripts/lib/docker.sh
source scripts/lib/packages.sh
source scripts/lib/runsc.sh
source scripts/lib/users.sh

# Each has a function use_NAME. The variable chooses some: BACKENDS=docker scripts/test conformance
# shellcheck disable=SC2034 # the scripts use it
read -ra BACKENDS <<<"${BACKENDS:-landlock docker gvisor gvisor-2024}"

ordinary_uid=$EUID
((EUID != 0)) || ordinary_uid=$(unused_uid)
trap 'stop_docker || true; clean_up' EXIT

# use_NAME: gets a backend ready, and sets `lacking` to the reason if it cannot. The caller has
# these as locals, so that they end with its run: CAGEKIT_TEST_IMAGE, CAGEKIT_TEST_RUNSC and
# extra_group.
use_landlock() { :; }

use_docker() {
  prepare_docker
  [[ $docker_state == ready ]] || { lacking=$docker_state && return; }
  export CAGEKIT_TEST_IMAGE=$DEBIAN_IMAGE
  extra_group=$(docker_group)
}

use_gvisor() { has runsc || lacking='it needs runsc'; }

use_gvisor-2024() {
  grep -qx ID=debian /etc/os-release || { lacking="it needs Debian's apt" && return; }
  CAGEKIT_TEST_RUNSC=$(newer_runsc)
  export CAGEKIT_TEST_RUNSC
}

# with_backend NAME WHAT COMMAND...: runs it with that backend ready, or skips WHAT.
with_backend() {
  local lacking='' extra_group='' CAGEKIT_TEST_IMAGE CAGEKIT_TEST_RUNSC
  "use_$1"
  if [[ -z $lacking ]]; then "${@:3}"; else skip "$2: $lacking"; fi
}

# run_for SOURCE COMMAND...: runs an example or a benchmark, with the backends that its source names.
run_for() {
  if grep -qsi gvisor "$1" && ! has runsc; then
    skip "$1: it needs runsc"
  elif grep -qsi docker "$1"; then
    with_backend docker "$1" on_daemon "${@:2}"
  else
    "${@:2}"
  fi
}

on_daemon() { DOCKER_HOST=$CAGEKIT_TEST_DOCKER_HOST "$@"; }
