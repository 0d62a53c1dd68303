import pytest

from tests.rigs.fake_server import help_text
from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.command.pasted import split_command
from tuner.command.reading import read_template
from tuner.core.config import Scenario
from tuner.llama.build import parse_help

OLD_NGRAM = "--spec-type ngram-simple --spec-ngram-size-n 4 --spec-ngram-size-m 64 --draft-max 64"
NEW_NGRAM = "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 64"
OLD_DRAFT = "-md /d --draft-max 8"
NEW_DRAFT = "--spec-type draft-simple -md /d --spec-draft-n-max 8"
LOAD_MODE = help_text().replace("--mmap, --no-mmap", "--load-mode MODE ")


def translated(flags, text):
    build = parse_help("x", text)
    template, _ = read_template(build, split_command(f"x -m /m {flags}"), [], None)
    return " ".join(template.command(template.baseline, Scenario()).argv[3:])


@pytest.mark.parametrize(
    ("dialect", "flags", "expected"),
    [
        ("typed", OLD_NGRAM, NEW_NGRAM),
        ("typed", f"{OLD_DRAFT} -cd 512 --spec-replace a b", NEW_DRAFT),
        ("one-type", NEW_NGRAM, OLD_NGRAM),
        ("one-type", NEW_DRAFT, OLD_DRAFT),
        ("one-type", "--spec-type draft-simple -md /d", "-md /d"),
        ("one-type", "--spec-default -t 2", "-t 2 --spec-type ngram-mod"),
        ("model-only", NEW_DRAFT, OLD_DRAFT),
        ("model-only", "--spec-draft-model /d --spec-draft-ngl 3", "-md /d -ngld 3"),
        ("model-only", "--spec-type none", ""),
        ("typed", "--load-mode none", "--no-mmap"),
    ],
)
@needs_posix
def test_a_command_of_one_build_runs_on_another(dialect, flags, expected):
    assert translated(flags, help_text(dialect)) == expected


def test_memory_switches_become_a_load_mode():
    assert translated("--no-mmap --mlock -t 2", LOAD_MODE) == "-t 2 --load-mode mlock"


@pytest.mark.parametrize(
    ("dialect", "types"),
    [
        ("model-only", "ngram-mod"),
        ("one-type", "draft-mtp"),
        ("one-type", "ngram-mod,ngram-simple"),
    ],
)
def test_a_drafter_that_the_build_lacks_is_refused_by_name(dialect, types):
    with pytest.raises(InputError, match=f"`--spec-type {types}` from --from, and has nothing"):
        translated(f"--spec-type {types}", help_text(dialect))
