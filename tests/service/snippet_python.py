"""Runs the Python blocks of one page in one namespace.

Each line of its input names a file, and is answered with 0 or 1. What the block printed is then in
FILE.out, and why it failed in FILE.err.
"""

import builtins
import contextlib
import doctest
import io
import os
import sys
import traceback
import types
from pathlib import Path

import grpc

from snippets import PageError, matches, print_comments


def only_the_tests_server(connect):
    def checked(target, *args, **options):
        if target != os.environ["TENSORD_ADDRESS"]:
            raise PageError(f"{target} is not the test's server")
        return connect(target, *args, **options)

    return checked


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return matches(want, got)


def run_transcript(path, names):
    test = doctest.DocTestParser().get_doctest(path.read_text(), {}, path.name, str(path), 0)
    test.globs = names
    report = io.StringIO()
    results = doctest.DocTestRunner(Checker(), verbose=False).run(
        test, out=report.write, clear_globs=False
    )
    if results.failed or not results.attempted:
        raise PageError(report.getvalue() or "the block has no >>>")


def run_code(path, names):
    code, printed = path.read_text(), {}

    def noting_print(*values, **options):
        text = io.StringIO()
        builtins.print(*values, **{**options, "file": text})
        builtins.print(text.getvalue(), end="", file=options.get("file"))
        caller = sys._getframe(1)
        if caller.f_code.co_filename == str(path):
            printed.setdefault(caller.f_lineno, text.getvalue())

    names["print"] = noting_print
    exec(compile(code, str(path), "exec"), names)
    for line, shown in print_comments(code).items():
        if line not in printed or not matches(shown, printed[line]):
            raise PageError(f"the page shows {shown!r}, but it printed {printed.get(line)!r}")


def main():
    for module in (grpc, grpc.aio):
        for name in ("insecure_channel", "secure_channel"):
            setattr(module, name, only_the_tests_server(getattr(module, name)))
    # The blocks and their children must reach neither of this process's pipes.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    names = vars(types.ModuleType("__main__"))
    for request in requests:
        path = Path(request.rstrip("\n"))
        with open(f"{path}.out", "w") as out, contextlib.redirect_stdout(out):
            try:
                (run_transcript if path.suffix == ".pycon" else run_code)(path, names)
                status = 0
            except Exception:
                Path(f"{path}.err").write_text(traceback.format_exc())
                status = 1
        print(status, file=answers)


if __name__ == "__main__":
    main()
