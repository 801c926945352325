"""Describes a folder by all that a snapshot keeps of it, without using cagekit.

Run as a script, it prints the description of the current folder, so it works in a sandbox too.
"""

import hashlib
import json
import os
import stat
from pathlib import Path


def describe(top):
    """Returns the facts of each entry below `top`, by its relative path."""
    paths = []
    for folder, folders, files in os.walk(top):
        paths += [Path(folder, name) for name in folders + files]

    tree = {}
    first_names = {}
    for path in sorted(paths):
        name = str(path.relative_to(top))
        status = path.lstat()
        facts = {"mode": stat.filemode(status.st_mode), "modified_ns": status.st_mtime_ns}
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            facts["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
            first_name = first_names.setdefault(status.st_ino, name)
            if first_name != name:
                facts["hard_link_to"] = first_name
        tree[name] = facts
    return tree


if __name__ == "__main__":
    print(json.dumps(describe(Path.cwd())))
