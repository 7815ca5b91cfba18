"""The manual's links resolve, and its commands, settings and traces exist. Select a page with `-k runbook.md`."""

import re
import shlex
from itertools import pairwise, takewhile
from urllib.parse import unquote, urlsplit

import pytest
import typer

from bramka.workers.cli import app
from bramka.workers.settings import Setting
from tests.docs.pages import PAGES, fences, name_of, parsed, tokens
from tests.processes import ROOT

COMMANDS = typer.main.get_command(app)
SHELLS = ("sh", "bash", "shell", "console")
ON_EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=name_of)
SOURCES = [file for folder in ("bramka", "workers", "activities") for file in (ROOT / folder).rglob("*.py")]


def anchors(page):
    titles = [title.content for token, title in pairwise(parsed(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@ON_EACH_PAGE
def test_relative_links_resolve(page):
    broken = []
    for token in tokens(page):
        url = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "other:")
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme or url.netloc:
            continue
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            broken.append(url.geturl())
    assert not broken


def problems(line):
    """What is wrong with the `bramka` commands in a line of shell."""
    for found in re.finditer(r"(?:^|[$|;&(]|\w=\S*|/bin/|\b(?:uv run|exec))\s*bramka +(.*)", line.strip()):
        lexer = shlex.shlex(found[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(takewhile(lambda word: word[:1] not in tuple("|;&<>()"), lexer))
        command = COMMANDS
        while hasattr(command, "commands") and words and words[0][:1].islower():
            if words[0] not in command.commands:
                if not any(param.param_type_name == "argument" for param in command.params):
                    yield f"no command {words[0]!r} in: {line}"
                break
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}
        for word in words:
            if (flag := re.match(r"\[?(--?[a-z][\w-]*)", word)) and flag[1] not in flags:
                yield f"no flag {flag[1]} in: {line}"


@ON_EACH_PAGE
def test_command_lines_name_real_commands_and_flags(page):
    lines = [line for fence in fences(page, *SHELLS) for line in fence.content.replace("\\\n", " ").splitlines()]
    lines += [token.content for token in tokens(page) if token.type == "code_inline"]
    assert not [problem for line in lines if not line.lstrip().startswith("#") for problem in problems(line)]


@pytest.mark.parametrize("line", ["bramka serve app.py", "$ A=1 bramka worker app.py --queue q", "x | bramka keys go"])
def test_a_wrong_command_line_is_noticed(line):
    assert list(problems(line))


def settings_in(files):
    return {name for file in files for name in re.findall(r"\bBRAMKA_(?!TEST_)[A-Z_]*[A-Z]\b", file.read_text())}


def test_the_settings_are_those_that_the_code_reads_and_the_pages_name():
    from bramka.workers.inbox.settings import VARIABLES

    read = settings_in(file for file in SOURCES if file != ROOT / "workers/settings.py") | {*VARIABLES}
    mistakes_that_the_inbox_names = {"BRAMKA_INBOX_HOST", "BRAMKA_INBOX_PORT"}
    assert read - mistakes_that_the_inbox_names == {name for name in Setting if name.startswith("BRAMKA_")}
    assert settings_in(PAGES) <= read


def test_the_guide_names_the_spans_attributes_and_the_metrics_that_the_code_has():
    guide, code = (ROOT / "docs/guides/monitoring.md").read_text(), (ROOT / "activities/telemetry.py").read_text()
    named = set(re.findall(r"`((?:bramka|gen_ai)\.[a-z_.]*)", guide))
    assert len(named) > 20 and [name for name in named if name not in code] == []


def test_each_page_that_a_source_file_names_exists():
    files = [*SOURCES, *ROOT.glob("deploy/**/*.yaml"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("examples/*/*.py")]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
