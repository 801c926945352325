# shellcheck shell=bash
# Gets Debian 13's runsc, to test beside the one that is installed.

# Downloads that runsc unless it is cached, and prints its path. A private apt state keeps Debian 13
# out of the machine's own sources, and apt still checks the signatures.
newer_runsc() {
  local cache state=${scratch:?}/apt
  cache=$(target_folder)/test-runsc
  if [[ ! -e $cache/runsc ]]; then
    mkdir -p "$cache" "$state/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(apt_mirror) trixie main" \
      >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
      -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
      -o APT::Sandbox::User=root -o Acquire::Languages=none)
    (cd "$state" && "${apt[@]}" update && "${apt[@]}" download runsc/trixie) >&2
    dpkg-deb -x "$state"/runsc_*.deb "$state/unpacked"
    mv "$state/unpacked/usr/bin/runsc" "$cache/runsc"
  fi
  # Use a copy, because the other users that tests run as may be unable to read the checkout.
  chmod 755 "$scratch"
  install -m 755 "$cache/runsc" "$scratch/runsc"
  echo "$scratch/runsc"
}
