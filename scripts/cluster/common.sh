# shellcheck shell=bash
# What the cluster's scripts share. $CLUSTER is the folder of its state.
# shellcheck disable=SC2034 # the scripts use these

API_ADDRESS=10.240.0.1
# Node N gives its pods addresses in $POD_PREFIX.N.0/24.
POD_PREFIX=10.241
# Services have addresses in $SERVICE_PREFIX.0/24, and the first is the API server's.
SERVICE_PREFIX=10.242.0

export PATH=${CLUSTER:?}/tools/conda/bin:$PATH:/usr/sbin:/sbin
export KUBECACHEDIR=$CLUSTER/control/kubectl-cache

node_address() { echo "10.240.0.1$1"; }

has_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# wait_until SECONDS COMMAND...: repeats the command until it succeeds.
wait_until() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" &>/dev/null; do
    if ((SECONDS >= deadline)); then
      echo "error: this never succeeded: ${*:2}" >&2
      tail --lines 5 "$CLUSTER"/*/*log >&2
      return 1
    fi
    sleep 0.2
  done
}
