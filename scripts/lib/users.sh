# shellcheck shell=bash
# Runs a program as root or as an ordinary user, without making an account.

unused_uid() {
  local uid=$((50000 + RANDOM % 10000))
  while getent passwd "$uid" >/dev/null || pgrep -U "$uid" >/dev/null; do uid=$((uid + 1)); done
  echo "$uid"
}

# run_as UID PROGRAM [ARGUMENT...]: runs a copy, since the checkout may be closed to that user, with
# a home of its own and no variable of ours but CAGEKIT_TEST_*. It is also in $extra_group, if set.
run_as() {
  local uid=$1 program=$2 folder name become=() settings=() groups=--clear-groups
  shift 2
  folder=$(mktemp -d "${scratch:?}/user.XXXXXX")
  install -m 755 "$program" "$folder/program"
  chmod 755 "$scratch" "$folder"
  install -d -m 755 "$folder/home" "$folder/tmp"
  if ((uid != EUID)); then
    as_root chown "$uid:$uid" "$folder/home" "$folder/tmp"
    [[ -z ${extra_group:-} ]] || groups=--groups=$extra_group
    become=(as_root setpriv --reuid "$uid" --regid "$uid" "$groups")
  fi
  for name in "${!CAGEKIT_TEST_@}"; do
    [[ ! -v $name ]] || settings+=("$name=${!name}")
  done
  "${become[@]}" env -i -C "$folder/home" HOME="$folder/home" TMPDIR="$folder/tmp" LANG=C.UTF-8 \
    PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin "${settings[@]}" "$folder/program" "$@"
}

# test_as UID PROGRAM [ARGUMENT...]: is like run_as, for a test binary.
test_as() { expect_tests run_as "$@"; }

# expect_tests COMMAND...: fails unless a Rust test passed, since a filter may match nothing.
expect_tests() {
  "$@" | tee "$scratch/tests.log"
  grep -q '^test result: ok\. [1-9]' "$scratch/tests.log" || die "no test ran"
}
