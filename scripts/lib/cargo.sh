# shellcheck shell=bash
# Asks cargo what the workspace holds and where its builds go.

# Prints a Python expression's items, with the workspace's metadata as `m`.
from_metadata() {
  cargo metadata --no-deps --format-version 1 |
    python3 -c "import json, sys; m = json.load(sys.stdin); print(*($1), sep='\n')"
}

target_folder() { from_metadata "[m['target_directory']]"; }

# targets KIND: the names of all tests, examples or benches.
targets() {
  from_metadata "t['name'] for p in m['packages'] for t in p['targets'] if '$1' in t['kind']"
}

# build_target KIND NAME CARGO_ARGUMENT...: builds that target and prints its path. Selecting the
# whole workspace and an example, always, keeps the dependencies' features the same, so that they
# are compiled once.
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

# executable KIND NAME [PROFILE]
executable() { build_target "$1" "$2" "--$1" "$2" --profile "${3:-dev}"; }

# library NAME: a binding's shared library.
library() { build_target cdylib "$1" --lib; }

keep_guest() {
  cargo build --quiet --workspace --locked --example quickstart --message-format json | python3 -c '
import json, shutil, sys
for m in map(json.loads, sys.stdin):
    if "out_dir" in m and "cagekit-link" in m["package_id"]:
        shutil.copy(m["out_dir"] + "/guest", sys.argv[1])' "${scratch:?}/guest"
}

# with_guest COMMAND...: spares its build the guest's, if keep_guest has run.
with_guest() {
  if [[ -e $scratch/guest ]]; then CAGEKIT_GUEST_BIN=$scratch/guest "$@"; else "$@"; fi
}
