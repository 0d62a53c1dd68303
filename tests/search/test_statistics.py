import math

import pytest

from benchmarks.confirmation import (
    Conditions,
    bias,
    coverage,
    even_gains,
    pooled_gain,
    races,
    varied_gains,
    win_rate,
)
from tuner.search.decide.statistics import Prompt, estimate_gain


def gain_of(baseline, finalist, **prompts):
    alone = {request: Prompt(request) for launch in finalist for request in launch}
    return estimate_gain(baseline, finalist, alone | prompts)


@pytest.mark.parametrize(("gain", "most"), [(1.0, 0.08), (0.9, 0.02)])
def test_a_drafter_that_helps_some_prompts_and_gains_nothing_is_seldom_called_faster(gain, most):
    results = races(varied_gains(gain), 200, Conditions())
    assert win_rate(results) <= most
    assert all(each.confirmation.speedup.low > 1 for each in results if each.confirmation.is_win)


def test_a_real_gain_that_varies_tenfold_is_confirmed_and_claimed_as_it_is():
    gains = varied_gains(1.5)
    assert (min(gains.values()), max(gains.values())) == (0.5, 5)
    assert pooled_gain(gains) == pytest.approx(1.5)
    results = races(gains, 200, Conditions())
    assert win_rate(results) >= 0.9
    assert coverage(results, 1.5) >= 0.87
    assert abs(bias(results, 1.5)) < 0.03


def test_a_large_gain_is_settled_in_two_pairs_and_the_baseline_times_few_requests():
    confirmations = [each.confirmation for each in races(even_gains(3), 20, Conditions())]
    assert {(c.is_win, c.pairs, c.requests, c.baseline_requests) for c in confirmations} == {
        (True, 2, 9, 3)
    }


def test_the_margin_is_students_t_on_the_anchors_spread():
    baseline = [{"anchor": 2 * math.exp(wobble)} for wobble in (-0.1, 0, 0.1)]
    gain = gain_of(baseline, [{"anchor": launch["anchor"] / 2} for launch in baseline])
    assert (math.exp(gain.estimate), gain.launch_noise) == pytest.approx((2, 0.1))
    assert gain.margin(0.05) == pytest.approx(2.132 * 0.1 * math.sqrt(2 / 3), 1e-2)


def test_each_further_look_asks_for_more():
    baseline = [{"anchor": 1.22 * math.exp(wobble)} for wobble in (-0.1, 0, 0.1)]
    gain = gain_of(baseline, [{"anchor": launch["anchor"] / 1.22} for launch in baseline])
    assert [gain.is_shown(looks) for looks in range(4)] == [False, True, False, False]


def test_the_turns_of_a_chat_count_as_one_prompt():
    times = {
        f"{chat}{turn}": s
        for chat, s in zip("abc", (0.3, 0.4, 1.3), strict=True)
        for turn in range(6)
    }
    baseline, finalist = [dict.fromkeys(times, 1)] * 2, [times] * 2
    assert gain_of(baseline, finalist).is_shown(1)
    assert not gain_of(baseline, finalist, **{r: Prompt(r[0]) for r in times}).is_shown(1)


def test_requests_that_the_baseline_did_not_time_count_at_their_expected_time():
    finalist = {"a": 1, "b": 2, "long": 10}
    prompts = {
        request: Prompt("one", 1, size) for request, size in zip(finalist, (1, 2, 7), strict=True)
    }
    gain = gain_of([{"a": 3, "b": 6}] * 2, [finalist] * 2, **prompts)
    assert math.exp(gain.estimate) == pytest.approx(30 / 13)


def test_a_certain_gain_of_one_percent_is_a_tie():
    assert not gain_of([{"a": 1.01}] * 3, [{"a": 1}] * 3).is_shown(1)
