"""The manual's commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.rigs import generated
from tuner.cli.commands import command_names
from tuner.cli.parsing import parse
from tuner.core.errors import InputError

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("benchmarks/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

COMMAND = re.compile(r"(?:^(?:\$ )?|&& |\$\()(?:\S*bin/)?spectune ([^\n]+)", re.MULTILINE)
ENDS = {"|", "||", "&&", ";", ">", ">>", "&", ")"}
# What a synopsis leaves to the reader, where not any word would do.
PLACEHOLDERS = {"[OPTIONS]": "", "TARGET": "sh", "SHELL": "bash", "N": "1"}


def tokens_of(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def commands_in(page):
    for token in tokens_of(page):
        if token.type in ("fence", "code_inline"):
            text = re.sub(r"\\\n|\n +(?=\[)", " ", token.content)
            yield from ((line, token.type == "code_inline") for line in COMMAND.findall(text))


def words_of(line):
    """With every optional part of a synopsis given, and the first of each choice."""
    line = " ".join(PLACEHOLDERS.get(word, word) for word in line.split(" "))
    line = re.sub(r"(?<=\w)\|[\w|]+|\](\.\.\.)?|\[", "", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for word in lexer:
        if word in ENDS:
            return
        yield PLACEHOLDERS.get(word, word)


def problem_with(line, is_inline=False):
    words = list(words_of(line))
    split = words.index("--") if "--" in words else len(words)
    name = words[0] if words[0] in command_names() else None
    if {"--help", "--version"} & set(words):
        return None
    if not name and words[0].isalpha() and words[0].islower() and "--from" not in words:
        return f"{words[0]} would be taken for a model"
    try:
        parse(name, words[:split], words[split + 1 :])
    except InputError as error:
        # A sentence may name a command or a flag without what it needs.
        return None if is_inline and "requires an argument" in str(error) else str(error)
    return None


def anchors_in(page):
    tokens = tokens_of(page)
    titles = [tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_every_command_is_accepted_by_the_real_parser(page):
    problems = {line: problem_with(line, is_inline) for line, is_inline in commands_in(page)}
    assert {line: why for line, why in problems.items() if why} == {}


def test_the_manual_stays_short():
    assert len(MANUAL) <= 10
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 11_000


def test_the_manual_shows_every_subcommand():
    shown = {line.split()[0] for page in MANUAL for line, _ in commands_in(page)}
    assert set(command_names()) <= shown


@pytest.mark.parametrize(
    "line", ["report [--too html]", "report --to pdf", "optimise m.gguf", "m.gguf --seed many"]
)
def test_a_wrong_command_would_be_noticed(line):
    assert problem_with(line)


def test_the_help_page_and_the_tables_of_settings_are_what_the_code_gives():
    """To write them again: python -m tests.rigs.generated"""
    assert generated.HELP.read_text("utf-8").split() == generated.front_page().split()
    assert generated.MANUAL.read_text("utf-8") == generated.manual()


@each_page
def test_every_relative_link_leads_to_a_file_and_its_heading(page):
    links = [token.attrGet("href") or token.attrGet("src") for token in tokens_of(page)]
    broken = []
    for link in filter(None, links):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if ":" not in file and (
            not target.exists() or (anchor and anchor not in anchors_in(target))
        ):
            broken.append(link)
    assert broken == []
