# shellcheck shell=bash
# Every script sources this file first, from the top of the checkout. It creates a temporary folder,
# $scratch. On exit it stops the script's child processes and removes that folder.

die() {
  echo "error: $*" >&2
  exit 1
}

# skip MESSAGE: reports a check that cannot run here. In CI that is an error, because CI can run
# everything.
skip() {
  [[ ${CI:-} != true ]] || die "CI may not skip $*"
  echo "*** SKIPPED $* ***" | tee -a "${CAGEKIT_SKIPPED:-/dev/null}" >&2
}

has() { command -v "$1" >/dev/null; }

can_be_root() { ((EUID == 0)) || { has sudo && sudo true; }; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Prints the address of the mirror that apt uses for this machine's release.
apt_mirror() {
  local release mirror
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" 'Component: main' |
    sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no mirror for $release; run apt-get update"
  echo "$mirror"
}

# snapshot_repository FOLDER: creates a git repository with a copy of the working tree, including
# uncommitted changes.
snapshot_repository() (
  mkdir "$1"
  git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x --no-same-owner -C "$1"
  # When this runs from a git hook, these variables would point the next commands at the real
  # repository.
  unset "${!GIT_@}"
  cd "$1" || exit
  git init -q -b main
  git add -A
  GIT_CONFIG_GLOBAL=/dev/null git -c user.name=test -c user.email=test@example.com commit -qm Snapshot
)

# stop_children PID: sends SIGTERM to all descendants of a process, the deepest first.
stop_children() {
  local child
  for child in $(pgrep -P "$1"); do
    stop_children "$child"
    kill "$child" 2>/dev/null || true
  done
}

clean_up() {
  stop_children $$
  # An interrupted test may leave files that belong to root.
  rm -rf "$scratch" 2>/dev/null || as_root rm -rf "$scratch"
}

# The folder is not in $TMPDIR, which the other users that tests run as may be unable to enter.
scratch=$(mktemp -d /tmp/cagekit-test.XXXXXX)
trap clean_up EXIT
