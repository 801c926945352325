# shellcheck shell=bash
# The step that runs psutil's own test suite outside a sandbox and inside, and compares the results.

PSUTIL_VERSION=7.2.2
PSUTIL_DIFFERENCES=tests/psutil-differences.txt

# prepare_psutil FOLDER: puts psutil's source there, with a virtual environment that can test it.
prepare_psutil() {
  local pip=$1/venv/bin/pip
  /usr/bin/python3 -m venv "$1/venv"
  "$pip" install --quiet "psutil==$PSUTIL_VERSION" 'pytest==9.*' psleak setuptools
  "$pip" download --quiet --no-deps --no-binary psutil --dest "$1" "psutil==$PSUTIL_VERSION"
  # The tests must import the installed package, which has the compiled parts.
  tar -xf "$1"/psutil-*.tar.gz -C "$1" --strip-components 1 --no-same-owner \
    --exclude "psutil-$PSUTIL_VERSION/psutil"
  # Its settings for pytest need plug-ins, and one version of pytest.
  rm "$1/pyproject.toml"
  chmod -R a+rX "$1"
  if ((${ordinary_uid:?} != EUID)); then as_root chown -R "$ordinary_uid:$ordinary_uid" "$1"; fi
}

# passed_psutil_tests FOLDER PLACE [TEST...]: prints the tests that pass, sorted. PLACE is `outside`,
# or a backend.
passed_psutil_tests() {
  local folder=$1 place=$2 runner=(/usr/bin/env -C "$1") packages
  # The tests start the interpreter by its real path, which is outside the virtual environment.
  packages=$(echo "$folder"/venv/lib/python3*/site-packages)
  shift 2
  if [[ $place != outside ]]; then
    runner=("${CAGEKIT_TEST_COMMAND:?}" run --backend "$place" --workspace "$folder" --)
  fi
  # Some tests fail outside too. The leak tests take minutes, and say nothing about the machine.
  run_as "$ordinary_uid" "${runner[@]}" env PYTHONPATH="$packages" "$folder/venv/bin/python" \
    -m pytest -q -rA --tb=short -p no:cacheprovider --ignore tests/test_memleaks.py "$@" \
    </dev/null &>"${scratch:?}/psutil-$place.log" || true
  sed -n 's/^PASSED //p' "$scratch/psutil-$place.log" | sort -u
}

# compare_psutil FOLDER BACKEND: fails if a test passes only outside, and is not a known difference.
compare_psutil() {
  local folder=$1 backend=$2 unexplained retries=3
  passed_psutil_tests "$folder" "$backend" >"$scratch/inside"
  echo "--- $backend: $(tail -1 "$scratch/psutil-$backend.log")"
  sed -n 's|^test_|tests/&|p' "$PSUTIL_DIFFERENCES" >"$scratch/known"

  # Many tests compare two readings of a figure that changes, so a failure gets more tries.
  while :; do
    mapfile -t unexplained < <(sort -u "$scratch"/{inside,known} | comm -23 "$scratch/outside" -)
    ((${#unexplained[@]})) || return 0
    ((retries--)) || break
    passed_psutil_tests "$folder" "$backend" "${unexplained[@]}" >>"$scratch/inside"
  done
  cat "$scratch/psutil-$backend.log"
  die "these tests of psutil pass outside, and not on $backend: ${unexplained[*]}"
}

psutil_suite() {
  local folder=$scratch/psutil
  prepare_psutil "$folder"
  passed_psutil_tests "$folder" outside >"$scratch/outside"
  echo "--- outside: $(tail -1 "$scratch/psutil-outside.log")"
  (($(wc -l <"$scratch/outside") > 300)) || die "psutil's tests do not run outside"
  compare_psutil "$folder" landlock
}

step_psutil() { with_command psutil_suite; }
