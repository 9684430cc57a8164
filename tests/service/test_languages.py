"""The examples in Go, Java and Ruby, by the commands that docs/languages.md gives for Debian."""

import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from snippet_runner import Reader
from snippets import parse

pytestmark = pytest.mark.release_only

#: Debian's libraries go with Debian's protoc, and not with the pinned one.
DEBIAN_PATH = "/usr/bin:/bin"
STEPS = [
    step for step in parse((ROOT / "docs/languages.md").read_text()) if step.kind == "tested by"
]
#: The list has a paragraph for what all need, and then one for each language.
COMMON, *OWN = (
    [line for line in paragraph.splitlines() if not line.startswith("#")]
    for paragraph in (ROOT / "client/examples/debian-packages.txt").read_text().split("\n\n")
)
PACKAGES = dict(zip(["Go", "Java", "Ruby"], OWN, strict=True))

#: Each runs in the example's shell, after it.
CHECKS = {
    "Go": 'gofmt -d main.go; test -z "$(gofmt -l main.go)"; go vet example.com/tensord',
    "Java": "python -c 'import xml.dom.minidom as xml; xml.parse(\"pom.xml\")'",
    "Ruby": 'for file in example.rb Gemfile; do test "$(ruby -wc $file 2>&1)" = "Syntax OK"; done',
}


def is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return Path("/usr/bin/dpkg-query").exists() and (
        subprocess.run(query, capture_output=True, text=True).stdout == "installed"
    )


def test_each_section_with_commands_is_run():
    assert {step.section for step in STEPS} == set(PACKAGES)
    assert {step.section for step in STEPS if step.shown} == set(PACKAGES)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("language", PACKAGES)
def test_the_example(language, start_cpu_server, tmp_path):
    if missing := [each for each in COMMON + PACKAGES[language] if not is_installed(each)]:
        give_up = pytest.fail if os.environ.get("REQUIRE_LANGUAGES") else pytest.skip
        give_up(f"{language} needs Debian's {', '.join(missing)}")
    with Reader(tmp_path, start_cpu_server, path=DEBIAN_PATH, patience=300) as reader:
        generated = shutil.ignore_patterns("v1", "target", "lib")
        shutil.copytree(ROOT / "protos", reader.folder / "protos")
        shutil.copytree(
            ROOT / "client/examples", reader.folder / "client/examples", ignore=generated
        )
        reader.run(
            "sh", "export GOPROXY=off; unset GOROOT GOFLAGS JAVA_TOOL_OPTIONS GEM_HOME GEM_PATH"
        )
        reader.follow(
            dataclasses.replace(step, kind="run") for step in STEPS if step.section == language
        )
        reader.run("sh", CHECKS[language])

        # The server's own account of what the example did.
        metrics = reader.server.metrics()
        for method, calls in {"Run": 2, "PutTensor": 1, "RunStream": 1}.items():
            assert metrics("tensord_requests_total", method=method, code="OK") == calls
        assert reader.server.client.list() == []


@pytest.mark.parametrize(
    ("generator", "declaration"),
    [
        ("csharp", "namespace Tensord.V1 {"),
        ("php", "namespace Tensord\\V1;"),
        ("objc", "@interface TSDRunRequest "),
    ],
)
def test_the_other_languages_stubs_have_their_names(tool, tmp_path, generator, declaration):
    sources = sorted(ROOT.glob("protos/tensord/v1/*.proto"))
    flags = [f"-I{ROOT / 'protos'}", f"--{generator}_out={tmp_path}"]
    subprocess.run([tool("protoc"), *flags, *sources], check=True)
    assert any(declaration in path.read_text() for path in tmp_path.rglob("*.*"))
