"""Runs clang-tidy in parallel, and skips translation units that passed with the same contents."""

import argparse
import dataclasses
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_PATH = (ROOT, ROOT / "client/cpp/include")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensord/clang-tidy"
EXTRA_FLAGS = [
    # The commands are GCC's, and GCC has the last word on compiler warnings.
    "-w",
    # Highway would otherwise have each kernel parsed once for every vector target.
    "-DHWY_COMPILE_ONLY_STATIC",
]
GCC_ONLY = re.compile(r"-O.|-Winvalid-pch|-fpch-preprocess|-fvect-cost-model=.*")


@dataclasses.dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    arguments: tuple[str, ...]
    common: str  # The text of its precompiled header, if it has one.


def read_units(build: Path) -> dict[Path, Unit]:
    """Returns what the host compiler builds, which includes CUDA sources under emulation."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, arguments = Path(entry["file"]), shlex.split(entry["command"])
        if not source.name.endswith(".pb.cc") and Path(arguments[0]).name != "nvcc":
            units.setdefault(source, make_unit(source, Path(entry["directory"]), arguments))
    return units


def make_unit(source: Path, directory: Path, arguments: list[str]) -> Unit:
    """Drops what would keep units from sharing a precompiled header."""
    header = next((Path(word) for word in arguments if word.endswith("cmake_pch.hxx")), None)
    if header:
        at = arguments.index(str(header))
        del arguments[at - 1 : at + 1]
    kept = tuple(word for word in arguments if not GCC_ONLY.fullmatch(word))
    return Unit(source, directory, kept, header.read_text() if header else "")


def precompile(clang_tidy: str, unit: Unit, folder: Path) -> list[str]:
    """Returns the arguments that load the unit's common headers, which GCC's copy cannot give."""
    header = folder / f"{hashlib.sha256(unit.common.encode()).hexdigest()}.h"
    header.write_text(unit.common)
    flags = [word for word in unit.arguments[1 : unit.arguments.index("-o")] if word[:2] != "-D"]
    # Named as GCC is, so that it finds the same standard library as clang-tidy will.
    subprocess.run(
        [
            *(unit.arguments[0], "-no-canonical-prefixes", *flags, "-DNDEBUG", "-w"),
            *("-resource-dir", str(next(Path(clang_tidy).parent.glob("../lib/clang/*")).resolve())),
            *("-fpch-instantiate-templates", "-x", "c++-header", header, "-o", f"{header}.pch"),
        ],
        executable=Path(clang_tidy).with_name("clang-22"),
        cwd=unit.directory,
        check=True,
    )
    return ["-include-pch", f"{header}.pch"]


@functools.cache
def includes(source: Path) -> frozenset[Path]:
    """Returns the project's files that `source` names in an #include."""
    names = re.findall(r'^#include "(.+?)"', source.read_text(), re.MULTILINE)
    paths = (folder / name for name in names for folder in (*INCLUDE_PATH, source.parent))
    return frozenset(path.resolve() for path in paths if path.is_file())


def reach(source: Path) -> set[Path]:
    """Returns `source` and the project's files that it includes, directly or not."""
    seen, pending = {source}, [source]
    while pending:
        new = includes(pending.pop()) - seen
        seen |= new
        pending += new
    return seen


def select(units: dict[Path, Unit], files: list[Path]) -> list[Unit]:
    """Returns the units of `files`, and for each header one unit that includes it."""
    reached = {source: reach(source) for source in units if source.exists()}
    chosen = {file for file in files if file in units}
    for file in files:
        readers = [source for source, seen in reached.items() if file in seen]
        if not readers:
            print(f"clang-tidy: no host compilation reads {os.path.relpath(file)}; skipped")
        elif chosen.isdisjoint(readers):
            chosen.add(min(readers, key=lambda source: len(reached[source])))
    # The heaviest first, so that no core idles at the end.
    return [units[source] for source in sorted(chosen, key=lambda source: -len(reached[source]))]


@functools.cache
def digest(name: str) -> str:
    path = ROOT / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def portable(text: str) -> str:
    """Drops the checkout's place, so that other checkouts share the cache."""
    return text.replace(f"{ROOT}/", "").replace(str(ROOT), ".")


def record_of(unit: Unit) -> Path:
    """Returns the file that lists what the unit read when it last passed."""
    settings = [folder / ".clang-tidy" for folder in unit.source.parents]
    settings += [Path(__file__), ROOT / "scripts/lint-environment.yml"]
    key = [portable(shlex.join(unit.arguments)), unit.common]
    key += [digest(str(path)) for path in settings if path.is_relative_to(ROOT)]
    return CACHE / hashlib.sha256("\n".join(key).encode()).hexdigest()


def passed_before(unit: Unit) -> bool:
    try:
        read = json.loads(record_of(unit).read_text())
    except (OSError, ValueError):
        return False
    return all(digest(name) == expected for name, expected in read.items())


def remember(unit: Unit, dependencies: str, started: float) -> None:
    names = shlex.split(dependencies.replace("\\\n", " ").partition(": ")[2])
    paths = [(unit.directory / name).resolve() for name in names if "precompiled-" not in name]
    # A file edited meanwhile may not be the one that was checked.
    if unit.source not in paths or any(path.stat().st_mtime > started for path in paths):
        return
    read = {name: digest(name) for name in (portable(str(path)) for path in paths)}
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        record_of(unit).write_text(json.dumps(read))
    except OSError as error:
        print(f"clang-tidy: cannot cache a result: {error}")


def check(clang_tidy: str, unit: Unit, flags: list[str], started: float) -> str:
    """Returns the findings, or nothing if the unit passes."""
    with tempfile.TemporaryDirectory() as folder:
        dependencies = Path(folder, "dependencies")
        # A database of its own, because clang-tidy would check every build of this source.
        arguments = [*unit.arguments, *EXTRA_FLAGS, *flags, f"-Wp,-MD,{dependencies}"]
        entry = {"directory": str(unit.directory), "file": str(unit.source), "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        command = [clang_tidy, "--quiet", "-p", folder, str(unit.source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            return portable(result.stdout or result.stderr) or f"{unit.source}: clang-tidy died\n"
        remember(unit, dependencies.read_text(), started)
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True, help="the program")
    parser.add_argument("--build", required=True, type=Path, help="holds compile_commands.json")
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()

    started = time.time()
    units = select(read_units(options.build), [file.resolve() for file in options.files])
    stale = [unit for unit in units if not passed_before(unit)]
    failures = 0
    with (
        tempfile.TemporaryDirectory(prefix="precompiled-") as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        examples = {unit.common: unit for unit in stale if unit.common}
        make = functools.partial(precompile, options.clang_tidy, folder=Path(folder))
        flags = dict(zip(examples, pool.map(make, examples.values()), strict=True))
        checks = [
            pool.submit(check, options.clang_tidy, unit, flags.get(unit.common, []), started)
            for unit in stale
        ]
        for done in as_completed(checks):
            failures += bool(done.result())
            print(done.result(), end="", flush=True)
    print(
        f"clang-tidy: {len(stale)} checked in {time.time() - started:.0f} s, {failures} failed, "
        f"{len(units) - len(stale)} unchanged"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
