import random

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import PLAIN, gains_by_kind, tune, winner
from tuner.core.errors import MeasurementError
from tuner.core.events import TrialFinished
from tuner.core.measurement import Outcome

FAILURES = (Outcome.CRASHED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT, Outcome.BAD_OUTPUT)
BUDGET_SECONDS = 300


def flaky_run(seed):
    rng = random.Random(f"failures {seed}")
    bench = SimulatedBench(
        seed,
        gain=gains_by_kind(ngram_simple=1.6, ngram_mod=1.3, draft_simple=0.7),
        outcome=lambda config: rng.choice(FAILURES) if rng.random() < 1 / 3 else Outcome.OK,
    )
    events = []
    try:
        profile = tune(bench, budget=BUDGET_SECONDS, context_tokens=4096, on_event=events.append)
    except MeasurementError:
        profile = None
    return (
        profile,
        [event.trial for event in events if isinstance(event, TrialFinished)],
        bench.clock,
    )


@pytest.fixture(scope="module")
def runs():
    return [flaky_run(seed) for seed in range(24)]


def test_with_a_third_of_launches_failing_every_run_ends_within_its_budget(runs):
    outcomes = [trial.outcome for _, trials, _ in runs for trial in trials]
    assert 0.25 < sum(outcome in FAILURES for outcome in outcomes) / len(outcomes) < 0.42
    assert [seed for seed, (*_, seconds) in enumerate(runs) if seconds > BUDGET_SECONDS] == []


def test_with_a_third_of_launches_failing_no_config_that_failed_is_recommended(runs):
    """The user's own command is the exception, and only if it has been seen to work."""
    changes = 0
    for seed, (profile, trials, _) in enumerate(runs):
        if profile is None:
            assert all(t.outcome in FAILURES for t in trials if t.step == "baseline"), seed
            continue
        config = winner(profile)
        outcomes = {trial.outcome for trial in profile.trials if trial.config == config}
        assert Outcome.OK in outcomes, seed
        assert config == PLAIN or outcomes.isdisjoint(FAILURES), seed
        changes += config != PLAIN
    assert changes >= 2
