# shellcheck shell=bash
# The steps that run tests/conformance: on each backend, through a server, and on Landlock without
# namespaces or with an older ABI.
#
# In the default tier, each run has only the modules whose result its configuration can affect. A
# new module runs on every backend, unless it is listed in BACKEND_INDEPENDENT.

# These modules work in the caller's process, or through the guest's protocol, so a backend seldom
# changes their result. On each backend, the module `cases` still makes a call of most kinds.
# The harness skips each test whose name contains one of these.
BACKEND_INDEPENDENT=(
  audit:: code:: editing:: network:: package_presets:: policy:: pools:: snapshots:: tools::
  git::identity:: home::a_presets_settings home::pruning
  copy_on_write::the_ pausing::a_command pausing::a_paused_sandbox pausing::timeouts usage::the_
)
# These tests use large amounts of data or work. Together they take minutes on gVisor.
LARGE_TESTS=(
  a_flood_keeps_its_head_and_tail a_huge_folder_is_listed large_files_stream_in_flat_memory
  many_calls_run_at_once memory_that_was_freed a_tree_of_any_depth memory_counts_a_shared_page
  the_watch_cannot_be_evaded files_on_disk_take_no_memory
)
# The modules that test the sandbox's boundary itself.
BOUNDARY=(_launch:: bare_mode:: containment:: mounts::)
# These modules test what a sandbox can do to its host, which a server in between does not change.
ABOUT_THE_HOST=(
  containment:: git:: home:: honest_work:: host_trust:: machine:: mounts:: package_presets:: projects::
)
# The default tier leaves these slow tests out when it repeats Docker or gVisor as root.
SLOW_TO_REPEAT=(--skip hidden_in_git:: --skip memory_that_was_freed)

# choose_tests SELECTION: sets `tests` to the suite's arguments.
choose_tests() {
  local name
  tests=()
  case $1 in
    everything) if is_full; then tests=(--include-ignored); fi ;;
    by-backend)
      for name in "${BACKEND_INDEPENDENT[@]}" "${LARGE_TESTS[@]}"; do tests+=(--skip "$name"); done
      ;;
    by-user) tests=("${BOUNDARY[@]}" copy_on_write:: host_trust:: lifecycle:: limits:: projects::) ;;
    by-handle)
      for name in "${ABOUT_THE_HOST[@]}" "${LARGE_TESTS[@]}"; do tests+=(--skip "$name"); done
      ;;
    by-handle-and-backend)
      for name in "${ABOUT_THE_HOST[@]}" "${LARGE_TESTS[@]}" "${BACKEND_INDEPENDENT[@]}"; do
        tests+=(--skip "$name")
      done
      ;;
    boundary) tests=("${BOUNDARY[@]}") ;;
    boundary-and-host-trust) tests=("${BOUNDARY[@]}" host_trust::) ;;
    boundary-and-honest-work) tests=("${BOUNDARY[@]}" honest_work::) ;;
    root-boundary) tests=(root_user:: containment:: mounts::) ;;
    root-on-gvisor) tests=(root_user::gvisor_launch:: root_user::users::) ;;
    root-in-host-folders) tests=(root_leaves_only_the_callers root_reads_nothing) ;;
    root-everything)
      tests=(root_user:: containment:: mounts:: host_trust:: limits:: timeouts:: secrets:: network)
      tests+=(copy_on_write:: pausing:: usage:: --include-ignored)
      ;;
    *) die "there is no selection of tests named '$1'" ;;
  esac
  [[ ${CAGEKIT_TEST_USER:-} == root ]] || tests+=(--skip root_user::)
  # The step `browser` runs these.
  tests+=(--skip browser::)
  # There is one thread more than there are processors, because the tests often wait for a process.
  tests+=(--test-threads $(($(nproc) + 1)))
}

# by_tier DEFAULT FULL: prints the first argument in the default tier, and the second in the full
# tier.
by_tier() {
  if is_full; then echo "$2"; else echo "$1"; fi
}

# conformance_as UID SELECTION [ARGUMENT...]: runs a selection of the suite as that user.
conformance_as() {
  local tests suite
  choose_tests "$2"
  suite=$(executable test conformance)
  test_as "$1" "$suite" "${tests[@]}" "${@:3}"
}

# conformance_on BACKEND FOR_USER FOR_ROOT: runs one selection as an ordinary user, and another as
# root. FOR_ROOT may be `nothing`.
conformance_on() {
  local backend=$1 for_user=$2 for_root=$3 other skipped=(--skip bare_mode::)
  # A name such as gvisor-2024 is a backend, and after the hyphen a version of it.
  local -x CAGEKIT_TEST_BACKEND=${backend%-*}
  for other in landlock gvisor; do
    [[ $other == "$CAGEKIT_TEST_BACKEND" ]] || skipped+=(--skip "${other}_launch::")
  done
  echo "--- $backend, as an ordinary user: $for_user"
  conformance_as "${ordinary_uid:?}" "$for_user" "${skipped[@]}"
  [[ $for_root != nothing ]] || return 0
  if ! is_full && [[ $backend != landlock ]]; then skipped+=("${SLOW_TO_REPEAT[@]}"); fi
  echo "--- $backend, as root: $for_root"
  if ! can_be_root; then
    skip "the $backend conformance suite as root: it needs sudo"
  elif findmnt --types cgroup --options memory,rw >/dev/null; then
    # Only this run can cover cgroup v1. scripts/test-kernel covers v2.
    CAGEKIT_TEST_CGROUP=v1 conformance_as 0 "$for_root" "${skipped[@]}"
  else
    conformance_as 0 "$for_root" "${skipped[@]}"
  fi
}

step_conformance() {
  local backend selections
  for backend in "${BACKENDS[@]}"; do
    has "use_$backend" ||
      die "BACKENDS names '$backend'; choose one that has a use_NAME in scripts/lib/backends.sh"
    # The first selection is the ordinary user's, and the second is root's. gVisor is slow, so even
    # the full tier runs everything as only one user on each runsc.
    case ${tier:?}:$backend in
      default:landlock) selections=(everything by-user) ;;
      # The daemon applies Docker's limits, whoever the caller is.
      default:docker) selections=(by-backend boundary-and-host-trust) ;;
      default:gvisor-2024) selections=(boundary nothing) ;;
      default:*) selections=(by-backend by-user) ;;
      full:gvisor) selections=(by-user everything) ;;
      full:gvisor-2024) selections=(everything by-user) ;;
      full:*) selections=(everything everything) ;;
    esac
    with_backend "$backend" "the $backend conformance suite" \
      conformance_on "$backend" "${selections[@]}"
  done
}

# conformance_in_a_container USER SELECTION: Docker's defaults refuse user namespaces, so cagekit
# falls back to bare mode there.
conformance_in_a_container() {
  local tests suite folder=${scratch:?}/for-the-container
  # These tests make namespaces for their own servers, so they run only outside.
  local unsupported=(--skip _launch:: --skip the_hosts_own_proxy --skip lookups_are_made_only)
  choose_tests "$2"
  suite=$(executable test conformance)
  install -D -m 755 "$suite" "$folder/conformance"
  chmod 755 "$folder"
  echo "--- in a default container, as $1: $2"
  expect_tests in_a_container "$1" "$folder" /given/conformance "${tests[@]}" "${unsupported[@]}"
}

# conformance_up_to_landlock_abi ABI: runs the suite with Landlock's features limited to that ABI.
conformance_up_to_landlock_abi() {
  local -x CAGEKIT_TEST_ABI=$1
  local uid=${ordinary_uid:?} selection
  # One of the ABIs is tested as root, which has a cgroup and runs the sandbox as another user.
  if (($1 == 5)) && can_be_root; then uid=0; fi
  selection=$(by_tier boundary everything)
  echo "--- up to ABI $1, as uid $uid, in bare mode: $selection"
  CAGEKIT_TEST_LANDLOCK_MODE=bare conformance_as "$uid" "$selection" --skip _launch::
  selection=$(by_tier boundary boundary-and-honest-work)
  echo "--- up to ABI $1, as uid $uid, with namespaces: $selection"
  CAGEKIT_TEST_LANDLOCK_MODE=namespaced conformance_as "$uid" "$selection" --skip _launch:: \
    --skip bare_mode::
}

step_bare() {
  local abi what='the suite in a container'
  with_backend docker "$what" conformance_in_a_container nobody "$(by_tier by-backend everything)"
  with_backend docker "$what" conformance_in_a_container root "$(by_tier by-user everything)"
  for abi in 4 5 6; do conformance_up_to_landlock_abi "$abi"; done
}

# conformance_on_a_server BACKEND SELECTION: runs the suite as a client of `cagekit serve`.
conformance_on_a_server() {
  local -x CAGEKIT_TEST_BACKEND=$1
  echo "--- $1, through a server, as an ordinary user: $2"
  conformance_as "${ordinary_uid:?}" "$2" --skip _launch:: --skip bare_mode::
}

step_remote() {
  local what='the suite through a server' suite
  local -x CAGEKIT_TEST_SERVER=${scratch:?}/cagekit-for-clients
  install -m 755 "$(executable bin cagekit)" "$CAGEKIT_TEST_SERVER"
  suite=$(executable test remote)
  test_as "${ordinary_uid:?}" "$suite"
  with_backend landlock "$what" conformance_on_a_server landlock "$(by_tier by-handle everything)"
  is_full || return 0
  with_backend docker "$what" conformance_on_a_server docker by-handle-and-backend
}
