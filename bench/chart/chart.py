"""Draws the suites' ratios as an SVG chart, and prints each group's figures in Markdown."""

import argparse
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from xml.sax.saxutils import escape

# By row. Above 1, tensord is faster.
Ratios = Mapping[str, float]

# In the chart's order: what a group is set beside, and the target of its geometric mean.
GROUPS: dict[str, tuple[str, float | None]] = {
    "reference, embedding and ragged": ("the best of PyTorch, ONNX Runtime, NumPy", 1.5),
    "other kernels": ("the best of PyTorch, ONNX Runtime, NumPy", 1.3),
    "large sequential kernels": ("memcpy", 0.9),
    "fused chains, eager": ("PyTorch", 3),
    "fused chains, compiled": ("torch.compile", 1),
    "models": ("ONNX Runtime", 1.15),
    "int8 models": ("ONNX Runtime", None),
    "tiny run latency": ("a bare gRPC echo", 1 / 1.1),
    "tiny runs a second": ("a bare gRPC echo", 0.9),
    "streamed tiny runs": ("the echo's messages", 10),
    "64 MiB stream": ("a bare gRPC echo", 0.85),
    "shared memory": ("tensord's own stream", 5),
    "served lookup throughput": ("Triton", 3),
    "served lookup p99": ("Triton", 2),
    "served MiniLM": ("Triton", None),
}

WIDTH, LEFT, RIGHT = 860, 305, 785
TOP, LINE = 46, 34
# Middle tones, which stand out from a white page and from a black one.
INK, DOT, MEAN, TARGET = "#777d85", "#3d8fe0", "#e0620d", "#2a9d54"


def read(files: Iterable[Path]) -> dict[str, Ratios]:
    """Known groups come first. Of a row that is given twice, the last counts."""
    groups: dict[str, dict[str, float]] = {group: {} for group in GROUPS}
    for file in files:
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            try:
                group, row, text = line.split("\t")
                ratio = float(text)
            except ValueError:
                ratio = math.nan
            if not 0 < ratio < math.inf:
                raise ValueError(
                    f"{file}:{number}: {line!r} is not a group, a row and a positive ratio "
                    "with tabs between them"
                )
            groups.setdefault(group, {})[row] = ratio
    return {group: rows for group, rows in groups.items() if rows}


def about(group: str) -> tuple[str, float | None]:
    return GROUPS.get(group, ("", None))


class Axis:
    """Logarithmic, between the powers of two that enclose the values and 1."""

    def __init__(self, values: list[float]) -> None:
        self.lowest = math.floor(math.log2(min([*values, 0.5])))
        self.highest = math.ceil(math.log2(max([*values, 2])))

    def __call__(self, value: float) -> int:
        share = (math.log2(value) - self.lowest) / (self.highest - self.lowest)
        return round(LEFT + share * (RIGHT - LEFT))


def text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{" " * bool(attributes)}{attributes}>{escape(words)}</text>'


def dots(places: Iterable[tuple[int, int]]) -> str:
    circles = "".join(f'<circle cx="{x}" cy="{y}" r="3"/>' for x, y in places)
    return f'<g fill="{DOT}" fill-opacity=".7">{circles}</g>'


def mean_mark(x: int, y: int) -> str:
    return f'<path d="M{x} {y - 7}l7 7-7 7-7-7z" fill="none" stroke="{MEAN}" stroke-width="2.5"/>'


def target_mark(x: int, y: int, reach: int) -> str:
    return f'<path d="M{x} {y - reach}v{2 * reach}" stroke="{TARGET}" stroke-width="2.5"/>'


def draw_frame(axis: Axis, bottom: int) -> Iterator[str]:
    yield dots([(LEFT, 15)]) + text(LEFT + 10, 20, "one row")
    yield mean_mark(LEFT + 100, 15) + text(LEFT + 114, 20, "geometric mean")
    yield target_mark(LEFT + 250, 15, 8) + text(LEFT + 260, 20, "target")
    yield text(WIDTH - 10, 20, "mean", 'text-anchor="end"')
    for power in range(axis.lowest, axis.highest + 1):
        x, opacity = axis(2.0**power), 1 if power == 0 else 0.25
        yield f'<path d="M{x} {TOP - 12}V{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>'
        yield text(x, bottom + 16, f"{2.0**power:g}\N{MULTIPLICATION SIGN}", 'text-anchor="middle"')
    caption = "tensord's speed over the peer's: further right is faster"
    yield text((LEFT + RIGHT) // 2, bottom + 36, caption, 'text-anchor="middle"')


def draw_group(axis: Axis, y: int, group: str, ratios: Ratios) -> Iterator[str]:
    peer, target = about(group)
    values = sorted(ratios.values())
    mean = statistics.geometric_mean(values)
    yield text(10, y - 1, group, 'font-weight="bold"')
    if peer:
        yield text(10, y + 12, f"beside {peer}", 'font-size="11"')
    # Neighbours take turns through a few heights, so that they hide each other less.
    heights = (0, -5, 5, -10, 10) if len(values) > 20 else (0, -5, 5)
    yield dots((axis(value), y + heights[i % len(heights)]) for i, value in enumerate(values))
    if target:
        yield target_mark(axis(target), y, 14)
    yield mean_mark(axis(mean), y)
    figure = f"{mean:.2f}\N{MULTIPLICATION SIGN}"
    yield text(WIDTH - 10, y + 4, figure, 'text-anchor="end" font-weight="bold"')


def draw(groups: Mapping[str, Ratios]) -> str:
    targets = [target for group in groups if (target := about(group)[1])]
    axis = Axis([*targets, *(value for rows in groups.values() for value in rows.values())])
    bottom = TOP + LINE * len(groups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 46}" '
        f'width="{WIDTH}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">',
        "<title>tensord's speed beside its peers</title>",
        *draw_frame(axis, bottom),
    ]
    for i, (group, ratios) in enumerate(groups.items()):
        parts += draw_group(axis, TOP + LINE * i + LINE // 2, group, ratios)
    return "\n".join([*parts, "</svg>\n"])


def print_figures(groups: Mapping[str, Ratios]) -> None:
    print("| group | rows | geometric mean | target | worst | below 1 | below 0.9 |")
    print("|---|--:|--:|--:|---|--:|--:|")
    for group, ratios in groups.items():
        target = about(group)[1]
        worst = min(ratios, key=ratios.__getitem__)
        cells = [
            group,
            len(ratios),
            f"{statistics.geometric_mean(ratios.values()):.2f}",
            f"{target:.3g}" if target else "",
            f"{ratios[worst]:.2f} ({worst})",
            *(sum(ratio < limit for ratio in ratios.values()) for limit in (1, 0.9)),
        ]
        print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the SVG file")
    parser.add_argument("files", type=Path, nargs="*", help="as bench/cpu/ratios.py writes them")
    args = parser.parse_args()
    try:
        groups = read(args.files)
    except (OSError, ValueError) as error:
        raise SystemExit(f"chart: {error}") from None
    if not groups:
        raise SystemExit("chart: there are no ratios; ./dev bench, or a whole suite, records them")
    args.output.write_text(draw(groups), encoding="utf-8")
    print_figures(groups)


if __name__ == "__main__":
    main()
