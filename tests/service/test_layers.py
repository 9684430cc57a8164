"""Includes and links go one way, as docs/architecture.md says."""

import graphlib
import re
from collections import defaultdict

import pytest

from harness import ROOT

pytestmark = pytest.mark.release_only

PRODUCT = ("kernels", "formats", "server", "client")
BACK_ENDS = ("kernels/cpu/", "kernels/cuda/")
# What the files of each top folder may include.
MAY_INCLUDE = {
    "kernels": ("kernels/",),
    "formats": ("formats/", "kernels/"),
    "server": ("server/", "formats/", "kernels/"),
    "client": ("client/", "formats/", "kernels/tensor/"),
}
# An emulated build gives these two headers another meaning.
EMULATED = {"kernels/cuda/kernels/dialect.cuh", "kernels/cuda/kernels/matrix_units.cuh"}


@pytest.fixture(scope="module")
def includes():
    """Pairs of a source of the product and a file of the project that it includes."""
    pairs = [
        (str(path.relative_to(ROOT)), header)
        for top in PRODUCT
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".h", ".cc", ".cu", ".cuh")
        for header in re.findall(r'^#include "(.*?)"', path.read_text(), re.MULTILINE)
        if (ROOT / header).exists()
    ]
    assert ("server/main.cc", "kernels/cpu/backend.h") in pairs
    return pairs


def part_of(path):
    """A folder of the second level, or else a header and its source."""
    return "/".join(path.split("/")[:2]).split(".")[0]


def test_each_top_folder_includes_only_what_lies_below_it(includes):
    def allowed(source, header):
        if header.startswith("tests/emulation/"):
            return source in EMULATED
        return header.startswith(MAY_INCLUDE[source.split("/")[0]])

    assert [pair for pair in includes if not allowed(*pair)] == []


def test_only_main_names_a_back_end(includes):
    outsiders = {
        source
        for source, header in includes
        if header.startswith(BACK_ENDS) and part_of(source) != part_of(header)
    }
    assert outsiders == {"server/main.cc"}


def test_no_folders_include_each_other(includes):
    needs = defaultdict(set)
    for source, header in includes:
        needs[part_of(source)] |= {part_of(header)} - {part_of(source)}
    graphlib.TopologicalSorter(needs).prepare()


def test_no_targets_link_each_other():
    """CMake itself accepts a cycle of static libraries."""
    needs = defaultdict(set)
    for path in (path for top in PRODUCT for path in (ROOT / top).rglob("CMakeLists.txt")):
        for call in re.findall(r"target_link_libraries\((.*?)\)", path.read_text(), re.DOTALL):
            target, *libraries = call.split()
            needs[target].update(libraries)
    assert "tensord_graph" in needs["tensord_ops"]
    graphlib.TopologicalSorter(needs).prepare()


def test_the_page_names_every_folder_of_the_server():
    page = (ROOT / "docs/architecture.md").read_text()
    lists = [path for top in PRODUCT[:3] for path in (ROOT / top).glob("*/CMakeLists.txt")]
    folders = [str(path.parent.relative_to(ROOT)) for path in lists]
    assert "server/rpc" in folders
    assert [folder for folder in folders if f"`{folder}`" not in page] == []
