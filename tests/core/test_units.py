import pytest

from tuner import InputError
from tuner.core.units import count, duration, parse_budget


@pytest.mark.parametrize(
    ("budget", "seconds"),
    [("auto", None), ("90s", 90), ("5m", 300), ("1.5M", 90), ("1h 30min", 5400), (45, 45)],
)
def test_a_budget_is_read_as_seconds(budget, seconds):
    assert parse_budget(budget) == seconds


@pytest.mark.parametrize("budget", ["", "5", "0m", "-3m", "soon", 0, float("nan"), float("inf")])
def test_a_budget_that_is_no_length_of_time_is_refused(budget):
    with pytest.raises(InputError, match="such as 90s"):
        parse_budget(budget)


def test_durations_and_counts_read_naturally():
    assert [duration(s) for s in (9.4, 120, 125)] == ["9s", "2m", "2m05s"]
    assert [count(1, "launch"), count(2, "launch"), count(0, "slot")] == [
        "1 launch",
        "2 launches",
        "0 slots",
    ]
