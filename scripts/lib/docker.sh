# shellcheck shell=bash
# Gives the tests a Docker daemon and their images, with no registry.

DEBIAN_IMAGE=cagekit-test-debian
DEBIAN_PACKAGES=(
  ca-certificates curl gcc git libc6-dev nodejs openssh-client procps python3 python3-venv
)
# These triple the image's size for the sake of a few tests, so only `scripts/test --full` adds them.
# shellcheck disable=SC2034 # that script uses it
LARGE_DEBIAN_PACKAGES=(npm python3-matplotlib ruby)
docker_folder='' docker_state='' debian_draft=''

# Sets CAGEKIT_TEST_DOCKER_HOST, and docker_state to `ready` or to the reason that it cannot be.
# It is never called as a condition, where bash would ignore its failures.
prepare_docker() {
  [[ -z $docker_state ]] || return 0
  if ! has docker || ! has debootstrap || ! has busybox; then
    docker_state='it needs docker, debootstrap and busybox'
  elif [[ ! -e $(debian_tarball) ]] && ! { has apt-get && can_be_root; }; then
    docker_state='its Debian image needs apt and sudo'
  elif find_daemon || { can_be_root && as_root sh -c 'command -v dockerd' >/dev/null; }; then
    [[ -n ${CAGEKIT_TEST_DOCKER_HOST:-} ]] || start_daemon
    docker_state=ready
    load_images
  else
    docker_state='it needs a running daemon, or dockerd and sudo'
  fi
}

test_docker() { env -u DOCKER_CONTEXT docker --host "$CAGEKIT_TEST_DOCKER_HOST" "$@"; }

# in_a_container USER FOLDER COMMAND...: runs it with Docker's defaults, and FOLDER at /given.
in_a_container() {
  test_docker run --rm --user "$1" --volume "$2:/given:ro" --workdir /tmp --env HOME=/tmp \
    --env LANG=C.UTF-8 --env CAGEKIT_TEST_LANDLOCK_MODE=auto "$DEBIAN_IMAGE" \
    sh -c '"$@"; exit' sh "${@:3}"
}

# The tests mount this machine's folders as two users, so a remote or rootless daemon will not do.
find_daemon() {
  local options address=${CAGEKIT_TEST_DOCKER_HOST:-${DOCKER_HOST:-}}
  [[ -n $address ]] || address=$(docker context inspect --format '{{.Endpoints.docker.Host}}')
  export CAGEKIT_TEST_DOCKER_HOST=$address
  if [[ $address == unix://* ]] &&
    options=$(test_docker info --format '{{.ID}} {{.SecurityOptions}}' 2>/dev/null) &&
    [[ $options != ' '* && $options != *rootless* ]]; then
    echo "--- using the Docker daemon at $address"
  else
    unset CAGEKIT_TEST_DOCKER_HOST
    return 1
  fi
}

# It has no bridge and no firewall rules, so the machine's network stays as it is.
start_daemon() {
  docker_folder=${scratch:?}/docker
  local d=$docker_folder deadline=$((SECONDS + 120))
  echo "--- starting a private Docker daemon"
  chmod 755 "$scratch"
  mkdir -m 755 "$d"
  echo '{}' >"$d/daemon.json"
  # In a session of its own, so that Ctrl-C leaves it to stop_docker.
  as_root setsid --fork dockerd --config-file "$d/daemon.json" --data-root "$d/data" \
    --exec-root "$d/exec" --pidfile "$d/pid" --host "unix://$d/docker.sock" \
    --containerd-namespace "cagekit-test-$$" --iptables=false --ip6tables=false \
    --ip-forward=false --ip-masq=false --bridge=none </dev/null &>"$d/log"
  export CAGEKIT_TEST_DOCKER_HOST=unix://$d/docker.sock
  until as_root docker --host "$CAGEKIT_TEST_DOCKER_HOST" version &>/dev/null; do
    ((SECONDS < deadline)) || die "dockerd did not start: $(tail "$d/log")"
    sleep 0.2
  done
  # Whoever can use the socket is root, so it is opened to one user and not to all.
  as_root chown "${ordinary_uid:?}:$ordinary_uid" "$d/docker.sock"
}

# The group that lets the ordinary user of the tests reach the daemon.
docker_group() { stat -Lc %g "${CAGEKIT_TEST_DOCKER_HOST#unix://}"; }

stop_docker() {
  [[ -z $debian_draft ]] || as_root rm -rf --one-file-system "$debian_draft"
  if [[ -n $docker_folder ]]; then
    stop_daemon
  elif [[ $docker_state == ready ]]; then
    # A built image can go only after the guest's layer over it.
    remove_derived_images
    remove_derived_images
  fi
}

# What cagekit made from a test image has that image's label.
remove_derived_images() {
  test_docker images --filter label=cagekit-test --format '{{.ID}} {{.Repository}}' |
    awk '$2 !~ /^cagekit-test-/ { print $1 }' | while read -r image; do
    test_docker rmi "$image" &>/dev/null || true
  done
}

stop_daemon() {
  local pid deadline=$((SECONDS + 60))
  pid=$(as_root cat "$docker_folder/pid" 2>/dev/null) || return 0
  as_root kill "$pid" || true
  # It removes this file last of all.
  while [[ -e $docker_folder/pid && -e /proc/$pid ]]; do
    ((SECONDS < deadline)) || { as_root kill -KILL "$pid" && break; }
    sleep 0.1
  done
  findmnt --list --noheadings --output TARGET | awk -v d="$docker_folder/" 'index($0, d) == 1' |
    sort --reverse | while read -r target; do as_root umount --lazy "$target"; done
}

load_images() {
  local tarball
  tarball=$(debian_tarball)
  [[ -e $tarball ]] || bootstrap_debian "$tarball"
  load_image "$DEBIAN_IMAGE" "$tarball"

  # It has no libc, no accounts and no /tmp.
  local root=$scratch/busybox applet
  install -D -m 755 "$(static_busybox)" "$root/bin/busybox"
  for applet in $("$root/bin/busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  pack "$root"
  load_image cagekit-test-busybox "$root.tar"

  install -d -m 755 "$root/etc" "$root/data"
  printf '%s\n' root:x:0:0::/root:/bin/sh app:x:777:777::/data:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: app:x:777: >"$root/etc/group"
  pack "$root"
  load_image cagekit-test-opinionated "$root.tar" 'ENTRYPOINT ["/bin/false"]' 'CMD ["unwanted"]' \
    'USER app' 'VOLUME ["/data", "/var/lib/store/", "/tmp"]' 'WORKDIR /data' \
    'ENV FROM_IMAGE=yes HOME=/data PATH=/opt/bin:/bin'
}

# Installing the static one would remove a dynamic one that the machine boots with.
static_busybox() {
  ldd "$(command -v busybox)" &>/dev/null || { command -v busybox && return; }
  (cd "$scratch" && apt-get download -qq busybox-static && dpkg-deb -x busybox-static*.deb static) >&2
  find "$scratch/static" -type f -path '*/bin/busybox'
}

# The same files make the same archive.
pack() {
  tar -cf "$1.tar" --sort=name --mtime=@0 --owner=0 --group=0 --mode=a+rX -C "$1" .
}

# load_image NAME TARBALL [INSTRUCTION...]: imports it, unless the daemon has it already.
load_image() {
  local name=$1 tarball=$2 recipe loaded instruction changes=()
  shift 2
  recipe=$({ cat "$tarball" && echo "$@"; } | cksum | tr ' ' -)
  loaded=$(test_docker images --quiet --filter "label=cagekit-test=$recipe" "$name")
  [[ -z $loaded ]] || return 0
  echo "--- loading $name"
  for instruction in "$@" "LABEL cagekit-test=$recipe"; do changes+=(--change "$instruction"); done
  test_docker import "${changes[@]}" - "$name" <"$tarball" >/dev/null
}

debian_tarball() {
  echo "$(target_folder)/test-images/debian-$(cksum <<<"${DEBIAN_PACKAGES[*]}" | cut -d' ' -f1).tar"
}

# This machine's own release, from the mirror that its apt uses.
bootstrap_debian() {
  local tarball=$1 release mirror proxy='' root=$1.root
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  mirror=$(apt_mirror)
  eval "$(apt-config shell proxy Acquire::http::Proxy)"
  echo "--- building $DEBIAN_IMAGE, which takes some minutes once"
  mkdir -p "${tarball%/*}"
  debian_draft=$root
  as_root rm -rf --one-file-system "$root"
  # debootstrap cannot resolve npm's dependencies, so apt does. Their mounts end with the namespace.
  # shellcheck disable=SC2016 # the inner shell expands them
  as_root env "http_proxy=${proxy:-${http_proxy:-}}" DEBIAN_FRONTEND=noninteractive LC_ALL=C \
    unshare --mount --pid --fork --kill-child --mount-proc sh -ec '
      release=$1 root=$2 mirror=$3 && shift 3
      debootstrap --variant=minbase --components=main "$release" "$root" "$mirror"
      if grep -q ^ID=ubuntu /etc/os-release; then sed -i "s/ main/ main universe/" "$root/etc/apt/sources.list"; fi
      cp /etc/hosts "$root/etc/hosts"
      mount -t proc proc "$root/proc"
      chroot "$root" apt-get update
      chroot "$root" apt-get install --yes --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io "$@"
      chroot "$root" apt-get clean
      rm -rf "$root"/var/lib/apt/lists/* "$root"/etc/hosts "$root"/etc/hostname "$root"/etc/resolv.conf
    ' sh "$release" "$root" "$mirror" "${DEBIAN_PACKAGES[@]}" &>"$scratch/debootstrap.log" ||
    die "building the image failed: $(tail -n 20 "$scratch/debootstrap.log")"
  as_root tar -c --numeric-owner --exclude './usr/share/doc/*' --exclude './usr/share/locale/*' \
    -C "$root" . >"$tarball.draft"
  mv "$tarball.draft" "$tarball"
}
