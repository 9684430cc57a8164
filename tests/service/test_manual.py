"""The tables of docs/ match the server."""

import re
import subprocess
import sys

from harness import PATIENCE, ROOT, environment


def test_every_flag_is_documented(bin_dir):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("server.md", "limits.md"))
    usage = subprocess.check_output([bin_dir / "tensord", "--help"], text=True)
    flags = set(re.findall(r"--[a-z-]+", usage)) - {"--help", "--version"}
    assert len(flags) > 10
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []


def test_the_operator_reference_is_current(bin_dir):
    written = subprocess.check_output(
        [sys.executable, ROOT / "scripts/operator_reference.py", bin_dir / "tensord"],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        text=True,
        timeout=PATIENCE,
    )
    assert (ROOT / "docs/operators.md").read_text() == written, "run ./dev docs"
