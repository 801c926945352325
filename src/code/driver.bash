# Runs cells of bash for cagekit. The protocol is described in interpreter.rs.
# shellcheck shell=bash
exec {__cagekit_in}<&7 {__cagekit_out}>&8 {__cagekit_err}>&9 7<&- 8>&- 9>&-

# Ends the last cell and reads the next. It is the loop's condition, so `continue` cannot skip it.
__cagekit_next() {
  local status=$? length LC_ALL=C
  trap '' INT
  if [[ -n ${__cagekit_mark:-} ]]; then
    if ((status)); then
      builtin printf '\036%sn000aExitStatus\036%sm%04x%s' "$__cagekit_mark" "$__cagekit_mark" \
        "${#status}" "$status" >&"$__cagekit_out"
    fi
    builtin printf '\036%s.0000' "$__cagekit_mark" >&"$__cagekit_err"
    builtin printf '\036%s.0000' "$__cagekit_mark" >&"$__cagekit_out"
  fi
  IFS=' ' builtin read -r -u "$__cagekit_in" __cagekit_mark length || builtin exit
  IFS='' builtin read -r -u "$__cagekit_in" -N "$length" __cagekit_code
  trap 'return 130 2>/dev/null' INT
}

# The outer loop is for a cell that has a `break`.
while :; do
  while { __cagekit_next; } 2>/dev/null; do
    # shellcheck source=/dev/null
    builtin source <({ builtin printf '%s\n' "$__cagekit_code"; } 2>/dev/null)
  done
done
