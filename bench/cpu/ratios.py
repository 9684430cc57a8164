"""The ratios that the suites hand to the chart, as lines of `GROUP<tab>ROW<tab>RATIO`."""

import os


def record(group: str, row: str, ratio: float) -> None:
    """Appends to the file that TENSORD_BENCH_RATIOS names, if any. Above 1, tensord is faster."""
    if path := os.environ.get("TENSORD_BENCH_RATIOS"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{group}\t{row}\t{ratio:.4g}\n")
