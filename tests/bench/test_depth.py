"""The full-context test keeps to its time, since what it overruns is the confirmation's."""

from types import SimpleNamespace

import pytest

from tuner.bench import proof as depth
from tuner.core.measurement import DepthGoal, Stop
from tuner.core.request import Request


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


class ChatServer(SlowingServer):
    """Each request has 4,000 tokens, of which its earlier turns have all but 100."""

    def render(self, request):
        return "word " * 4000

    def tokenize(self, text, **options):
        return super().tokenize(text)

    def tokens_in_common(self, request, other):
        return [0] * 3900

    def complete(self, request):
        before, reply = self.cached, super().complete(request)
        reply.sample.tokens = before, self.cached
        return reply


def test_stops_that_are_closer_than_a_prompt_is_long_are_timed_at_their_own_depths():
    turns = [{"role": role, "content": "."} for role in ("user", "assistant", "user")]
    request = Request("line 1", {"messages": turns, "max_tokens": 16})
    filling = depth.Filling(8192)
    filling.run(ChatServer(), DepthGoal(999, stops=(Stop(5600, request), Stop(7200, request))), 60)
    found = {tokens: sample.tokens for tokens, sample in filling.stops.items()}
    assert (found, filling.depth.is_full) == ({5600: (5500, 5600), 7200: (7100, 7200)}, True)
