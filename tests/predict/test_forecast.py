from types import SimpleNamespace

import pytest

from tuner.core.config import Drafter
from tuner.core.measurement import Sample, Transcript
from tuner.predict.forecast import Forecast
from tuner.predict.machine import BatchTimes
from tuner.predict.replay import Replay


def test_a_hybrid_model_pays_for_a_copy_of_its_state_and_a_replay_after_each_miss():
    prompt = list(range(1, 200))
    reply = [token if token % 10 else 1000 + token for token in range(20, 120)]
    replay, drafter = (
        Replay(Transcript("a", prompt, reply, 100)),
        Drafter("ngram-mod", None, 2, 16, 1),
    )
    sample = Sample("a", 1, 0, 0, 101, 1, 0, 0)
    plain, batches = SimpleNamespace(samples=[sample]), BatchTimes([(1, 0.01), (65, 0.01)])
    dense, hybrid = (
        Forecast(plain, {"a": sample}, [replay], batches, state, checking_cost=1).share((drafter,))
        for state in (0, 150e6)
    )
    steps = replay.steps(drafter)
    assert steps.misses >= 9
    copies = steps.drafts.total() + steps.misses  # each takes as long as a token does here
    assert (hybrid - dense) * steps.tokens == pytest.approx(copies + steps.misses, rel=0.02)
