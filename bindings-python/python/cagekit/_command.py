"""The entry point of the `cagekit` launcher script.

The launcher starts Python with only the standard library on its path, so this adds the package.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
    from cagekit.__main__ import main

    main()
