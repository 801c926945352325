# Finds Chromium, and starts it with its debugging pipe on standard input and output.
# shellcheck shell=sh

# The headless shell comes first, because it starts twice as fast in half the memory.
browser=${CHROME_BIN:-}
for name in chromium-headless-shell chrome-headless-shell headless-shell chromium chromium-browser \
  google-chrome-stable google-chrome chrome; do
  [ -n "$browser" ] || browser=$(command -v "$name")
done
playwright=${PLAYWRIGHT_BROWSERS_PATH:-$HOME/.cache/ms-playwright}
for path in "$playwright"/chromium_headless_shell-*/*/*headless?shell "$playwright"/chromium-*/*/chrome; do
  [ -n "$browser" ] || [ ! -x "$path" ] || browser=$path
done
command -v "$browser" >/dev/null || exit 99

profile=${TMPDIR:-/tmp}/.cagekit-browser
rm -rf "$profile"
exec "$browser" --user-data-dir="$profile" "$@" 3<&0 4>&1 </dev/null >&2
