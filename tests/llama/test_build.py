import pytest

from tests.rigs.fake_server import help_text
from tuner.core.settings import DRAFTERS
from tuner.llama.build import parse_help, probe_build
from tuner.llama.drafters import settings_of, supports
from tuner.llama.environment import probing_environment

ARITIES = {"-m": 1, "-kvu": 0, "-fa": 1, "-ot": 1, "-hf": 1, "--control-vector-layer-range": 2}


def check_reading(build):
    assert {name: build.flags[name].arity for name in ARITIES} == ARITIES
    assert build.flags["--ctx-size"] is build.flags["-c"] is build.variables["LLAMA_ARG_CTX_SIZE"]
    assert "--draft-max" in build.flags
    assert not build.accepts("--draft-max")
    assert {"draft-simple", "draft-mtp", "ngram-mod"} <= build.drafter_types


def test_help_gives_names_arities_variables_and_removals():
    check_reading(parse_help("llama-server", help_text()))


@pytest.mark.live
def test_the_real_help_reads_the_same_despite_a_stale_variable(real_server, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_DRAFT_MAX", "16")
    build = probe_build(str(real_server), probing_environment({}))
    check_reading(build)
    for kind in DRAFTERS.keys() - {"draft-dflash"}:
        settings = set(DRAFTERS[kind])
        assert supports(build, kind)
        assert settings_of(build, kind).keys() == settings


def test_a_forks_indented_entries_are_read_but_not_the_examples_under_them():
    text = (
        "general:\n\n"
        "  -h,    --help, --usage          print usage\n"
        "         --version                show the version\n"
        "  --spec-type SPEC[:k=v,...]      a stage\n"
        "                                  --example ngram-mod:n_max=64\n"
    )
    flags = parse_help("llama-server", text).flags
    assert list(flags) == ["-h", "--help", "--usage", "--version", "--spec-type"]
