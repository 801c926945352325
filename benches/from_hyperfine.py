"""Converts hyperfine's JSON files into result lines for report.py.

Each file is one round of the same commands. The first command is cagekit, and its name is the
row's. The rest are peers.
"""

import json
import sys
from pathlib import Path

rounds = [json.loads(Path(file).read_text())["results"] for file in sys.argv[1:]]
times_by_command = [
    [seconds for result in results for seconds in result["times"]]
    for results in zip(*rounds, strict=True)
]
name = rounds[0][0]["command"]
ours, *peers_times = times_by_command
for peer, theirs in zip(rounds[0][1:], peers_times, strict=True):
    print(json.dumps({"name": name, "ours": ours, "peer": peer["command"], "theirs": theirs}))
