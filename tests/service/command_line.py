"""Runs tensorctl as a user does: in a folder, and with no environment of the build's."""

import contextlib
import json
import os
import pty
import subprocess
from dataclasses import dataclass

from harness import PATIENCE, SANITIZER_REPORT


@dataclass
class Outcome:
    code: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    def json(self):
        return json.loads(self.stdout)


class Ctl:
    """`ctl("ls")` runs it against the server at `address`, and asserts the exit code."""

    def __init__(self, bin_dir, address, folder):
        self.program = bin_dir / "tensorctl"
        self.folder = folder
        self.env = {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")}
        self.env |= {"TENSORD_ADDRESS": address, "TMPDIR": str(folder)}

    @contextlib.contextmanager
    def start(self, *words, env=None, under=(), **options):
        """Gives the running process. Options are those of Popen.

        `under` is a command that sets limits or signals and then becomes tensorctl. A `preexec_fn`
        would need a fork, which can hang beside gRPC's threads.
        """
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*under, self.program, *(w if isinstance(w, bytes) else str(w) for w in words)]
        with subprocess.Popen(
            command, cwd=self.folder, env=self.env | (env or {}), **(pipes | options)
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *words, stdin=b"", code=0, **options):
        """With `code=None`, any exit code will do."""
        with self.start(*words, **options) as process:
            out, err = process.communicate(stdin, timeout=PATIENCE)
        outcome = Outcome(process.returncode, out, (err or b"").decode())
        assert not SANITIZER_REPORT.search(outcome.err), outcome.err
        assert code in (None, outcome.code), f"{words} exited with {outcome.code}: {outcome.err}"
        return outcome

    def on_terminal(self, *words, streams=("stderr",)):
        """Returns the exit code, and what a terminal got of these streams."""
        screen, terminal = pty.openpty()
        shown = b""
        with self.start(*words, **dict.fromkeys(streams, terminal)) as process:
            os.close(terminal)
            # Reading fails once the other side is closed.
            with contextlib.suppress(OSError):
                while piece := os.read(screen, 65536):
                    shown += piece
            os.close(screen)
            return process.wait(PATIENCE), shown.decode()
