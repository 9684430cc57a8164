"""Reads the code blocks of a Markdown page, and the comments that say what to do with them.

docs/development.md lists the markers.
"""

import re
import textwrap
from dataclasses import dataclass

RUNNABLE = ("sh", "console", "python", "pycon")
#: These describe the block below them.
MARKERS = ("output", "file", "request", "not run", "tested by")
#: These are steps of their own, which a reader does not see.
DIRECTIVES = ("setup", "serve", "download")

_PIECE = re.compile(
    r"^ *<!--(?P<comment>.*?)-->[ \t]*\n"
    r"|^(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n"
    r"(?P<text>.*?)(?:^ *(?P=fence)[ \t]*$\n?|(?P<unclosed>\Z))",
    re.MULTILINE | re.DOTALL,
)
_WORD = re.compile(rf"({'|'.join(MARKERS + DIRECTIVES)})(?::(.*)|(\n.*)|)", re.DOTALL)


class PageError(AssertionError):
    """The page is wrong, or says too little for it to be run."""


@dataclass
class Step:
    line: int
    section: str
    #: A marker, a directive, or "run".
    kind: str
    argument: str = ""
    language: str = ""
    text: str = ""
    #: What the page shows as its output.
    shown: str | None = None


def parse(page):
    """Returns the steps of a page's text, or raises PageError for a block that nothing covers."""
    steps, marker, section, end = [], None, "", 0
    for piece in _PIECE.finditer(page):
        line = page.count("\n", 0, piece.start()) + 1
        prose, end = page[end : piece.start()], piece.end()
        section = [section, *re.findall(r"^## (.*)", prose, re.MULTILINE)][-1]
        _check_prose(prose, line)
        if marker and (prose.strip() or piece["comment"] is not None):
            break
        if piece["comment"] is not None:
            if found := _WORD.fullmatch(piece["comment"].strip()):
                step = Step(line, section, found[1], (found[2] or "").strip())
                step.text = textwrap.dedent(found[3] or "")
                if not (step.kind == "output" or step.argument or step.text):
                    raise PageError(f"line {line}: '{step.kind}' needs a reason or an argument")
                if step.kind in MARKERS:
                    marker = step
                else:
                    steps.append(step)
            continue
        if piece["unclosed"] is not None:
            raise PageError(f"line {line}: the block is not closed")
        step, marker = marker or Step(line, section, "run"), None
        step.line, step.language = line, piece["language"].strip()
        step.text = re.sub(rf"^{piece['indent']}", "", piece["text"], flags=re.MULTILINE)
        if step.kind == "run" and step.language not in RUNNABLE:
            raise PageError(
                f"line {line}: a block of '{step.language}' cannot run; give it a marker"
            )
        if step.kind != "output":
            steps.append(step)
        elif steps and steps[-1].shown is None and _prints(steps[-1]):
            steps[-1].shown = step.text
        else:
            raise PageError(f"line {line}: this output follows no block that runs")
    if marker:
        raise PageError(f"line {marker.line}: no block follows '{marker.kind}'")
    _check_prose(page[end:], page.count("\n") + 1)
    return steps


def _check_prose(prose, next_line):
    if found := re.search(r"(?:\A\n|\n\n)(?: {4}|\t)|```+\w*$", prose, re.MULTILINE):
        line = next_line - prose.count("\n", found.end())
        raise PageError(f"line {line}: code that is indented or quoted would not be run; fence it")


def _prints(step):
    return step.kind in ("run", "request", "tested by")


def matches(shown, printed):
    """Whether they are alike, where `...` stands for anything and white space does not count."""
    # White space that keeps two words or numbers apart does count.
    shown, printed = (
        re.sub(r" (?!\w)|(?<!\w) ", "", " ".join(text.split())) for text in (shown, printed)
    )
    pattern = ".*?".join(re.escape(part) for part in shown.split("..."))
    return re.fullmatch(pattern, printed) is not None


def commands(transcript):
    """Yields each `$ command` of a console block, with the output that is shown for it."""
    before, *entries = re.split(r"^\$ ", transcript, flags=re.MULTILINE)
    if before.strip() or not entries:
        raise PageError("a console block begins with '$ '")
    for entry in entries:
        command, *rest = entry.splitlines(keepends=True)
        while rest and _continues(command):
            command += rest.pop(0)
        yield command, "".join(rest)


def _continues(command):
    if document := re.search(r"<<-?\s*'?(\w+)", command):
        return not command.endswith(f"\n{document[1]}\n")
    bare = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\[^\n]|(?<=\s)#.*""", "_", command)
    return bool(re.search(r"""['"]|(\\|\||&&)\s*\Z""", bare))


def print_comments(code):
    """The outputs that a Python block shows, as in `print(x.shape)  # (2, 3)`, by line number."""
    found = (re.fullmatch(r"\s*print\(.*?\)  +# (.*)", line) for line in code.splitlines())
    return {number: each[1] for number, each in enumerate(found, 1) if each}
