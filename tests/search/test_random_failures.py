import random

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import complete, gains_by_kind, new_run
from tuner.core.errors import MeasurementError
from tuner.core.measurement import Outcome
from tuner.search.verdict import decide

FAILURES = (Outcome.CRASHED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT, Outcome.BAD_OUTPUT)
BUDGET_SECONDS = 300


def flaky_run(seed):
    rng = random.Random(f"failures {seed}")
    bench = SimulatedBench(
        seed,
        gain=gains_by_kind(ngram_simple=1.6, ngram_mod=1.3, draft_simple=0.7),
        outcome=lambda config: rng.choice(FAILURES) if rng.random() < 1 / 3 else Outcome.OK,
    )
    return complete(new_run(bench, budget=BUDGET_SECONDS, context_tokens=4096))


@pytest.fixture(scope="module")
def runs():
    return [flaky_run(seed) for seed in range(100)]


def test_with_a_third_of_launches_failing_every_run_ends_within_its_budget(runs):
    outcomes = [trial.outcome for run in runs for trial in run.trials]
    assert 0.28 < sum(outcome in FAILURES for outcome in outcomes) / len(outcomes) < 0.38
    assert [seed for seed, run in enumerate(runs) if run.bench.now() > BUDGET_SECONDS] == []


def test_with_a_third_of_launches_failing_no_config_that_failed_is_recommended(runs):
    """The user's own command is the exception, and only if it has been seen to work."""
    changes = 0
    for seed, run in enumerate(runs):
        try:
            config = decide(run).config
        except MeasurementError:
            assert not run.baseline_works, seed
            continue
        outcomes = {trial.outcome for trial in run.trials if trial.config == config}
        assert Outcome.OK in outcomes, seed
        assert config == run.baseline or outcomes.isdisjoint(FAILURES), seed
        changes += config != run.baseline
    assert changes >= 10
