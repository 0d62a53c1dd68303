import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.profiles import REAL_PROFILE, real_profile
from tuner import InputError, load_profile
from tuner.store.encoding import to_json
from tuner.store.profiles import check_name, list_profiles, load_history, name_from, save_profile

# Written by a real run. Every later release must open it whole.


def holds(opened, stored):
    """Whether every stored field came through. Later releases may add others."""
    if isinstance(stored, dict):
        return all(holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(opened, stored, strict=True))
    return opened == stored


def test_a_format_1_profile_opens_whole():
    profile = real_profile()
    assert profile.verdict == "faster"
    assert holds(json.loads(to_json(profile)), json.loads(REAL_PROFILE.read_text()))


def test_saving_adds_a_revision_and_the_name_finds_the_newest():
    first = real_profile()
    paths = [save_profile(replace(first, reason=str(number))) for number in range(11)]
    assert load_profile(paths[0]).reason == "0"
    Path(first.name).write_text("#!/bin/sh")
    assert load_profile(first.name).reason == "10"


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 2}', "Upgrade"), ('{"format": 1}', "not a spectune"), ("{", "not a spectune")],
)
def test_a_file_that_is_no_profile_of_ours_is_refused(content, message):
    Path("p.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_profile("p.json")


def test_a_missing_profile_is_reported_with_those_that_exist():
    with pytest.raises(InputError, match="no profile"):
        load_profile()
    name = save_profile(real_profile()).parent.name
    with pytest.raises(InputError, match=f"Saved profiles: {name}"):
        load_profile("other")


def test_a_name_cannot_leave_the_state_folder():
    assert check_name(name_from("../<b>Qwen3.5 Q4_K_M", "my work")) == "b-Qwen3.5-Q4_K_M-my-work"
    for name in ("../x", "..", "a/b", "", "*"):
        with pytest.raises(InputError):
            check_name(name)


def test_a_damaged_revision_is_reported_and_hides_no_other():
    profile, problems = real_profile(), []
    paths = [save_profile(replace(profile, name=n, reason=str(i))) for i, n in enumerate("bbbac")]
    paths[1].write_text("{")
    paths[4].write_text('{"format": 2}')
    assert [(p.name, p.reason) for p in list_profiles(problems.append)] == [("a", "3"), ("b", "2")]
    assert [p.reason for p in load_history("b", problems.append)] == ["0", "2"]
    assert "Upgrade" in problems[0]
    assert str(paths[1]) in problems[1]


def test_an_imported_profile_cannot_name_a_path():
    Path("p.json").write_text(to_json(replace(real_profile(), name="../x")))
    with pytest.raises(InputError, match="not a spectune profile"):
        load_profile("p.json")


def test_saves_at_the_same_moment_each_get_a_revision():
    profile = real_profile()
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(save_profile, [profile] * 6))) == 6
    assert len(load_history(profile.name)) == 6


def test_a_write_that_runs_out_of_room_leaves_no_trace():
    resource = pytest.importorskip("resource")
    profile = real_profile()
    folder = save_profile(profile).parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_profile(profile)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
