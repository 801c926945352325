# shellcheck shell=bash
# Functions that list the workspace's targets, build them, and find the files that were built.

# from_metadata EXPRESSION: prints each item of a Python expression on its own line. In the
# expression, `m` is the output of `cargo metadata`.
from_metadata() {
  cargo metadata --no-deps --format-version 1 |
    python3 -c "import json, sys; m = json.load(sys.stdin); print(*($1), sep='\n')"
}

target_folder() { from_metadata "[m['target_directory']]"; }

# targets KIND: the names of all tests, examples or benches.
targets() {
  from_metadata "t['name'] for p in m['packages'] for t in p['targets'] if '$1' in t['kind']"
}

# build_target KIND NAME CARGO_ARGUMENT...: builds that target and prints its path. The whole
# workspace and one example are always selected, which keeps the dependencies' features the same, so
# that the dependencies are compiled only once.
build_target() {
  cargo build --quiet --workspace --locked --example quickstart "${@:3}" \
    --message-format json-render-diagnostics |
    python3 -c '
import json, sys
kind, name = sys.argv[1:]
for m in map(json.loads, sys.stdin):
    if "filenames" in m and kind in m["target"]["kind"] and m["target"]["name"] == name:
        print(m["executable"] or m["filenames"][0])' "$1" "$2"
}

# executable KIND NAME [PROFILE]: builds a test, example, bench or bin, and prints its path.
executable() { build_target "$1" "$2" "--$1" "$2" --profile "${3:-dev}"; }

# library NAME: builds a binding's shared library, and prints its path.
library() { build_target cdylib "$1" --lib; }

# save_guest CARGO_ARGUMENT...: runs cargo, and copies the guest program that cagekit-link's build
# script made into $scratch, for with_guest.
save_guest() {
  cargo "$@" --quiet --locked --message-format json | python3 -c '
import json, shutil, sys
for m in map(json.loads, sys.stdin):
    if "out_dir" in m and "cagekit-link" in m["package_id"]:
        shutil.copy(m["out_dir"] + "/guest", sys.argv[1])' "${scratch:?}/guest"
}

# with_guest COMMAND...: runs a build that uses the guest from save_guest, if that has run, instead
# of compiling the guest again.
with_guest() {
  if [[ -e $scratch/guest ]]; then CAGEKIT_GUEST_BIN=$scratch/guest "$@"; else "$@"; fi
}
