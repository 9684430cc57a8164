"""`./dev bench` keeps each suite's ratios, and draws them."""

import math
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness import ROOT

pytestmark = pytest.mark.release_only

SVG = "{http://www.w3.org/2000/svg}"
DEV = """
set -euo pipefail
root=$PWD interpreter=$1
shift
python() { "$interpreter" -B "$@"; }
say() { echo "$*" >&2; }
die() { say "$*"; exit 1; }
source "$root/bench.sh"
"""


@pytest.fixture
def checkout(tmp_path):
    """The real script, recorder and chart, with no suite yet."""
    shutil.copy(ROOT / "scripts/bench.sh", tmp_path)
    shutil.copy(ROOT / "bench/cpu/ratios.py", tmp_path)
    shutil.copytree(ROOT / "bench/chart", tmp_path / "bench/chart")
    (tmp_path / "docs").mkdir()
    return tmp_path


def bench(checkout, *args):
    command = ["bash", "-c", DEV, "dev", sys.executable, *args]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)


def run_suite(checkout, suite, rows, *args, then="true"):
    calls = "; ".join(f"ratios.record(*{row!r})" for row in rows)
    folder = checkout / "bench" / suite
    folder.mkdir(exist_ok=True)
    (folder / "run.sh").write_text(f'python -c "import ratios; {calls}"\n{then}\necho done\n')
    return bench(checkout, suite, *args)


def test_a_whole_suite_replaces_only_its_own_rows(checkout):
    run_suite(checkout, "cpu", [("other kernels", "gone", 0.1)])
    run_suite(checkout, "library", [("other kernels", "add", 8)])
    run_suite(checkout, "cpu", [("other kernels", "scale", 0.5)], "--long")
    figures = bench(checkout, "chart").stdout
    assert "| other kernels | 2 | 2.00 | 1.3 | 0.50 (scale) | 1 | 1 |" in figures


def test_a_partial_or_failed_run_records_nothing(checkout):
    run_suite(checkout, "cpu", [("models", "whole", 2)])
    assert run_suite(checkout, "cpu", [("models", "quick", 3)], "--quick").returncode == 0
    assert run_suite(checkout, "cpu", [("models", "failed", 4)], then="false").returncode != 0
    assert "| models | 1 | 2.00 | 1.15 | 2.00 (whole) |" in bench(checkout, "chart").stdout


def test_dots_lie_on_the_logarithmic_axis(checkout):
    (checkout / "given.tsv").write_text("a < b\tslow\t0.25\na < b\tfast\t3\n")
    assert bench(checkout, "chart", "given.tsv").returncode == 0
    svg = ElementTree.parse(checkout / "docs/performance.svg")
    labels = {text.text: float(text.get("x")) for text in svg.iter(f"{SVG}text")}
    assert "a < b" in labels
    one, two = (labels[f"{tick}\N{MULTIPLICATION SIGN}"] for tick in (1, 2))
    _legend, *dots = (float(circle.get("cx")) for circle in svg.iter(f"{SVG}circle"))
    assert dots == pytest.approx([one + (two - one) * math.log2(r) for r in (0.25, 3)], abs=2)


@pytest.mark.parametrize("line", ["models\t1.5", "models\trow\t0", "models\trow\tnan"])
def test_a_bad_line_is_named(checkout, line):
    (checkout / "given.tsv").write_text(f"models\tgood\t1\n{line}\n")
    result = bench(checkout, "chart", "given.tsv")
    assert result.returncode != 0
    assert "given.tsv:2:" in result.stderr
    assert not (checkout / "docs/performance.svg").exists()


def test_no_ratios_draw_no_chart(checkout):
    result = bench(checkout, "chart")
    assert result.returncode != 0
    assert "there are no ratios" in result.stderr
