"""The `cagekit` command."""

# This is the built-in module behind `signal`, which is slow to import because of its enums.
import _signal as signal  # type: ignore[import-not-found]
import sys

from . import _native


def main() -> None:
    # Restore the default action for Ctrl-C. Python's handler only sets a flag for the interpreter,
    # which never runs again once the native command has started.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.command(sys.argv[1:])


if __name__ == "__main__":
    main()
