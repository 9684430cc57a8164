"""Runs trials and prints one table. Exits with 1 if any missed. See docs/reliability.md."""

import argparse
import dataclasses
import itertools
import subprocess
import sys
import traceback
from pathlib import Path

import pressure
import scaling
import soak
from harness import ROOT
from trial import Finding, Settings


def findings_of(*command):
    """Runs a program that prints `ok` or `MISSED`, what it must show and what it showed."""
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    rows = [line.split("\t") for line in done.stdout.splitlines() if line.count("\t") == 2]
    findings = [Finding(verdict == "ok", must, showed) for verdict, must, showed in rows]
    if all(finding.ok for finding in findings) and (done.returncode or not findings):
        findings.append(Finding(False, "runs to its end", f"exit status {done.returncode}"))
    return findings


def durability(name):
    def trial(settings):
        program = [sys.executable, ROOT / "tests/stress/durability.py", name]
        flags = ["--bin-dir", settings.bin_dir, "--seed", settings.seed]
        return findings_of(*program, *flags, *["--short"] * settings.short)

    return trial


def fuzz(settings):
    return findings_of(ROOT / "tests/fuzz/run.sh", "--seconds", round(settings.duration(600, 5)))


def tsan(settings):
    return itertools.chain(soak.planted_race(settings), soak.sanitized(settings))


#: Each with the folder of the build that it needs.
TRIALS = {
    "soak": (soak.soak, "build"),
    "tsan": (tsan, "build-tsan"),
    "asan": (soak.sanitized, "build-asan"),
    "overload": (pressure.overload, "build"),
    "neighbour": (pressure.neighbour, "build"),
    "kill": (durability("kill"), "build"),
    "faults": (durability("faults"), "build"),
    "sigterm": (pressure.sigterm, "build"),
    "fuzz": (fuzz, None),
    "scale": (scaling.scale, "build"),
}


def attempt(trial, settings):
    """Yields a trial's findings, and a miss if it breaks off, as when its server dies."""
    try:
        yield from trial(settings)
    except Exception as error:
        traceback.print_exc()
        yield Finding(False, "runs to its end", f"{type(error).__name__}: {error}"[:200])


def main():
    parser = argparse.ArgumentParser("./dev stress", description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {', '.join(TRIALS)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="CI's version, which judges no time")
    parser.add_argument("--seconds", type=float, help="replaces each timed trial's duration")
    parser.add_argument("--bin-dir", type=Path, help="use these programs, and build nothing")
    parser.add_argument("--builds", action="store_true", help="only list the folders to build")
    options = parser.parse_args()
    names = options.trials or list(TRIALS)
    if unknown := [name for name in names if name not in TRIALS]:
        parser.error(f"the trials are {', '.join(TRIALS)}, not {unknown[0]!r}")
    if options.builds:
        folders = set() if options.bin_dir else {TRIALS[name][1] for name in names} - {None}
        print(*sorted(folders))
        return 0

    settings = Settings(options.bin_dir, options.seed, options.short, options.seconds)
    rows = []
    for name in names:
        trial, folder = TRIALS[name]
        bin_dir = options.bin_dir or ROOT / (folder or "build") / "bin"
        print(f"stress: {name}", file=sys.stderr)
        for finding in attempt(trial, dataclasses.replace(settings, bin_dir=bin_dir.resolve())):
            print(f"stress:   {finding.must}: {finding.showed}", file=sys.stderr)
            rows.append((name, finding))
    print("| trial | must show | showed | verdict |\n|---|---|---|---|")
    for name, finding in rows:
        showed = " ".join(finding.showed.replace("|", "/").split())
        print(f"| {name} | {finding.must} | {showed} | {'ok' if finding.ok else 'MISSED'} |")
    return 0 if all(finding.ok for _, finding in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
