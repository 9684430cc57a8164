"""How `./dev image` chooses and calls its tool. That command checks the images themselves."""

import os
import subprocess

import pytest

from harness import PATIENCE, ROOT, environment

pytestmark = pytest.mark.release_only

TOOLS = ["docker", "podman", "buildah"]


@pytest.fixture
def dev_image(tmp_path):
    """Runs it with fakes of all three tools, and returns its outcome and their builds."""
    if not (ROOT / ".deps/build/.stamp").exists():
        pytest.skip("./dev would install its environment")
    builds = tmp_path / "builds"
    builds.touch()

    def run(*arguments, working=TOOLS, build_status=0):
        for tool in TOOLS:
            (tmp_path / tool).write_text(
                "#!/bin/sh\n"
                f'[ "$1" = info ] && exit {int(tool not in working)}\n'
                f'echo {tool} "$@" >>"{builds}"\n'
                f"exit {build_status}\n"
            )
            (tmp_path / tool).chmod(0o755)
        outcome = subprocess.run(
            [ROOT / "dev", "image", *arguments],
            env=environment({"PATH": f"{tmp_path}:{os.environ['PATH']}", "BUILDAH_ISOLATION": ""}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        return outcome, builds.read_text().splitlines()

    return run


@pytest.mark.parametrize("first", range(len(TOOLS)))
def test_the_first_tool_that_works_builds_both_targets(dev_image, first):
    outcome, (cpu, cuda) = dev_image("--build-only", working=TOOLS[first:])
    assert outcome.returncode == 0, outcome.stderr
    assert cpu.endswith(f"--target cpu --tag tensord:cpu {ROOT}")
    assert cuda.endswith(f"--target cuda --tag tensord:latest {ROOT}")
    assert cpu.startswith(f"{TOOLS[first]} build ")
    assert ("--format docker" in cpu) == (TOOLS[first] != "docker")
    assert ("--isolation chroot" in cpu) == (TOOLS[first] == "buildah")


def test_a_named_tool_gets_the_build_flags(dev_image):
    _, (build,) = dev_image("cpu", "--tool", "podman", "--build-only", "--", "--build-arg", "A=b")
    assert build.startswith("podman build ")
    assert build.endswith(f"--build-arg A=b {ROOT}")


def test_a_failed_build_ends_it(dev_image):
    outcome, builds = dev_image(build_status=3)
    assert (outcome.returncode, len(builds)) == (3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "none of docker, podman and buildah"),
        (["--tool", "podman"], "podman does not work here"),
        (["--tool"], "--tool takes docker, podman or buildah"),
        (["gpu"], "does not take 'gpu'"),
        (["--build-only", "--check-only"], "nothing to do"),
    ],
)
def test_it_says_why_it_cannot_build(dev_image, arguments, message):
    outcome, builds = dev_image(*arguments, working=[])
    assert (outcome.returncode, builds) == (1, [])
    assert message in outcome.stderr
