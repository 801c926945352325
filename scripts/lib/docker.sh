# shellcheck shell=bash
# Provides a Docker daemon for the tests, and builds their images without a registry.

DEBIAN_IMAGE=cagekit-test-debian
DEBIAN_PACKAGES=(
  ca-certificates curl gcc git libc6-dev nodejs openssh-client procps python3 python3-venv
)
# These packages triple the image's size and only a few tests need them, so only `scripts/test
# --full` adds them.
# shellcheck disable=SC2034 # that script uses it
LARGE_DEBIAN_PACKAGES=(npm python3-matplotlib python3-pandas ruby)

# The folder of the private daemon, if one was started.
docker_folder=''
docker_state=''
# The folder of the daemon that has a network namespace of its own, while one runs.
isolated_docker_folder=''
# The folder in which the Debian image is built, which stop_docker removes.
debian_build_root=''

# Finds or starts a daemon, and sets CAGEKIT_TEST_DOCKER_HOST. Sets docker_state to `ready`, or to
# the reason why Docker is unavailable. Never call this as a condition, where bash would ignore its
# failures.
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

# in_a_container USER FOLDER COMMAND...: runs the command in a container with Docker's default
# settings, and with FOLDER mounted at /given.
in_a_container() {
  test_docker run --rm --user "$1" --volume "$2:/given:ro" --workdir /tmp --env HOME=/tmp \
    --env LANG=C.UTF-8 --env CAGEKIT_TEST_LANDLOCK_MODE=auto "$DEBIAN_IMAGE" \
    sh -c '"$@"; exit' sh "${@:3}"
}

# Looks for a running daemon that the tests can use. A remote or rootless daemon is not suitable,
# because the tests mount this machine's folders as two different users.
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

# Starts a private daemon. It has no bridge and no firewall rules, so the machine's network stays as
# it is.
start_daemon() {
  docker_folder=${scratch:?}/docker
  echo "--- starting a private Docker daemon"
  launch_daemon "$docker_folder" dockerd --iptables=false --ip-forward=false --ip-masq=false \
    --bridge=none
}

# Starts a daemon in a network namespace of its own, and sets CAGEKIT_TEST_DOCKER_HOST. Its bridges,
# firewall rules and published ports are all in that namespace, which has no route out.
start_isolated_daemon() {
  isolated_docker_folder=${scratch:?}/isolated-docker
  echo "--- starting a Docker daemon in a network namespace of its own"
  launch_daemon "$isolated_docker_folder" unshare --net sh -c 'ip link set lo up && exec "$@"' sh dockerd
}

# in_isolated_network COMMAND...: runs the command as root, where that daemon publishes its ports.
in_isolated_network() {
  as_root nsenter --target "$(as_root cat "$isolated_docker_folder/pid")" --net -- "$@"
}

stop_isolated_daemon() {
  [[ -n $isolated_docker_folder ]] || return 0
  stop_daemon "$isolated_docker_folder"
  as_root rm -rf --one-file-system "$isolated_docker_folder"
  isolated_docker_folder=''
}

# launch_daemon FOLDER COMMAND...: runs a command that ends with dockerd and some of its flags, and
# waits until the daemon answers. The daemon keeps all its state in FOLDER.
launch_daemon() {
  local folder=$1 deadline=$((SECONDS + 120))
  chmod 755 "$scratch"
  mkdir -m 755 "$folder"
  echo '{}' >"$folder/daemon.json"
  # The daemon gets its own session, so that Ctrl-C does not reach it and stop_docker can stop it.
  as_root setsid --fork "${@:2}" --config-file "$folder/daemon.json" --data-root "$folder/data" \
    --exec-root "$folder/exec" --pidfile "$folder/pid" --host "unix://$folder/docker.sock" \
    --containerd-namespace "cagekit-test-$$-${folder##*/}" --ip6tables=false \
    </dev/null &>"$folder/log"
  export CAGEKIT_TEST_DOCKER_HOST=unix://$folder/docker.sock
  until as_root docker --host "$CAGEKIT_TEST_DOCKER_HOST" version &>/dev/null; do
    ((SECONDS < deadline)) || die "dockerd did not start: $(tail "$folder/log")"
    sleep 0.2
  done
  # Access to the socket amounts to root access, so only one user is given it.
  as_root chown "${ordinary_uid:?}:$ordinary_uid" "$folder/docker.sock"
}

# The group that lets the ordinary user of the tests reach the daemon.
docker_group() { stat -Lc %g "${CAGEKIT_TEST_DOCKER_HOST#unix://}"; }

stop_docker() {
  [[ -z $debian_build_root ]] || as_root rm -rf --one-file-system "$debian_build_root"
  stop_isolated_daemon
  if [[ -n $docker_folder ]]; then
    stop_daemon "$docker_folder"
  elif [[ $docker_state == ready ]]; then
    # Two passes are needed: a built image can be removed only after the guest's layer on top of it.
    remove_derived_images
    remove_derived_images
  fi
}

# Removes the images that cagekit built from the test images, whose label they inherit.
remove_derived_images() {
  test_docker images --filter label=cagekit-test --format '{{.ID}} {{.Repository}}' |
    awk '$2 !~ /^cagekit-test-/ { print $1 }' | while read -r image; do
    test_docker rmi "$image" &>/dev/null || true
  done
}

# stop_daemon FOLDER: stops the daemon that launch_daemon started there.
stop_daemon() {
  local folder=$1 pid deadline=$((SECONDS + 60))
  pid=$(as_root cat "$folder/pid" 2>/dev/null) || return 0
  as_root kill "$pid" || true
  # dockerd removes its pid file as the last step of shutting down.
  while [[ -e $folder/pid && -e /proc/$pid ]]; do
    if ((SECONDS >= deadline)); then
      as_root kill -KILL "$pid" && break
    fi
    sleep 0.1
  done
  findmnt --list --noheadings --output TARGET | awk -v d="$folder/" 'index($0, d) == 1' |
    sort --reverse | while read -r target; do as_root umount --lazy "$target"; done
}

load_images() {
  local tarball
  tarball=$(debian_tarball)
  [[ -e $tarball ]] || bootstrap_debian "$tarball"
  load_image "$DEBIAN_IMAGE" "$tarball"

  local root
  root=$(busybox_root)
  make_tarball "$root"
  load_image cagekit-test-busybox "$root.tar"

  # The "opinionated" image sets its own entry point, user, volumes, working folder and variables.
  install -d -m 755 "$root/etc" "$root/data"
  printf '%s\n' root:x:0:0::/root:/bin/sh app:x:777:777::/data:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: app:x:777: >"$root/etc/group"
  make_tarball "$root"
  load_image cagekit-test-opinionated "$root.tar" 'ENTRYPOINT ["/bin/false"]' 'CMD ["unwanted"]' \
    'USER app' 'VOLUME ["/data", "/var/lib/store/", "/tmp"]' 'WORKDIR /data' \
    'ENV FROM_IMAGE=yes HOME=/data PATH=/opt/bin:/bin'
}

# Makes a root folder with BusyBox, and prints its path. It has no libc, no accounts and no /tmp.
busybox_root() {
  local root applet
  root=$(mktemp -d "$scratch/busybox.XXXXXX")
  chmod 755 "$root"
  install -D -m 755 "$(static_busybox)" "$root/bin/busybox"
  for applet in $("$root/bin/busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  echo "$root"
}

# Prints the path of a static BusyBox. If the installed one is dynamic, the static package is only
# unpacked: installing it would remove the dynamic one, which the machine boots with.
static_busybox() {
  if ! ldd "$(command -v busybox)" &>/dev/null; then
    command -v busybox && return
  fi
  (cd "$scratch" && apt-get download -qq busybox-static && dpkg-deb -x busybox-static*.deb static) >&2
  find "$scratch/static" -type f -path '*/bin/busybox'
}

# make_tarball FOLDER: writes FOLDER.tar reproducibly, so that the same files give the same archive.
make_tarball() {
  tar -cf "$1.tar" --sort=name --mtime=@0 --owner=0 --group=0 --mode=a+rX -C "$1" .
}

# load_image NAME TARBALL [INSTRUCTION...]: imports an image, unless the daemon already has one from
# the same tarball and instructions.
load_image() {
  local name=$1 tarball=$2 checksum loaded instruction changes=()
  shift 2
  checksum=$({ cat "$tarball" && echo "$@"; } | cksum | tr ' ' -)
  loaded=$(test_docker images --quiet --filter "label=cagekit-test=$checksum" "$name")
  [[ -z $loaded ]] || return 0
  echo "--- loading $name"
  for instruction in "$@" "LABEL cagekit-test=$checksum"; do changes+=(--change "$instruction"); done
  test_docker import "${changes[@]}" - "$name" <"$tarball" >/dev/null
}

# Prints where the Debian image's tarball is cached. The name depends on the list of packages.
debian_tarball() {
  echo "$(target_folder)/test-images/debian-$(cksum <<<"${DEBIAN_PACKAGES[*]}" | cut -d' ' -f1).tar"
}

# bootstrap_debian TARBALL: builds a root file system of this machine's release, from the mirror
# that its apt uses.
bootstrap_debian() {
  local tarball=$1 release mirror proxy='' root=$1.root
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  mirror=$(apt_mirror)
  eval "$(apt-config shell proxy Acquire::http::Proxy)"
  echo "--- building $DEBIAN_IMAGE, which takes some minutes once"
  mkdir -p "${tarball%/*}"
  debian_build_root=$root
  as_root rm -rf --one-file-system "$root"
  # apt installs the packages, because debootstrap cannot resolve npm's dependencies. The mounts
  # that both make disappear with the namespace.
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
