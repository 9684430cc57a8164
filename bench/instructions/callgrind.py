"""A server under Callgrind, whose instructions can be counted over any stretch of time."""

import collections
import contextlib
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Count:
    instructions: int
    own: int  # Those in the program's file, as against its shared libraries.
    allocations: int  # Calls of `operator new`.
    profile: str  # For callgrind_annotate.


def read_profile(text: str, program: str) -> Count:
    """Reads a profile that was written without compression."""
    by_object: collections.Counter[str] = collections.Counter()
    allocations = 0
    current = callee = ""
    lines = iter(text.splitlines())
    for line in lines:
        if line.startswith("ob="):
            current = line[3:]
        elif line.startswith("cfn="):
            callee = line[4:]
        elif line.startswith("calls="):
            if callee.startswith("operator new("):
                allocations += int(line[6:].split()[0])
            next(lines)  # The callee's cost, which is counted where it is spent.
        elif line[:1].isdigit():
            by_object[current] += sum(map(int, line.split()[1:2]))
    return Count(by_object.total(), by_object[program], allocations, text)


@dataclass
class Counted:
    address: str
    program: Path
    pid: int
    folder: Path

    def _command(self, *words: str) -> None:
        vgdb = ["vgdb", f"--vgdb-prefix={self.folder}/pipe", f"--pid={self.pid}"]
        subprocess.run([*vgdb, *words], check=True, capture_output=True, timeout=120)

    def count(self, work: Callable[[], object]) -> Count:
        """What all of the server's threads do while `work` runs."""
        self._command("zero")
        work()
        self._command("dump")
        (dump,) = self.folder.glob("profile.*")
        text = dump.read_text()
        dump.unlink()
        return read_profile(text, str(self.program.resolve()))


@contextlib.contextmanager
def counted_server(program: Path, flags: Sequence[str]) -> Iterator[Counted]:
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--fair-sched=yes"]
        valgrind += ["--compress-strings=no", "--compress-pos=no", "--dump-line=no"]
        valgrind += [f"--callgrind-out-file={folder}/profile", f"--vgdb-prefix={folder}/pipe"]
        process = subprocess.Popen([*valgrind, program, *flags], stderr=subprocess.PIPE, text=True)
        assert process.stderr
        try:
            log = ""
            while not (listening := re.search(r"listening on (\S+)", log)):
                if not (line := process.stderr.readline()):
                    sys.exit(f"{log}{program} did not start")
                log += line
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield Counted(listening[1], program, process.pid, Path(folder))
        finally:
            process.kill()
            process.wait()
