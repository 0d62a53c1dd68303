from dataclasses import replace

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.rigs.processes import needs_posix
from tests.rigs.profiles import real_profile
from tests.rigs.results import HOSTILE, full_profile
from tuner.core.wording import rate
from tuner.export.shell import shell_command
from tuner.report.markdown import markdown_report

PROFILE = real_profile()
MARKS = [*"\\`*_[]()<>&|~$@#!a", "```", "www.", "&amp;", "@a", " a"]


def parsed(profile):
    return (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown_report(profile))
    )


def texts(tokens):
    return [
        "".join(c.content for c in token.children) for token in tokens if token.type == "inline"
    ]


def test_it_is_short_and_holds_the_verdict_both_speeds_the_command_and_the_setting():
    profile = full_profile()
    text, race = markdown_report(profile), profile.confirmation
    assert len(text.splitlines()) <= 32
    assert f"{profile.speedup.estimate:.2f}" in text.splitlines()[0]
    assert (
        f"| Before: no drafter | {rate(race.baseline_speed.generation_tokens_per_second)} |" in text
    )
    assert f"\n{shell_command(profile.recommended)}\n" in text
    assert all(fact in text for fact in ("Build: 9222", "Linux, 8 cores", "edits 2.25", "Cliff"))


@needs_posix
@example(HOSTILE)
@example("a\\|@a|`b")
@given(st.lists(st.sampled_from(MARKS), min_size=1, max_size=8).map(lambda s: "x" + "".join(s)))
def test_a_file_name_stays_text_in_the_table_the_list_and_the_command(name):
    config = replace(PROFILE.baseline.config, model=f"/m/{name}", quant=name)
    command = replace(PROFILE.baseline, config=config, argv=["llama-server", "-m", config.model])
    tokens = parsed(replace(PROFILE, baseline=command, recommended=command, reason=f"Of {name}."))
    assert {f"Yours: {name}, no drafter", f"Model: {name}", f"Of {name}."} <= set(texts(tokens))
    assert [t.content for t in tokens if t.type == "fence"] == [shell_command(command) + "\n"]
    kinds = {child.type for token in tokens for child in token.children or ()}
    assert kinds <= {"text", "code_inline", "strong_open", "strong_close"}
