# shellcheck shell=bash
# Installs the Debian packages that are missing.

# Each package, with a file that shows that it is installed. A program elsewhere on PATH does not
# count, because a sandbox sees only the system's folders.
declare -A PACKAGES=(
  [bubblewrap]=/usr/bin/bwrap
  [busybox-static]=/bin/busybox
  [chromium-headless-shell]=/usr/bin/chromium-headless-shell
  [curl]=/usr/bin/curl
  [debootstrap]=/usr/sbin/debootstrap
  [docker-registry]=/usr/bin/docker-registry
  [docker.io]='/usr/*bin/dockerd'
  [e2fsprogs]=/sbin/mkfs.ext4
  [fonts-dejavu-core]=/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
  [gcc]=/usr/bin/cc
  [git]=/usr/bin/git
  [hyperfine]=/usr/bin/hyperfine
  [iproute2]=/usr/bin/ip
  [libc6-dev]=/usr/include/stdio.h
  [less]=/usr/bin/less
  [make]=/usr/bin/make
  [man-db]=/usr/bin/man
  [nodejs]=/usr/bin/node
  [npm]=/usr/bin/npm
  [openssh-client]=/usr/bin/ssh
  [openssh-server]=/usr/sbin/sshd
  [openssl]=/usr/bin/openssl
  [patch]=/usr/bin/patch
  [postgresql]='/usr/lib/postgresql/*/bin/initdb'
  [procps]=/usr/bin/pgrep
  [python3]=/usr/bin/python3
  [python3-matplotlib]=/usr/lib/python3/dist-packages/matplotlib
  [python3-pandas]=/usr/lib/python3/dist-packages/pandas
  [python3-venv]='/usr/lib*/python3*/ensurepip/__init__.py'
  [ruby]=/usr/bin/gem
  [runsc]=/usr/bin/runsc
  [shellcheck]=/usr/bin/shellcheck
  [uidmap]=/usr/bin/newuidmap
  [util-linux]=/usr/bin/setpriv
  [zstd]=/usr/bin/zstd
)

# Only `scripts/test --full` needs these.
add_podman_packages() {
  PACKAGES+=([crun]=/usr/bin/crun [podman]=/usr/bin/podman)
  # A rootless Podman needs this to give a build its network.
  PACKAGES+=([slirp4netns]=/usr/bin/slirp4netns)
  # The Docker suite gives a daemon a disk with XFS.
  PACKAGES+=([xfsprogs]=/usr/sbin/mkfs.xfs)
}

# The slow tests of the machine inside a sandbox compile Java and Go.
add_compiler_packages() {
  PACKAGES+=([default-jdk-headless]=/usr/bin/javac [golang-go]=/usr/bin/go)
}

# The default tier has only the headless shell.
add_whole_browser() { PACKAGES+=([chromium]=/usr/bin/chromium); }

# Docker's networks and Kubernetes' Services need iptables. PostgreSQL and Prometheus go in an image.
add_deploy_packages() { PACKAGES+=([iptables]=/usr/sbin/iptables); }

# install_packages PACKAGE...: installs packages, and keeps their services from starting now or at
# boot. Otherwise docker.io would start a daemon that changes the firewall, and docker-registry,
# openssh-server, podman and postgresql would start servers.
install_packages() {
  local service status=0 rule=/usr/sbin/policy-rc.d has_rule=''
  if [[ -e $rule ]]; then
    has_rule=yes
  else
    # A policy-rc.d that exits with 101 forbids packages to start their services.
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$rule"
  fi
  (
    trap '[[ -n $has_rule ]] || as_root rm "$rule"' EXIT
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends --no-remove "$@"
  ) || status=$?
  for service; do
    if [[ $service == docker* && $service != docker-cli && -d /run/systemd/system ]]; then
      as_root systemctl disable "${service%.io}.service" || true
    elif [[ $service == podman ]]; then
      as_root systemctl disable podman.{service,socket} podman-restart.service \
        podman-auto-update.{service,timer} || true
    elif [[ $service == postgresql ]]; then
      as_root systemctl disable postgresql.service || as_root update-rc.d postgresql disable || true
    elif [[ $service == openssh-server ]]; then
      as_root systemctl disable ssh.service ssh.socket || as_root update-rc.d ssh disable || true
    fi
  done
  return "$status"
}

install_missing_packages() {
  local package missing=()
  for package in "${!PACKAGES[@]}"; do
    compgen -G "${PACKAGES[$package]}" >/dev/null || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if has apt-get && can_be_root; then
    as_root apt-get update -qq
    # From Debian 13, the client is a package of its own.
    if ! has docker && apt-cache show docker-cli 2>/dev/null | grep -c ^Package >/dev/null; then
      missing+=(docker-cli)
    fi
    install_packages "${missing[@]}"
  else
    skip "installing ${missing[*]}: it needs apt and root"
  fi
}
