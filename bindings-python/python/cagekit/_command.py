"""What the `cagekit` script runs, with only the standard library on the interpreter's path."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    from cagekit.__main__ import main

    main()
