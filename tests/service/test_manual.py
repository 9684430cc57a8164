"""The tables of docs/ match the server."""

import re
import subprocess
import sys

import pytest

from harness import PATIENCE, ROOT, environment


def test_every_flag_is_documented(bin_dir):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("server.md", "limits.md"))
    usage = subprocess.check_output([bin_dir / "tensord", "--help"], text=True)
    flags = set(re.findall(r"--[a-z-]+", usage)) - {"--help", "--version"}
    assert len(flags) > 10
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []


def quoted_in_sources(pattern):
    paths = [
        path for top in ("kernels", "formats", "server") for path in (ROOT / top).rglob("*.cc")
    ]
    return {name for path in paths for name in re.findall(pattern, path.read_text())}


@pytest.mark.parametrize(
    ("page", "pattern"),
    [("api.md", r'StatusCode::k\w+,\s+"([A-Z_]+)"'), ("server.md", r'\(\s*"tensord_(\w+)",')],
    ids=["reasons", "metrics"],
)
def test_every_reason_and_metric_is_documented(page, pattern):
    names, text = quoted_in_sources(pattern), (ROOT / "docs" / page).read_text()
    assert len(names) > 15
    assert [name for name in sorted(names) if f"`{name}`" not in text] == []


def test_the_operator_reference_is_current(bin_dir):
    written = subprocess.check_output(
        [sys.executable, ROOT / "scripts/operator_reference.py", bin_dir / "tensord"],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        text=True,
        timeout=PATIENCE,
    )
    assert (ROOT / "docs/operators.md").read_text() == written, "run ./dev docs"
