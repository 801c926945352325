# shellcheck shell=bash
# The step that runs the files in deploy/: the Compose file, and then the manifests, with the image
# that Compose has built.

COMPOSE_VERSION=5.5.1
# The images that stand in for PostgreSQL's, Prometheus's and Grafana's are made from these.
SERVICE_PACKAGES=(postgresql prometheus python3 python3-yaml wget)

# install_compose FOLDER: makes Compose a plugin of the Docker client whose settings are in FOLDER.
# Debian 12 has only version 1, so it comes from conda-forge.
install_compose() {
  local cache
  cache=$(target_folder)/docker-compose-$COMPOSE_VERSION
  if [[ ! -e $cache/bin/docker-compose ]]; then
    micromamba create --quiet --yes --prefix "$cache" --root-prefix "${scratch:?}/mamba" \
      --override-channels --channel conda-forge --no-deps "docker-compose=$COMPOSE_VERSION"
  fi
  mkdir -p "$1/cli-plugins"
  ln -s "$cache/bin/docker-compose" "$1/cli-plugins/"
}

# import_debian_image NAME PACKAGE...: gives the daemon an image of Debian with those packages.
import_debian_image() {
  # shellcheck disable=SC2034 # debian_tarball and bootstrap_debian use these
  local DEBIAN_IMAGE=$1 DEBIAN_PACKAGES=("${@:2}") tarball
  tarball=$(debian_tarball)
  [[ -e $tarball ]] || bootstrap_debian "$tarball"
  load_image "$1" "$tarball"
}

# build_stand_ins FOLDER COMMAND: builds the images of tests/deploy/stand-ins, from a copy in FOLDER.
build_stand_ins() {
  local name
  import_debian_image cagekit-test-services "${SERVICE_PACKAGES[@]}"
  cp -r tests/deploy/stand-ins "$1"
  # Stripping saves time, because the command is copied into several layers.
  install --strip -m 755 "$2" "$1/cagekit"
  for name in postgres prometheus grafana rust; do
    DOCKER_BUILDKIT=0 test_docker build --quiet --target "$name" --tag "cagekit-test-$name" "$1" \
      &>"$1.log" || die "building the stand-in for $name failed: $(<"$1.log")"
  done
}

# check_compose FOLDER COMMAND: tests the Compose file, and saves its image as FOLDER/server.tar.
check_compose() {
  local -x CAGEKIT_TEST_DOCKER_HOST
  install_compose "$1/client"
  start_isolated_daemon
  import_debian_image "$DEBIAN_IMAGE" "${DEBIAN_PACKAGES[@]}"
  build_stand_ins "$1/stand-ins" "$2"

  echo "--- the Compose file"
  # BuildKit needs a further plugin, which Debian 12 lacks.
  in_isolated_network env -i -C "$1/checkout" PATH="$PATH" DOCKER_CONFIG="$1/client" \
    DOCKER_HOST="$CAGEKIT_TEST_DOCKER_HOST" DOCKER_BUILDKIT=0 BASE_IMAGE="$DEBIAN_IMAGE" \
    RUST_IMAGE=cagekit-test-rust POSTGRES_IMAGE=cagekit-test-postgres \
    PROMETHEUS_IMAGE=cagekit-test-prometheus GRAFANA_IMAGE=cagekit-test-grafana \
    /usr/bin/python3 -u tests/deploy/check_compose.py

  test_docker tag cagekit localhost/cagekit-test-server:1
  test_docker save --output "$1/server.tar" localhost/cagekit-test-server:1
  stop_isolated_daemon
}

# check_manifests FOLDER: tests the manifests. The check runs on the node, which can reach Services.
check_manifests() {
  echo "--- the manifests"
  cluster load "$1/server.tar"
  cluster start-proxy 1
  cluster on 1 mkdir /var/lib/server-volume
  cluster on 1 env -C "$1/checkout" KUBECONFIG="${cluster_folder:?}/admin.conf" \
    /usr/bin/python3 -u tests/deploy/check_manifests.py
}

step_deploy() {
  local folder=${scratch:?}/deploy cagekit
  if ! { can_be_root && has docker && has debootstrap && has micromamba &&
    as_root sh -c 'command -v dockerd && command -v iptables' >/dev/null; }; then
    skip "the files in deploy/: they need sudo, Docker, iptables, debootstrap and micromamba"
    return
  fi
  cagekit=${CAGEKIT_TEST_COMMAND:-$(executable bin cagekit)}
  mkdir "$folder"
  # The checks write secrets beside the Compose file, so they get a copy of the checkout.
  snapshot_repository "$folder/checkout"

  check_compose "$folder" "$cagekit"
  with_backend kubernetes "the manifests in deploy/" check_manifests "$folder"
  stop_cluster
  as_root rm -rf "$folder"
}
