"""The client as users install it: a wheel, and pip's install from a git URL. Needs no network."""

import email
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from harness import PATIENCE, ROOT, environment

pytestmark = pytest.mark.release_only

SOURCE = ROOT / "client/python"
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]

EXAMPLE = """
import sys
import numpy as np
import tensord

x, table, ids = np.float32([2, 4]), np.float32([[3, 0], [3, 8], [0, 1]]), [[0, 1], [2, 2]]

c = tensord.connect(sys.argv[1])
y = c.run("scale", x, scale=0.5)
w = c.put("table", table)
v = w[ids].mean(axis=1)
v = (v / (v * v).sum(axis=-1, keepdims=True) ** 0.5).numpy()

assert y.tolist() == [1, 2]
np.testing.assert_allclose(v, [[0.6, 0.8], [0, 1]], rtol=1e-6)
print(tensord.__file__)
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, *OFFLINE], check=True)


@pytest.fixture
def checkout(tmp_path):
    """The client alone, so that installing it can compile nothing else."""
    litter = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
    shutil.copytree(SOURCE, tmp_path / "checkout/client/python", ignore=litter)
    return tmp_path / "checkout"


def install_and_run(requirement, server, checkout):
    site = checkout.parent / "site"
    pip("install", "--no-compile", "--target", site, requirement)
    shutil.rmtree(checkout)
    printed = subprocess.check_output(
        [sys.executable, "-c", EXAMPLE, server.address],
        cwd=site.parent,
        env=environment({"PYTHONPATH": str(site)}),
        text=True,
        timeout=PATIENCE,
    )
    assert printed.startswith(str(site))


def test_a_wheel_runs_the_example(server, checkout, tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, checkout / "client/python")
    (wheel,) = tmp_path.glob("tensord-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (metadata,) = (archive.read(name) for name in names if name.endswith("/METADATA"))
    wanted = {str(path.relative_to(SOURCE)) for path in SOURCE.glob("tensord/**/*.py")}
    assert names >= {*wanted, "tensord/py.typed", "tensord/v1/tensor_service_pb2.pyi"}
    needs = email.message_from_bytes(metadata).get_all("Requires-Dist")
    bounded_below = {re.fullmatch(r"(\w+)>=[\d.]+", need)[1] for need in needs}
    assert bounded_below == {"grpcio", "protobuf", "numpy", "ml_dtypes"}
    install_and_run(wheel, server, checkout)


def test_an_install_from_git_runs_the_example(server, checkout, tool):
    git = [tool("git"), "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *command], check=True)
    install_and_run(f"git+{checkout.as_uri()}#subdirectory=client/python", server, checkout)
