import pytest

from tuner.core.measurement import Flaw
from tuner.llama.client import find_flaw

SENTENCE = "I should look at the file once more, to be quite sure that nothing in it was missed. "


@pytest.mark.parametrize(
    ("content", "thinking", "flaw"),
    [
        (" ".join(map(str, range(200))), "", None),
        ("Done.", "Let me see", None),
        (" \n", "", Flaw.EMPTY),
        ("", "Let me see", Flaw.ENDS_IN_THINKING),
        ("It began well. " + "And so it goes. " * 20 + "And so", "", Flaw.LOOPS),
        (f"So. {SENTENCE * 4}", "", Flaw.LOOPS),
        (f"So. {SENTENCE * 3}", "", None),
    ],
)
def test_replies_that_would_mislead_are_recognised(content, thinking, flaw):
    assert find_flaw(content, thinking) is flaw
