"""The entry point of the `cagekit` launcher script.

The launcher starts Python with only the standard library on its path, so this adds the package.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    from cagekit.__main__ import main

    main()
