"""Runs the fuzzers of build-fuzz one after the other, and prints a line for each.

Corpora stay in build-fuzz/corpus, logs in build-fuzz/logs and findings in build-fuzz/findings.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build-fuzz"

# The longest input of each, and the sources whose coverage is reported.
TARGETS = {
    "npy": (16384, r"formats/files/(npy|npz|transpose)\.cc"),
    "csv": (4096, r"formats/files/(csv\w*|json\w*|number|text)\.cc"),
    "safetensors": (70000, r"formats/safetensors\.cc"),
    "onnx": (16384, r"formats/onnx/.*|kernels/rewrite/.*"),
    "run": (8192, r"formats/wire_(read|write|program)\.cc|kernels/(ops|graph|runtime)/.*"),
    "chunks": (8192, r"server/rpc/(runs|tensors|programs|wire_run|reply|chunk_reader)\..*"),
    "kserve": (4096, r"server/rpc/kserve/.*"),
}


def command(name, scratch, *flags):
    """Returns the arguments and the environment."""
    corpus, findings = BUILD / "corpus" / name, BUILD / "findings"
    for folder in (corpus, findings, BUILD / "logs"):
        folder.mkdir(parents=True, exist_ok=True)
    seeds = [path for path in (BUILD / "seeds" / name, HERE / "findings" / name) if path.is_dir()]
    # A hang is judged by CPU time, within the fuzzer. This timeout is for a deadlock.
    limits = [f"-max_len={TARGETS[name][0]}", "-timeout=600", "-rss_limit_mb=3072"]
    program = BUILD / f"bin/tensord-fuzz-{name}"
    arguments = [program, *limits, f"-artifact_prefix={findings}/{name}-", *flags, corpus, *seeds]
    # A sanitizer takes a symbolizer only by this name.
    symbolizer = Path(scratch, "llvm-symbolizer")
    symbolizer.symlink_to(ROOT / ".deps/fuzz/bin/llvm-symbolizer-22")
    environment = {
        "ASAN_OPTIONS": "malloc_context_size=4:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        **os.environ,
        "ASAN_SYMBOLIZER_PATH": str(symbolizer),
        "TMPDIR": scratch,
    }
    return arguments, environment


def coverage(log, sources):
    """Returns how many functions of these sources the corpus reaches, and how many they have.

    A share of edges would count the cleanups for exceptions, which no input reaches.
    """
    functions = re.findall(r"^(UN)?COVERED_FUNC: .* (\S+):(\d+)$", log, re.MULTILINE)
    ours = [each for each in functions if re.search(f"(^|/)({sources})$", each[1])]
    reached = {(path, line) for missed, path, line in ours if not missed}
    return len(reached), len({(path, line) for _, path, line in ours})


def fuzz(name, seconds, with_coverage):
    """Returns whether it found nothing, and what it did."""
    log_path = BUILD / "logs" / f"{name}.log"
    flags = ["-print_final_stats=1", "-print_funcs=0", f"-print_coverage={with_coverage:d}"]
    flags.append("-mutate_depth=2")  # Few inputs stay valid through more.
    flags.append("-detect_leaks=0")  # Caches would set it off all the time; it is done at the end.
    with tempfile.TemporaryDirectory() as scratch:
        arguments, environment = command(name, scratch, *flags)
        environment["FUZZ_CPU_SECONDS"] = str(seconds)
        with log_path.open("wb") as output:
            code = subprocess.run(arguments, env=environment, stderr=output).returncode
    log = log_path.read_text(errors="replace")
    figures = {key: int(value) for key, value in re.findall(r"^stat::(\w+): +(\d+)", log, re.M)}
    inputs = figures.get("number_of_executed_units", 0)
    if code != 0 or "cpu_seconds" not in figures:
        cause = re.search(r"^(?:finding|SUMMARY): (.*)", log, re.MULTILINE)
        cause = cause[1][:200] if cause else f"exit status {code}"
        return False, f"after {inputs:,} inputs: {cause}; see {log_path.relative_to(ROOT)}"
    shown = f"{inputs:,} inputs in {figures['cpu_seconds']} s of CPU time"
    shown += f", {figures['accepted'] / inputs:.0%} accepted"
    if with_coverage:
        reached, functions = coverage(log, TARGETS[name][1])
        shown += f", {reached:,} of {functions:,} functions"
    return True, shown + ", no finding"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each fuzzer")
    parser.add_argument("--no-coverage", action="store_true", help="saves some seconds for each")
    parser.add_argument("targets", nargs="*", choices=list(TARGETS), help="default: all")
    options = parser.parse_args()
    missed = False
    for name in options.targets or TARGETS:
        print(f"fuzzing {name} for {options.seconds} s of CPU time", file=sys.stderr)
        ok, shown = fuzz(name, options.seconds, not options.no_coverage)
        goal = f"{name}: no crash, hang or runaway memory"
        print("ok" if ok else "MISSED", goal, shown, sep="\t", flush=True)
        missed |= not ok
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
