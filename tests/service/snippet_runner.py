"""Follows a page as its reader would: one shell, one Python and one server, in an empty folder."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, environment, wait_until
from shared_folder import shared_folder
from snippets import PageError, commands, matches

LOOPBACK = re.compile(r"\b(?:localhost|127\.0\.0\.1):(\d+)")
METRICS_PORT = "9464"
#: A host and port, a numeric address, a socket or a URL.
ADDRESS = re.compile(
    r"[\w.-]*[a-zA-Z\]][\w.-]*:(?:\d{4,5}|443|80)\b(?![\],.])|(?<![\w.])\d+(?:\.\d+){3}\b"
    r"|\bunix(?:-abstract)?:\S+|\b[a-z+]+://[\w\[/]\S*"
)

# Any failing command ends the shell, except one whose reader, such as `head`, had seen enough.
STRICT_SHELL = """set -Euo pipefail
trap 'status=$?; ((status == 141)) || { echo "[$BASH_COMMAND: $status]" >&2; exit 1; }' ERR
"""

# The checkout's own ./dev would install and build.
DEV = """#!/usr/bin/env bash
case $1 in
  exec) exec "${{@:2}}" ;;
  python) [[ -f {root}/$2 ]] && exec python {root}/"$2" "${{@:3}}"; exec python "${{@:2}}" ;;
esac
echo "./dev $1 builds the project: mark its block 'not run'" >&2
exit 1
"""

PIP = """#!/bin/sh
echo "pip would change the test's Python: mark its block 'not run'" >&2
exit 1
"""


class Interpreter:
    """A process that answers each line of its input with a status."""

    def __init__(self, command, folder, env):
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def ask(self, line, patience):
        """Returns the status, or None if the process has ended."""
        print(line, file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], patience)[0]:
            raise PageError(f"it did not end within {patience} s")
        answer = self._process.stdout.readline()
        return int(answer) if answer else None

    def close(self):
        """Also ends what the page left running in the background."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


class Reader:
    """`follow(steps)` runs them in `folder`, against a server from `start_server(*flags)`.

    `programs` are put on the path, before the folders of `path`.
    """

    def __init__(self, scratch, start_server, programs=(), path=os.defpath, patience=PATIENCE):
        self.folder, self._scratch = scratch / "work", scratch
        self._start_server, self._path, self._patience = start_server, path, patience
        self._server, self._interpreters, self._count = None, {}, 0
        self._folders = contextlib.ExitStack()
        self.folder.mkdir()
        (scratch / "bin").mkdir()
        for program in map(Path, programs):
            (scratch / "bin" / program.name).symlink_to(program)
        python = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
        scripts = {"bin/python": python, "bin/python3": python, "bin/pip": PIP}
        scripts["work/dev"] = DEV.format(root=shlex.quote(str(ROOT)))
        for name, text in scripts.items():
            (scratch / name).write_text(text)
            (scratch / name).chmod(0o755)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._close_interpreters()
        self._folders.close()

    @property
    def server(self):
        if self._server is None:
            self._serve([])
        return self._server

    def follow(self, steps):
        for step in steps:
            try:
                self._take(step)
            except PageError as error:
                raise PageError(f"line {step.line}: {error}") from None

    def _take(self, step):
        match step.kind:
            case "not run" | "tested by":
                pass
            case "download":
                _download(*step.argument.split())
            case "serve":
                self._close_interpreters()
                flags = step.argument.replace("$PWD", str(self.folder))
                if "$SHM" in flags:
                    flags = flags.replace("$SHM", str(self._folders.enter_context(shared_folder())))
                self._serve(shlex.split(flags))
            case "file":
                path = self.folder / step.argument
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self._localised(step.text))
            case "request":
                method = f"tensord.v1.TensorService/{step.argument}"
                call = f"grpcurl -plaintext -d {shlex.quote(step.text)} localhost:50051 {method}"
                self._compare(step.shown, self.run("sh", call))
            case "setup":
                self.run("python", step.text or step.argument)
            case "run" if step.language == "console":
                for command, shown in commands(step.text):
                    self._run_shown(command, shown)
            case "run":
                self._compare(step.shown, self.run(step.language, step.text))

    def run(self, language, code):
        """Returns what the code printed, or raises PageError if it failed."""
        status, printed = self._execute(language, code)
        if status != 0:
            raise PageError(f"this failed:\n{code}\n{printed}")
        return printed

    def _run_shown(self, command, shown):
        status, printed = self._execute("console", command)
        # A command may fail where the page shows its complaint.
        if status is None or (status != 0 and not shown.replace("...", "").strip()):
            raise PageError(f"this failed:\n{command}\n{printed}")
        self._compare(shown, printed, f"for {command}")

    def _compare(self, shown, printed, what=""):
        if shown is not None and not matches(self._substituted(shown), printed):
            raise PageError(f"{what}the page shows\n{shown}\nbut it printed\n{printed}")

    def _execute(self, language, code):
        self._count += 1
        path = self._scratch / f"block{self._count}.{language}"
        path.write_text(self._localised(code))
        quoted = shlex.quote(str(path))
        source = f"source {quoted} </dev/null >{quoted}.out 2>&1"
        if language in ("python", "pycon"):
            driver = Path(__file__).with_name("snippet_python.py")
            status = self._interpreter(sys.executable, driver).ask(path, self._patience)
        else:
            # Left of `&&`, a failure does not end the shell.
            line = f"{STRICT_SHELL}{source}" + (" && :" if language == "console" else "")
            status = self._interpreter("bash").ask(f"{line}; echo $?", self._patience)
            status = 0 if status == 128 + signal.SIGPIPE else status
        outputs = (Path(f"{path}.out"), Path(f"{path}.err"))
        return status, "".join(
            each.read_text(errors="replace") for each in outputs if each.exists()
        )

    def _substituted(self, text):
        def address(found):
            return self.server.metrics_address if found[1] == METRICS_PORT else self.server.address

        return LOOPBACK.sub(address, text)

    def _localised(self, code):
        """Returns the code with the test's addresses, and refuses code that has any other."""
        bare = re.sub(r"(^|\s)# .*", "", code, flags=re.MULTILINE)
        if other := ADDRESS.search(re.sub(rf"(http://)?{LOOPBACK.pattern}", " ", bare)):
            raise PageError(f"{other[0]} is not the test's server; mark the block 'not run'")
        return self._substituted(code)

    def _serve(self, flags):
        server = self._server = self._start_server("--threads", 2, *flags)
        wait_until(lambda: server.health() == "SERVING", "the server is ready")

    def _interpreter(self, *command):
        if command not in self._interpreters:
            settings = {
                "PATH": f"{self._scratch / 'bin'}:{self._path}",
                "PYTHONPATH": ":".join(
                    str(ROOT / each) for each in ("client/python", "bench/models")
                ),
                "TENSORD_ADDRESS": self.server.address,
                "TMPDIR": str(self._scratch),
                "XDG_STATE_HOME": str(self._scratch / "state"),
            }
            self._interpreters[command] = Interpreter(command, self.folder, environment(settings))
        return self._interpreters[command]

    def _close_interpreters(self):
        while self._interpreters:
            self._interpreters.popitem()[1].close()


def _download(model, file):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(model, file)
    except Exception as error:  # The hub's errors share no base with those of its HTTP library.
        reason = " ".join(str(error).split())
        pytest.skip(f"the rest of the page needs {model}, which cannot be downloaded: {reason}")
