"""`cmake --install`, which the archive and the images are made by, and the systemd unit."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, Server, environment, with_free_ports

pytestmark = pytest.mark.release_only

# What environment.yml names that leaves nothing in tensord or tensorctl.
TOOLS = {"ccache", "cmake", "gmock", "grpcurl", "gtest", "mold", "ninja", "patchelf", "python"}
# The packages that hold the code of those which only bring in others.
HELD_BY = {"gxx_linux-64": "libstdcxx", "zlib": "libzlib"}


def run(*command, env=None):
    return subprocess.run(
        command, env=environment(env), capture_output=True, text=True, timeout=PATIENCE, check=False
    )


@pytest.fixture(scope="module")
def cache(bin_dir):
    text = (bin_dir.parent / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))


@pytest.fixture(scope="module")
def conda_prefix(cache):
    folder = Path(cache["gRPC_DIR"]).parents[2]
    if not (folder / "conda-meta").is_dir():
        pytest.skip("only a conda environment's libraries are installed with the programs")
    return folder


@pytest.fixture(scope="module")
def prefix(bin_dir, cache, conda_prefix, tmp_path_factory):
    """An installation that was staged with DESTDIR, and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    outcome = run(
        *[cache["CMAKE_COMMAND"], "--install", bin_dir.parent, "--component", "programs"],
        *["--prefix", folder / "never-written"],
        env={"DESTDIR": str(folder / "staged")},
    )
    assert outcome.returncode == 0, outcome.stderr
    assert not (folder / "never-written").exists()
    yield Path(f"{folder}/staged{folder}/never-written").rename(folder / "with a space")
    shutil.rmtree(folder)


def test_it_serves_with_nothing_of_the_checkout_or_its_environment(prefix, conda_prefix):
    # Libraries of the same names on this path must not be preferred either.
    env = {"LD_LIBRARY_PATH": str(conda_prefix / "lib")}
    with Server(prefix / "bin/tensord", with_free_ports(["--devices", "cpu"]), env) as server:
        outcome = run(prefix / "bin/tensorctl", "run", "neg", "[1,2]", "-a", server.address)
        assert outcome.stdout == "[-1. -2.]\n", outcome.stderr
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert f"{prefix}/lib" in maps
    assert f"{conda_prefix.resolve()}/" not in maps
    assert f"{ROOT}/" not in maps


def test_no_file_looks_for_libraries_outside_it(prefix, conda_prefix):
    (libraries,) = prefix.glob("lib*/**/tensord")
    for file in [*prefix.glob("bin/*"), *libraries.iterdir()]:
        path = run(conda_prefix / "bin/patchelf", "--print-rpath", file).stdout.strip()
        assert path.startswith("$ORIGIN/"), file
        assert Path(path.replace("$ORIGIN", str(file.parent))).resolve() == libraries, file


def test_every_dependency_has_its_licence(prefix, cache):
    pinned = set(re.findall(r"^  - ([\w-]+)=", (ROOT / "environment.yml").read_text(), re.M))
    indirect = {"c-ares", "fmt", "libre2-11", "libgcc"}
    folder = prefix / "share/doc/tensord"
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    for name in {HELD_BY.get(name, name) for name in pinned - TOOLS} | indirect:
        files = {file.name for file in (folder / "third-party" / name).glob("*")}
        assert files > {"PACKAGE.txt"}, f"add {name} to scripts/bundle.py, or to TOOLS here"
    assert "Version 3" in (folder / "third-party/libstdcxx/COPYING3").read_text()
    if b".nv_fatbin" in (prefix / "bin/tensord").read_bytes():
        (licence,) = (folder / "third-party/cuda-runtime").iterdir()
        assert "NVIDIA" in licence.read_text()


@pytest.mark.parametrize(("wanted", "fits"), [("0.0.1", "TRUE"), ("999", "FALSE")])
def test_the_cmake_package_stands_in_for_older_versions(bin_dir, cache, tmp_path, wanted, fits):
    script = tmp_path / "ask.cmake"
    script.write_text(f"""
        set(PACKAGE_FIND_VERSION {wanted})
        include("{bin_dir.parent}/tensordConfigVersion.cmake")
        message("${{PACKAGE_VERSION_COMPATIBLE}}")""")
    assert run(cache["CMAKE_COMMAND"], "-P", script).stderr.strip() == fits


def test_systemd_accepts_the_unit_and_finds_it_confined(bin_dir, tmp_path):
    if (
        not shutil.which("systemd-analyze")
        or "--offline" not in run("systemd-analyze", "-h").stdout
    ):
        pytest.skip("needs systemd-analyze 250 or newer")
    unit = tmp_path / "tensord.service"
    text = (ROOT / "deploy/systemd/tensord.service").read_text()
    unit.write_text(text.replace("/usr/local/bin", str(bin_dir)))
    verified = run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    assert (verified.returncode, verified.stderr) == (0, "")
    judged = run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
    assert judged.returncode == 0, judged.stdout + judged.stderr
