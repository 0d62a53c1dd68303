import json
from dataclasses import replace
from pathlib import Path

import pytest

from tuner import InputError, load_profile
from tuner.store.encoding import to_json
from tuner.store.profiles import check_name, name_from, save_profile

# Written by a real run. Every later release must open it whole.
FORMAT_1 = Path(__file__).with_name("format-1.json")


def holds(opened, stored):
    """Whether every stored field came through. Later releases may add others."""
    if isinstance(stored, dict):
        return all(holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(opened, stored, strict=True))
    return opened == stored


def test_a_format_1_profile_opens_whole():
    profile = load_profile(FORMAT_1)
    assert profile.verdict == "faster"
    assert holds(json.loads(to_json(profile)), json.loads(FORMAT_1.read_text()))


def test_saving_adds_a_revision_and_the_name_finds_the_newest():
    first = load_profile(FORMAT_1)
    paths = [save_profile(replace(first, reason=str(number))) for number in range(11)]
    assert load_profile(paths[0]).reason == "0"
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
    name = save_profile(load_profile(FORMAT_1)).parent.name
    with pytest.raises(InputError, match=f"Saved profiles: {name}"):
        load_profile("other")


def test_a_name_cannot_leave_the_state_folder():
    assert check_name(name_from("../<b>Qwen3.5 Q4_K_M", "my work")) == "b-Qwen3.5-Q4_K_M-my-work"
    for name in ("../x", "..", "a/b", "", "*"):
        with pytest.raises(InputError):
            check_name(name)
