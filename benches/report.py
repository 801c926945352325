"""Prints the results of `scripts/bench`, and can write them into a Markdown page and a chart.

usage: report.py RESULTS_FILE [PAGE]
"""

import json
import math
import os
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

# The rows that come first in their table, in this order. The chart has those that both users run.
FIRST_ROWS = [
    "Create, run, close",
    "Create, run, close from Python",
    "Create, run, close from Node",
    "The last 100 of 2,000 starts",
    "`cagekit run -- true`",
    "`cagekit run -- true` from pip",
    "`import cagekit`",
    "`from cagekit import Sandbox`",
    "A start with `copy_on_write`",
    "The same from ten times the files",
    "A fork after 100 changes",
    "First result from a pool",
    "A call",
    "A call from Python",
    "A call from asyncio",
    "A call from Node",
]
# The markers around the generated part of the page.
BEGIN = "<!-- scripts/bench writes from here -->"
END = "<!-- to here -->"


@dataclass
class Row:
    """One benchmark's samples, in seconds, for cagekit and for its peer."""

    name: str
    ours: list[float]
    peer: str
    theirs: list[float]
    as_root: bool = False
    """Whether this is root's repeat of a benchmark that an ordinary user has run too."""

    @property
    def ratio(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.theirs)


@dataclass
class Amount:
    """A figure that has no peer."""

    name: str
    amount: float
    as_root: bool = False


def format_number(number: float) -> str:
    """Formats a number with at least three significant digits, and no exponent."""
    magnitude = math.floor(math.log10(abs(number) or 100))
    decimals = max(0, 2 - magnitude)
    return f"{number:,.{decimals}f}"


def format_times(samples: list[float]) -> str:
    """Formats the median and the 99th percentile, in milliseconds."""
    p99 = sorted(samples)[math.ceil(len(samples) * 0.99) - 1]
    return f"{format_number(statistics.median(samples) * 1e3)} / {format_number(p99 * 1e3)}"


def table(heading: list[str], rows: list[list[str]]) -> str:
    """Formats a Markdown table whose first column and whose `Peer` are text."""
    alignments = ["---" if title in ("", "Peer") else "--:" for title in heading]
    lines = [f"| {' | '.join(cells)} |" for cells in [heading, *rows]]
    lines.insert(1, f"|{'|'.join(alignments)}|")
    return "\n".join(lines)


def row_cells(row: Row) -> list[str]:
    times = [format_times(row.ours), row.peer, format_times(row.theirs)]
    return [row.name, *times, format_number(row.ratio)]


def tables(headline: list[tuple[Row, Row]], others: list[Row], amounts: list[Amount]) -> str:
    heading = ["", "cagekit, ms", "Peer", "Its ms", "Ratio"]
    both_users = [[*row_cells(row), format_number(as_root.ratio)] for row, as_root in headline]
    amount_of_root = {amount.name: amount.amount for amount in amounts if amount.as_root}
    amount_cells = [
        [amount.name, format_number(amount.amount), format_number(amount_of_root[amount.name])]
        if amount.name in amount_of_root
        else [amount.name, format_number(amount.amount), ""]
        for amount in amounts
        if not amount.as_root
    ]
    sections = [
        ("Starts and calls", [*heading, "As root"], both_users),
        ("Amounts", ["", "Amount", "As root"], amount_cells),
        ("Everything else", heading, [row_cells(row) for row in others]),
    ]
    return "\n\n".join(
        f"## {title}\n\n{table(columns, cells)}" for title, columns, cells in sections if cells
    )


def chart(rows: list[Row]) -> str:
    """Draws an SVG with each ratio as a bar that starts at 1, on a logarithmic scale."""

    def x(ratio: float) -> int:
        return round(760 + 150 * math.log10(min(max(ratio, 0.01), 8)))

    height = 20 * len(rows) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">cagekit\'s time over its peer\'s,'
        " as an ordinary user. Left is faster.</text>",
    ]
    for gridline in 0.01, 0.1, 1:
        parts.append(f'<path d="M{x(gridline)} 26V{height - 20}" stroke="#bbb"/>')
        parts.append(
            f'<text x="{x(gridline)}" y="{height - 6}" text-anchor="middle">{gridline}</text>'
        )
    for number, row in enumerate(rows):
        y = 38 + 20 * number
        label = escape(f"{row.name} / {row.peer}".replace("`", ""))
        parts.append(f'<text x="440" y="{y + 4}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{x(1)} {y}H{x(row.ratio)}" stroke="#27a" stroke-width="12"/>')
        parts.append(
            f'<text x="930" y="{y + 4}" text-anchor="end">{format_number(row.ratio)}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])


def describe_machine() -> str:
    def version(*command: str) -> str:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return str(re.findall(r"\d[\d.~]*\d", output)[0])

    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    cgroup = 2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1
    return (
        f"Measured on {os.cpu_count()} cores ({model[0]}), with Linux"
        f" {platform.release().split('-')[0]}, cgroup v{cgroup},\n"
        f"bubblewrap {version('bwrap', '--version')}, Docker {version('dockerd', '--version')},"
        f" runsc {version('runsc', '--version')}, Python {version('/usr/bin/python3', '-V')}"
        f" and Node {version('node', '-v')}."
    )


def main(file: str, page: str | None = None) -> None:
    results = [json.loads(line) for line in Path(file).read_text().splitlines()]
    order = {name: position for position, name in enumerate(FIRST_ROWS)}
    rows = [Row(**result) for result in results if "peer" in result]
    rows.sort(key=lambda row: (order.get(row.name, len(order)), ":" in row.name, row.name))
    amounts = [Amount(**result) for result in results if "amount" in result]

    as_root = {(row.name, row.peer): row for row in rows if row.as_root}
    rows = [row for row in rows if not row.as_root]
    headline = [
        (row, as_root[row.name, row.peer]) for row in rows if (row.name, row.peer) in as_root
    ]
    others = [row for row in rows if (row.name, row.peer) not in as_root]
    text = tables(headline, others, amounts)
    print(text)

    if page:
        before, rest = Path(page).read_text().split(BEGIN)
        after = rest.split(END)[1]
        Path(page).write_text(f"{before}{BEGIN}\n{describe_machine()}\n\n{text}\n{END}{after}")
        Path(page).with_suffix(".svg").write_text(chart([row for row, _ in headline]))


main(*sys.argv[1:])
