"""The fuzzers' targets without libFuzzer: their seeds, their past findings, and some mutants."""

import subprocess

import pytest

from fuzz import HERE, TARGETS
from harness import PATIENCE, environment
from seeds import write_seeds


@pytest.fixture(scope="module")
def seeds(start_module_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    write_seeds(start_module_server("--devices", "cpu", "--threads", 1), folder)
    return folder


@pytest.mark.parametrize("target", TARGETS)
def test_no_input_is_a_finding(target, seeds, bin_dir, tmp_path, pytestconfig):
    files, mutants = sorted((seeds / target).iterdir()), 1000
    if pytestconfig.getoption("--sanitized"):
        files, mutants = files[:: 1 + len(files) // 150], 150
    findings = sorted((HERE / "findings" / target).glob("*"))
    done = subprocess.run(
        [bin_dir / "tensord-fuzz-replay", target, str(mutants), *files, *findings],
        cwd=tmp_path,
        env=environment({"TMPDIR": str(tmp_path)}),
        capture_output=True,
        errors="replace",
        timeout=PATIENCE,
    )
    assert done.returncode == 0, f"the input is {tmp_path}/last-input\n{done.stderr[-12000:]}"
    # Seeds or a mutator that had gone stale would get no further than the first check.
    accepted, accepted_mutants = map(int, done.stdout.split())
    assert accepted > 0.4 * len(files)
    assert 0.03 * mutants < accepted_mutants < 0.9 * mutants
