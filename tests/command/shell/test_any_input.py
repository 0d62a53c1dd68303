"""Damaged commands give a reading or a one-line refusal, and printed ones read back."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.command.shell.test_scripts import SCRIPTS, SWAP
from tests.rigs.fake_server import help_text
from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.command.pasted import split_command
from tuner.command.reading import read_template, stated_scenario
from tuner.core.command import Command
from tuner.core.config import Config, Scenario
from tuner.export.shell import shell_command
from tuner.llama.build import parse_help

BUILDS = [parse_help("x", help_text(name)) for name in ("typed", "one-type", "model-only", "fork")]
SEEDS = [
    *SCRIPTS.values(),
    SWAP,
    "version = 1\n[*]\nc = 512\nmmap = off\n[one]\nmodel = one.gguf ; mine\ndraft-max = 4\n",
    "LLAMA_ARG_CTX_SIZE=9 env -u A numactl -i all llama serve -m m -np 2 --api-key $K >log 2>&1 &",
    "x -m m -md d --spec-type ngram-mod,draft-simple --spec-draft-n-max 3 --load-mode none",
    "docker run --rm -v /a:/b -e HF_TOKEN=t image -m /b/m.gguf",
]
PIECES = [
    *"'\"`$%^&|;<>(){}[]#\\\n\t =,@~!-:\0\x1b\ud800\udc80\u2019\u00b2",
    *("$(", "${", "$env:", "@(", "%~dp0", "`u{", "$'\\", "cd ", "set ", "if ", "env ", "export "),
]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(text)))
        piece = draw(st.sampled_from(["", *PIECES]) | st.text(max_size=3))
        text = text[:at] + piece + text[at + draw(st.sampled_from([0, 0, 1, 5, 999])) :]
    return text


@settings(max_examples=600)
@given(damaged(), st.sampled_from(BUILDS), st.sampled_from([None, "one.gguf"]))
def test_a_damaged_command_is_read_or_refused_in_one_line(text, build, model):
    try:
        template, notes = read_template(build, split_command(text, model), [], model)
        stated_scenario(template, None)
        said = shell_command(template.command(template.baseline, Scenario())) + "".join(notes)
    except InputError as refusal:
        said = str(refusal)
    assert said
    assert "\0" not in said


@pytest.mark.parametrize("start", ["x ", "& x ", "@echo off\nx "])
@pytest.mark.parametrize("piece", ["'", '"', "\\", "%a", "$(", "${", "(", "^\n", " ", "a=1;", "<#"])
def test_a_long_run_of_one_piece_does_not_hang(start, piece):
    try:
        command = split_command(start + piece * 20_000)
    except InputError:
        return
    assert command.program == "x"


CHARACTERS = st.characters(exclude_characters="\0", exclude_categories=["Cs"])
TEXT = st.lists(
    st.sampled_from([p for p in PIECES if p not in "\0\ud800"] + ["%PATH%", "${PORT}", "D:\\"])
    | st.text(CHARACTERS, max_size=3),
    max_size=4,
).map("".join)


@pytest.mark.parametrize("shell", ["posix", "cmd", "powershell"])
@settings(max_examples=100)
@given(
    values=st.lists(TEXT, max_size=3),
    env=st.dictionaries(st.just("GGML_X"), TEXT.filter(bool)),
    unset=st.sampled_from([[], ["LLAMA_ARG_A", "LLAMA_ARG_B"]]),
    requires=st.sampled_from([[], ["LLAMA_API_KEY"]]),
    start=st.sampled_from([["/l/srv"], ["/a=b c/srv"], ["nice", "-n", "1", "C:\\A I\\srv.exe"]]),
)
@needs_posix
def test_a_printed_command_reads_back_the_same(shell, values, env, unset, requires, start):
    flags = [word for value in values for word in ("-a", value)]
    printed = Command([*start, *flags], env, unset, requires, Config("m"), len(start) - 1, shell)
    line = shell_command(printed)
    read = split_command(line)
    assert line.isprintable()
    assert [*read.wrapper, read.program, *read.words] == printed.argv
    assert (read.variables, sorted(read.unset)) == (env | dict.fromkeys(requires, ""), unset)
    assert shell_command(replace(printed, shell=read.shell)) == line
