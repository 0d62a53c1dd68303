import math

import pytest

from benchmarks.confirmation import (
    Conditions,
    confirmations,
    coverage,
    equal_gains,
    pooled_gain,
    varied_gains,
    win_rate,
)
from tuner.search.decide.statistics import compare


@pytest.mark.parametrize("conditions", [Conditions(), Conditions(600, 0.05, 0.02)])
def test_equal_configs_are_called_faster_no_more_than_the_nominal_rate(conditions):
    results = confirmations(equal_gains(), 2000, conditions)
    assert all(results)
    assert win_rate(results) <= 0.07


def test_a_real_gain_that_varies_between_prompts_is_mostly_confirmed_or_called_likely():
    gains = varied_gains(1.5)
    assert (min(gains.values()), max(gains.values())) == (0.5, 5)
    assert pooled_gain(gains) == pytest.approx(1.5)
    results = confirmations(gains, 2000, Conditions())
    assert win_rate(results) >= 0.6
    assert sum(result.is_likely for result in results) >= 0.8 * len(results)
    assert coverage(results, 1.5) >= 0.85


def test_the_margin_is_students_t_on_the_anchors_spread():
    baseline = [{"anchor": 2 * math.exp(wobble)} for wobble in (-0.1, 0, 0.1)]
    finalist = [{"anchor": launch["anchor"] / 2} for launch in baseline]
    result = compare(baseline, finalist, ["anchor"])
    assert (result.is_win, result.launch_noise) == (True, pytest.approx(0.1))
    assert result.speedup.estimate == pytest.approx(2)
    assert result.speedup.low == pytest.approx(2 / math.exp(2.132 * 0.1 * math.sqrt(2 / 3)), 1e-3)


def test_a_gain_is_not_shown_while_the_spread_between_prompts_reaches_below_one():
    baseline = [{"anchor": 1, request: 1} for request in "abc"]
    finalist = [{"anchor": 1, r: s} for r, s in zip("abc", (0.2, 0.2, 1.8), strict=True)]
    result = compare(baseline, finalist, ["anchor"])
    assert result.speedup.low < 1 < result.speedup.estimate
    assert not result.is_win


@pytest.mark.parametrize(("gain", "most"), [(1.0, 0.08), (0.9, 0.03)])
def test_a_drafter_that_helps_some_prompts_and_gains_nothing_is_seldom_called_faster(gain, most):
    results = confirmations(varied_gains(gain), 1000, Conditions())
    assert win_rate(results) <= most
    assert all(result.is_win == (result.speedup.low > 1) for result in results)


def test_a_certain_gain_of_one_percent_is_a_tie():
    assert not compare([{"a": 1.01}] * 3, [{"a": 1}] * 3, ["a"]).is_win
