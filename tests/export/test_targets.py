from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.exported import MEASURED, export, profile_with
from tests.rigs.processes import needs_posix
from tuner import InputError, load_profile
from tuner.core.profile import Verdict
from tuner.export.targets import TARGETS

KEYLESS = ["preset", "ollama", "lmstudio"]


def test_the_json_export_opens_as_the_same_profile():
    Path("p.json").write_text(export(MEASURED, "json").text)
    assert load_profile("p.json") == MEASURED


def test_another_point_is_exported_without_the_winners_claims():
    Path("p.json").write_text(export(MEASURED, "json", pick="balanced").text)
    picked = load_profile("p.json")
    assert picked.recommended.argv == MEASURED.pareto[1].argv
    assert (picked.verdict, picked.speedup, picked.confirmation) == ("unconfirmed", None, None)
    assert (picked.changes.added, picked.proof) == ([["-ngl", "6"]], None)


@pytest.mark.parametrize(
    ("pick", "warnings"),
    [
        ("fastest", []),
        ("smallest", ["one launch"]),
        ("3", ["one launch", "not tested with a full"]),
    ],
)
def test_a_pick_warns_of_what_was_not_shown(pick, warnings):
    notes = export(MEASURED, "sh", pick=pick).notes
    assert all(word in note for word, note in zip(warnings, notes, strict=True))


def test_an_unconfirmed_answer_is_exported_with_a_warning():
    assert "unconfirmed" in export(replace(MEASURED, verdict=Verdict.UNCONFIRMED), "sh").notes[0]


@pytest.mark.parametrize("target", KEYLESS)
@pytest.mark.parametrize(
    "profile",
    [
        profile_with("/s -m /m", requires=["LLAMA_API_KEY"]),
        profile_with("/s -m /m --api-key-file k"),
    ],
)
def test_a_target_that_cannot_insist_on_a_key_is_refused_unless_asked_for(profile, target):
    with pytest.raises(InputError, match="--without-key"):
        export(profile, target)
    assert "API key" in export(profile, target, without_key=True).notes[0]


@pytest.mark.parametrize(
    "profile",
    [
        profile_with("/s", name="x\ntouch ran"),
        profile_with("/s", env={"A=1; touch ran; B": "1"}),
        profile_with("/s", unset=["$(touch ran)"]),
        profile_with("/s", requires=["A}$(touch ran)"]),
        profile_with("/s", requires=["LLAMA_API_KEY"], unset=["LLAMA_API_KEY"]),
        profile_with("/s --api_key hunter2"),
        profile_with("/s", env={"LLAMA_API_KEY": "hunter2"}),
        profile_with(["/s", "a\0b"]),
        profile_with(["/s", "\ud800"]),
        profile_with("-c /s"),
        profile_with([]),
    ],
)
@needs_posix
def test_a_profile_that_no_run_could_have_written_is_refused_by_every_target(profile):
    for target in TARGETS:
        with pytest.raises(InputError) as refusal:
            export(profile, target)
        assert "hunter2" not in str(refusal.value)
