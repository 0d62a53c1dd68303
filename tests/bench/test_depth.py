"""The full-context test keeps to its time, since what it overruns is the confirmation's."""

from types import SimpleNamespace

import pytest

from tuner.bench import proof as depth
from tuner.core.measurement import DepthGoal


class SlowingServer:
    """As two cores are: 240 tokens/s of prefill at first, and a fifth of that at 1,900 tokens."""

    now, cached = 0.0, 0

    def tokenize(self, text):
        return list(range(len(text.split())))

    def complete(self, request):
        tokens, reply = len(request.body["prompt"]), request.body["max_tokens"]
        costs = [(1 + position / 475) / 240 for position in range(self.cached, tokens)]
        decoding = (reply - 1) * 12 * costs[-1]
        self.now, self.cached = self.now + sum(costs) + decoding, tokens
        sample = SimpleNamespace(generated_tokens=reply, decode_seconds=decoding)
        return SimpleNamespace(sample=sample)


@pytest.mark.parametrize("seconds", [5, 8, 14, 30, 50])
def test_filling_uses_most_of_its_time_and_no_more(monkeypatch, seconds):
    server, filling = SlowingServer(), depth.Filling(8192)
    clock = SimpleNamespace(monotonic=lambda: server.now, perf_counter=lambda: server.now)
    monkeypatch.setattr(depth, "time", clock)
    filling.run(server, DepthGoal(seconds), step_seconds=60)
    assert 0.7 * seconds < filling.depth.seconds <= seconds
    assert (filling.depth.is_full, filling.depth.failed) == (False, False)
