"""The test of the docs notices a page that is wrong."""

import pytest

from snippet_runner import Reader
from snippets import PageError, commands, matches, parse

pytestmark = pytest.mark.release_only


def block(language, text, marker=None):
    return (f"<!-- {marker} -->\n" if marker else "") + f"```{language}\n{text}\n```\n\n"


@pytest.fixture
def follow(server, tmp_path, tool):
    with Reader(tmp_path, lambda *flags: server, [tool("grpcurl")]) as reader:
        yield lambda page: reader.follow(parse(page))


def test_blocks_share_their_folder_and_their_names(follow, tmp_path):
    follow(
        block("text", "7", "file: in/n")
        + block("sh", "n=$(cat in/n); yes | head -1")
        + "<!-- setup\nfactor = 6\n-->\n"
        + block("python", "n = int(open('in/n').read())\nprint(n * factor)  # 42")
        + block("pycon", ">>> n + 1\n8")
        + block("sh", "false", "not run: it fails")
        + block("console", "$ cat none\ncat: none: ...\n$ echo $n \\\n  >out")
    )
    assert (tmp_path / "work/out").read_text() == "7\n"


WRONG_PAGES = {
    "cannot run; give it a marker": block("json", "{}"),
    "needs a reason": block("sh", "true", "not run:"),
    "no block follows": "<!-- not run: why -->\nProse.\n" + block("sh", "true"),
    "line 3: code that is indented": "Run:\n\n    false\n",
    "line 1: code that is indented or quoted": "> ```sh\n> false\n> ```\n",
    "not closed": "```sh\ntrue\n",
    "follows no block": block("sh", "true", "not run: why") + block("text", "1", "output"),
    r"line 1: this failed:\nfalse\ntrue": block("sh", "false\ntrue"),
    r"this failed:\nfalse \| cat": block("sh", "false | cat"),
    r"this failed:\nexit 0": block("sh", "exit 0"),
    r"this failed:\ncat none": block("console", "$ cat none\n..."),
    r"shows\n2\n\nbut it printed\n1": block("sh", "echo 1") + block("text", "2", "output"),
    "for echo 1": block("console", "$ echo 1\n2"),
    "ZeroDivisionError": block("python", "1 / 0"),
    "shows '2', but it printed '1": block("python", "print(2)\nprint(1)  # 2"),
    "Expected": block("pycon", ">>> 1\n2"),
    "NotFound": block("json", '{"op": "none"}', "request: Run"),
    "builds the project": block("sh", "./dev serve"),
    "pip would change": block("sh", "pip --version"),
    # These only print, so that nothing is reached should the check fail.
    "host:50051 is not": block("sh", "echo host:50051"),
    "unix:/a.sock is not": block("sh", "echo unix:/a.sock"),
    "192.0.2.1 is not": block("sh", "echo 192.0.2.1"),
    "https://example.com is not": block("sh", "echo https://example.com"),
}


@pytest.mark.parametrize("complaint", WRONG_PAGES)
def test_a_wrong_page_fails(follow, complaint):
    with pytest.raises(PageError, match=complaint):
        follow(WRONG_PAGES[complaint])


def test_python_connects_to_no_other_server(follow, start_cpu_server):
    port = start_cpu_server().address.rpartition(":")[2]
    with pytest.raises(PageError, match=f"localhost:{port} is not the test's server"):
        follow(block("python", f"import tensord\ntensord.connect('localhost:' + '{port}')"))


def test_shown_output_is_free_only_in_its_layout_and_its_dots():
    assert matches('{"a": [1, 2], ...}', '{\n  "a": [\n 1,\n 2\n ],\n "b": 3\n}\n')
    assert not matches("[1 2]", "[12]")
    assert not matches("1.5", "125")
    assert not matches("one", "one two")
    assert not matches("", "anything")


def test_a_command_goes_on_while_a_quote_or_a_document_is_open():
    transcript = "$ echo 'a\nb' # it's\na\nb\n$ cat <<'END'\nc\nEND\nc\n"
    assert list(commands(transcript)) == [
        ("echo 'a\nb' # it's\n", "a\nb\n"),
        ("cat <<'END'\nc\nEND\n", "c\n"),
    ]
