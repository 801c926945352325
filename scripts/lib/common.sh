# shellcheck shell=bash
# Sourced first by every script, from the top of the checkout. Gives it a folder, $scratch, and
# on exit removes that and stops whatever the script started.

die() {
  echo "error: $*" >&2
  exit 1
}

# CI can run everything, so a skip there means that something broke.
skip() {
  [[ ${CI:-} != true ]] || die "CI may not skip $*"
  echo "*** SKIPPED $* ***" | tee -a "${CAGEKIT_SKIPPED:-/dev/null}" >&2
}

has() { command -v "$1" >/dev/null; }

can_be_root() { ((EUID == 0)) || { has sudo && sudo true; }; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Where this machine's apt gets its own release from.
apt_mirror() {
  local release mirror
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" 'Component: main' |
    sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no mirror for $release; run apt-get update"
  echo "$mirror"
}

# snapshot_repository FOLDER: a repository of the working tree, so that uncommitted changes count.
snapshot_repository() (
  mkdir "$1"
  git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x --no-same-owner -C "$1"
  # A git hook sets these, and they would turn the next commands on the real repository.
  unset "${!GIT_@}"
  cd "$1" || exit
  git init -q -b main
  git add -A
  GIT_CONFIG_GLOBAL=/dev/null git -c user.name=test -c user.email=test@example.com commit -qm Snapshot
)

stop_children() {
  local child
  for child in $(pgrep -P "$1"); do
    stop_children "$child"
    kill "$child" 2>/dev/null || true
  done
}

clean_up() {
  stop_children $$
  # A test that was interrupted may leave root's files.
  rm -rf "$scratch" 2>/dev/null || as_root rm -rf "$scratch"
}

# Not in $TMPDIR, which may be closed to the other users that tests run as.
scratch=$(mktemp -d /tmp/cagekit-test.XXXXXX)
trap clean_up EXIT
