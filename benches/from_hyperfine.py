"""Turns hyperfine's files, each with cagekit first, into lines for report.py."""

import json
import sys
from pathlib import Path

rounds = [json.loads(Path(file).read_text())["results"] for file in sys.argv[1:]]
ours, *others = (
    [taken for one in side for taken in one["times"]] for side in zip(*rounds, strict=True)
)
for peer, theirs in zip(rounds[0][1:], others, strict=True):
    name = "`cagekit run -- true`"
    print(json.dumps({"name": name, "ours": ours, "peer": peer["command"], "theirs": theirs}))
