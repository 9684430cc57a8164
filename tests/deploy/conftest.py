"""Options and fixtures for the tests of deploy/. `./dev deploy-check` runs them."""

from pathlib import Path

import pytest

from harness import ROOT


def pytest_addoption(parser):
    parser.addoption("--bin-dir", type=Path, default=ROOT / "build/bin", help="holds tensord")
    parser.addoption(
        "--crds", type=Path, help="a folder of the CRDs of KServe and of the Prometheus operator"
    )


@pytest.fixture(scope="session")
def bin_dir(pytestconfig):
    return pytestconfig.getoption("--bin-dir").resolve()
