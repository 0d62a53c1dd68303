from dataclasses import replace
from pathlib import Path

from tests.rigs.profiles import real_profile
from tuner.store.profiles import save_profile


def test_the_latest_profile_is_reported_with_its_history_despite_a_broken_revision(spectune):
    save_profile(real_profile()).write_text("{")
    save_profile(real_profile())
    save_profile(replace(real_profile(), created="2027-01-01T00:00:00+00:00"))
    result = spectune("report", "--to", "html")
    assert (result.status, '<section id="history">' in result.out) == (0, True)
    assert "1.json is not a spectune profile" in result.err


def test_the_outputs_suffix_chooses_markdown_and_a_users_file_is_kept(spectune):
    save_profile(real_profile())
    Path("notes.md").write_text("mine")
    assert spectune("report", "--output", "notes.md").status == 2
    assert Path("notes.md").read_text() == "mine"
    result = spectune("report", "tiny-work", "--output", "notes.md", "--force")
    assert (result.status, result.out) == (0, "")
    assert Path("notes.md").read_text("utf-8") == spectune("report", "--to", "markdown").out


def test_with_no_profile_it_says_to_tune_first(spectune):
    result = spectune("report")
    assert (result.status, "Tune a model first" in result.err) == (2, True)


def test_a_variables_name_that_a_shell_would_run_never_reaches_the_copy_button(spectune):
    profile = real_profile()
    save_profile(replace(profile, baseline=replace(profile.baseline, env={"echo hi; A": "1"})))
    result = spectune("report")
    assert (result.status, result.out) == (2, "")
