"""Makes installed programs independent of the conda environment that they were built in.

Copies the environment's shared libraries that they load into one folder, points their run paths at
it, and gathers the licences of all that went into them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Package = dict[str, Any]

# Packages with code in the programs themselves, through headers or static libraries.
COMPILED_IN = {
    "cli11",
    "fmt",
    "libgcc",
    "libhwy",
    "libopentelemetry-cpp-headers",
    "libstdcxx",
    "nlohmann_json",
    "spdlog",
    "sysroot_linux-64",
    "tomlplusplus",
    "xxhash",
}


class Environment:
    """A conda environment, with the records of its packages."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        records = (json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json"))
        self.packages: dict[str, Package] = {record["name"]: record for record in records}

    def patchelf(self, *arguments: str | Path) -> str:
        return subprocess.check_output([self.prefix / "bin/patchelf", *arguments], text=True)

    def libraries_of(self, files: Iterable[Path]) -> set[Path]:
        """Its libraries that these files load, directly or not. Others are the system's."""
        found: set[Path] = set()
        waiting = list(files)
        while waiting:
            for name in self.patchelf("--print-needed", waiting.pop()).split():
                library = self.prefix / "lib" / name
                if library.exists() and library not in found:
                    found.add(library)
                    waiting.append(library)
        return found

    def owner(self, library: Path) -> str:
        file = str(library.resolve().relative_to(self.prefix.resolve()))
        for name, package in self.packages.items():
            if file in package["files"]:
                return name
        sys.exit(f"no package owns {library}, so its licence is unknown")

    def info(self, name: str) -> Path:
        """The folder in which a package describes itself. It stays in conda's cache."""
        if name not in self.packages:
            sys.exit(f"{self.prefix} has no package {name}; make it anew from environment.yml")
        folder = Path(self.packages[name]["extracted_package_dir"]) / "info"
        if not folder.is_dir():
            sys.exit(
                f"the licence of {name} was in {folder}, which is gone. "
                f"Delete {self.prefix}, and build again."
            )
        return folder

    def licences(self, name: str) -> dict[Path, Path]:
        """The files of a package's licence, by the names to give their copies."""
        folder = self.info(name) / "licenses"
        files = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
        for file in map(Path, self.packages[name]["files"]):
            if file.is_relative_to("share/licenses"):
                files[Path(file.name)] = self.prefix / file
        if not files:
            sys.exit(f"the package {name} holds no licence")
        if "GCC-exception" in self.packages[name]["license"]:
            # GCC's packages hold the exception, but not the GPL that it is an exception to.
            files[Path("COPYING3")] = self.info("ld_impl_linux-64") / "licenses/COPYING3"
        return files


def point_at(environment: Environment, file: Path, folder: Path) -> None:
    # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may hold other versions.
    path = "$ORIGIN/" + os.path.relpath(folder.resolve(), file.resolve().parent)
    environment.patchelf("--force-rpath", "--set-rpath", path, file)


def copy_library(environment: Environment, library: Path, folder: Path, strip: str | None) -> None:
    # Renamed into place, since a running server may have the old file mapped.
    draft = folder / f".{library.name}.part"
    shutil.copyfile(library, draft)
    draft.chmod(0o644)
    if strip:
        subprocess.run([strip, "--strip-unneeded", draft], check=True)
    point_at(environment, draft, folder)
    draft.replace(folder / library.name)


def copy_licences(environment: Environment, name: str, folder: Path) -> None:
    for relative, file in environment.licences(name).items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / relative)
    package = environment.packages[name]
    about = json.loads((environment.info(name) / "about.json").read_text())
    (folder / "PACKAGE.txt").write_text(
        f"{name} {package['version']}, conda-forge's build {package['build']}\n"
        f"Licence: {package['license']}\n"
        f"Source: {about.get('dev_url') or about.get('home') or 'see its recipe in conda-forge'}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, required=True, help="the conda environment")
    parser.add_argument("--libraries", type=Path, required=True, help="the folder for libraries")
    parser.add_argument("--licences", type=Path, required=True, help="the folder for licences")
    parser.add_argument("--strip", help="a program that takes the symbols out of the libraries")
    parser.add_argument("files", type=Path, nargs="+", help="programs and shared libraries")
    options = parser.parse_args()

    os.umask(0o022)  # As CMake's own files, these are for all users.
    environment = Environment(options.environment)
    libraries = environment.libraries_of(options.files)
    for name in sorted(COMPILED_IN | {environment.owner(library) for library in libraries}):
        copy_licences(environment, name, options.licences / name)
    options.libraries.mkdir(parents=True, exist_ok=True)
    for library in sorted(libraries):
        copy_library(environment, library, options.libraries, options.strip)
    for file in options.files:
        point_at(environment, file, options.libraries)


if __name__ == "__main__":
    main()
