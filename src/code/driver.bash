# Runs cells of bash for cagekit. The protocol is described in frames.rs.
# shellcheck shell=bash

# Cells share this shell, so every name here has a prefix. The protocol moves to high descriptors,
# which leaves 7, 8 and 9 free for the cells.
exec {__cagekit_in}<&7 {__cagekit_out}>&8 {__cagekit_err}>&9 7<&- 8>&- 9>&-

# Reports the end of the previous cell, and reads the next one. This function is the loop's
# condition, so that a `continue` in a cell cannot skip it.
__cagekit_next() {
  local status=$? length LC_ALL=C
  trap '' INT
  if [[ -n ${__cagekit_marker:-} ]]; then
    if ((status)); then
      builtin printf '\036%sn000aExitStatus\036%sm%04x%s' "$__cagekit_marker" "$__cagekit_marker" \
        "${#status}" "$status" >&"$__cagekit_out"
    fi
    builtin printf '\036%s.0000' "$__cagekit_marker" >&"$__cagekit_err"
    builtin printf '\036%s.0000' "$__cagekit_marker" >&"$__cagekit_out"
  fi
  IFS=' ' builtin read -r -u "$__cagekit_in" __cagekit_marker length || builtin exit
  IFS='' builtin read -r -u "$__cagekit_in" -N "$length" __cagekit_code
  # An interrupt returns from the sourced cell, with the usual status for SIGINT.
  trap 'return 130 2>/dev/null' INT
}

# The outer loop restarts the inner one after a cell has left it with `break`.
while :; do
  while { __cagekit_next; } 2>/dev/null; do
    # shellcheck source=/dev/null
    builtin source <({ builtin printf '%s\n' "$__cagekit_code"; } 2>/dev/null)
  done
done
