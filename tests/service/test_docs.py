"""Runs every block of the README and docs/, and checks the outputs that they show."""

import functools
import json
import re
import subprocess

import pytest
import tomllib

from harness import ROOT
from snippet_runner import Reader
from snippets import parse

pytestmark = pytest.mark.release_only

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def pages_with(pattern):
    names = [name for name, text in PAGES.items() if re.search(pattern, text, re.MULTILINE)]
    return pytest.mark.parametrize("page", names)


@pages_with(r"^ *(```|~~~)")
def test_the_page_runs(page, start_cpu_server, tmp_path, tool, bin_dir):
    steps = parse(PAGES[page])
    for step in steps:
        if step.kind == "not run":
            check_without_running(step)
        elif step.kind == "tested by":
            name = page.rpartition("/")[2]
            assert name in (ROOT / step.argument).read_text(), f"{step.argument} ignores {page}"
    with Reader(tmp_path, start_cpu_server, [tool("grpcurl"), bin_dir / "tensorctl"]) as reader:
        reader.follow(steps)


def check_without_running(step):
    match step.language:
        case "sh":
            subprocess.run(["bash", "-n"], input=step.text, text=True, check=True)
            for path in re.findall(r"(?<![\w/-])(?:client|tests|scripts)/[\w./-]+", step.text):
                assert (ROOT / path).exists(), f"line {step.line}: there is no {path}"
        case "python":
            compile(step.text, f"the block at line {step.line}", "exec")
        case "json":
            json.loads(step.text)
        case "toml":
            tomllib.loads(step.text)


@pages_with(r"\./dev \w")
def test_its_dev_commands_exist(page):
    usage = subprocess.check_output([ROOT / "dev", "help"], text=True)
    commands = {"help", *re.findall(r"^  ([a-z-]+) ", usage, re.MULTILINE)}
    listed = re.search(r"^suites=\((.*)\)", (ROOT / "scripts/bench.sh").read_text(), re.MULTILINE)
    suites = {*listed[1].split(), *re.findall(r"^  bench ([a-z]+)", usage, re.MULTILINE)}
    for command, word in re.findall(r"\./dev ([a-z][\w-]*)(?: ([a-z]\w*))?", PAGES[page]):
        assert command in commands, f"./dev has no command {command}"
        if word and command == "bench":
            assert word in suites, f"./dev bench has no suite {word}"
    for script in re.findall(r"\./dev python (\w+/\S+\.py)", PAGES[page]):
        assert (ROOT / script).exists(), f"there is no {script}"


def prose_of(text):
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.MULTILINE | re.DOTALL)


@functools.cache
def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pages_with(r"\]\(")
def test_its_links_lead_somewhere(page):
    broken = []
    prose = re.sub(r"`[^`]*`", "", prose_of(PAGES[page]))
    for file, anchor in set(re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose)):
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []
