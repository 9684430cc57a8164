"""The tables and the closing figures that both suites of kernels print."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ratios import record
from timing import Time

# The groups, as the chart knows them.
EMBEDDING = "reference, embedding and ragged"
OTHER = "other kernels"
SEQUENTIAL = "large sequential kernels"
CHAINS_EAGER = "fused chains, eager"
CHAINS_COMPILED = "fused chains, compiled"

# A row that is below this counts as a loss.
FLOORS = {EMBEDDING: 1.0, OTHER: 0.9, SEQUENTIAL: 0.9, CHAINS_EAGER: 3.0, CHAINS_COMPILED: 1.0}


@dataclass(frozen=True)
class Ratio:
    value: float  # Above 1, tensord is faster.
    spread: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ± {self.spread:.2f}"


def beside(ours: Time, *theirs: Time) -> Ratio:
    """Beside the fastest of them."""
    best = min(theirs, key=lambda time: time.seconds)
    value = best.seconds / ours.seconds
    return Ratio(value, value * (ours.spread + best.spread))


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(columns: Sequence[str]) -> None:
    print()
    print_row(columns)
    print(f"|---|{'--:|' * (len(columns) - 1)}")


def print_table(columns: Sequence[str], rows: Sequence[Iterable[object]]) -> None:
    if rows:
        print_head(columns)
    for row in rows:
        print_row(row)


class Scores:
    """The ratios of one run of a suite, by group and row."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, Ratio]] = defaultdict(dict)

    def add(self, group: str, row: str, ratio: Ratio) -> Ratio:
        self._groups[group][row] = ratio
        record(group, row, ratio.value)
        return ratio

    def print_summary(self) -> None:
        lines = []
        for group, floor in FLOORS.items():
            if not (rows := self._groups[group]):
                continue
            mean = statistics.geometric_mean(ratio.value for ratio in rows.values())
            worst = min(rows, key=lambda row: rows[row].value)
            losses = [ratio for ratio in rows.values() if ratio.value < floor]
            clear = sum(ratio.value + ratio.spread < floor for ratio in losses)
            lowest = f"{rows[worst].value:.2f} ({worst})"
            lines.append([group, len(rows), f"{mean:.2f}", lowest, floor, len(losses), clear])
        columns = ("group", "rows", "geometric mean", "worst", "floor", "below it", "beyond noise")
        print_table(columns, lines)
