# shellcheck shell=bash
# Gets programs from Debian 13: a runsc to test beside the installed one, and an AppArmor parser.

# unpack_from_debian_13 FOLDER PACKAGE...: downloads packages, and unpacks them into a new folder. A
# private apt state keeps Debian 13 out of the machine's own sources, and apt still checks the
# signatures.
unpack_from_debian_13() {
  local folder=$1 package state=${scratch:?}/apt
  shift
  mkdir -p "$state/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(apt_mirror) trixie main" \
    >"$state/sources.list"
  local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
    -o APT::Sandbox::User=root -o Acquire::Languages=none)
  (cd "$state" && "${apt[@]}" update && "${apt[@]}" download "${@/%//trixie}") >&2
  for package; do
    dpkg-deb -x "$state/$package"_*.deb "$state/unpacked"
  done
  mv "$state/unpacked" "$folder"
}

# Downloads AppArmor 4 unless it is cached, and prints its folder. Earlier versions have no rule for
# user namespaces. The parser needs the C library of its own release, which is in the same folder.
newer_apparmor() {
  local cache
  cache=$(target_folder)/test-apparmor
  [[ -e $cache ]] || unpack_from_debian_13 "$cache" apparmor libc6
  echo "$cache"
}

# Downloads Debian 13's runsc unless it is cached, and prints its path.
newer_runsc() {
  local cache
  cache=$(target_folder)/test-runsc
  if [[ ! -e $cache/runsc ]]; then
    mkdir -p "$cache"
    unpack_from_debian_13 "${scratch:?}/runsc-package" runsc
    mv "$scratch/runsc-package/usr/bin/runsc" "$cache/runsc"
  fi
  # Use a copy, because the other users that tests run as may be unable to read the checkout.
  chmod 755 "$scratch"
  install -m 755 "$cache/runsc" "$scratch/runsc"
  echo "$scratch/runsc"
}
