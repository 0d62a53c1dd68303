"""Seeded simulated tunes, kept as text so that a change in what the search does shows as a diff.

After a change that is meant to alter them: python -m tests.rigs.generated
"""

import pytest

from tests.rigs.snapshots import FOLDER, TUNES, summary


@pytest.mark.parametrize("name", TUNES)
def test_a_seeded_tune_gives_the_profile_that_it_gave_before(name):
    assert summary(TUNES[name]()) == (FOLDER / f"{name}.txt").read_text()
