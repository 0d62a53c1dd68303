import pytest

from tuner.core.config import Config
from tuner.core.measurement import Flaw, Sample, deep_score_tokens
from tuner.core.timing import by_request, comparable_seconds, speed_of, speed_over_all
from tuner.search.decide.output import what_broke


def sample(request="a", tokens=101, per_token=0.01, prefill=0.5, **rest):
    decode = (tokens - 1) * per_token
    return Sample(request, prefill + decode, 200, prefill, tokens, decode, **rest)


REFERENCE = by_request([sample("a"), sample("b")])


@pytest.mark.parametrize("tokens", [11, 101, 301])
def test_the_length_of_a_reply_does_not_change_its_score(tokens):
    assert comparable_seconds([sample(tokens=tokens)], REFERENCE) == {"a": pytest.approx(1.5)}


def test_a_one_token_reply_is_charged_at_the_launchs_other_replies_rate():
    samples = [sample("a", tokens=1), sample("b", per_token=0.02)]
    assert comparable_seconds(samples, REFERENCE)["a"] == pytest.approx(2.5)
    assert speed_of([samples[:1]], REFERENCE).generation_tokens_per_second is None


def test_slower_prefill_can_outweigh_faster_generation():
    speed = speed_of([[sample(per_token=0.005, prefill=1.5)]], REFERENCE)
    assert speed.generation_tokens_per_second == pytest.approx(200)
    assert speed.prefill_tokens_per_second == pytest.approx(200 / 1.5)
    assert speed.seconds_per_request == pytest.approx(2.0)
    assert speed.tokens_per_second == pytest.approx(101 / 2.0)
    assert speed.acceptance is None


def test_a_request_that_several_launches_repeat_counts_once():
    launches = [[sample("a", prefill=1), sample("b")], [sample("a", prefill=2)]]
    assert speed_of(launches, REFERENCE).seconds_per_request == pytest.approx((2.5 + 1.5) / 2)


def test_a_config_must_do_what_the_baseline_did():
    with_tools = by_request([sample(tool_calls=1)])
    assert (
        what_broke(Config(""), [sample(tool_calls=2)], {"unknown": "HTTP 400"}, with_tools) is None
    )
    assert "tool call" in what_broke(Config(""), [sample()], {}, with_tools)
    assert "empty" in what_broke(Config(""), [sample(flaw=Flaw.EMPTY)], {}, REFERENCE)
    assert what_broke(Config(""), [sample()], {"b": "HTTP 500"}, REFERENCE) == "b: HTTP 500"


@pytest.mark.parametrize(
    ("usual", "ours", "is_broken"), [(8, 1, True), (8, 6, False), (1, 0, False)]
)
def test_tool_calls_are_broken_when_most_stop_parsing(usual, ours, is_broken):
    def launch(calls):
        return [Sample(str(n), 1, 9, 0.1, 9, 0.9, tool_calls=n < calls) for n in range(8)]

    assert bool(what_broke(Config(""), launch(ours), {}, by_request(launch(usual)))) == is_broken


def test_a_loop_earns_no_gain_unless_the_baseline_loops_too():
    looping = sample(per_token=0.001, flaw=Flaw.LOOPS)
    assert comparable_seconds([looping], REFERENCE) == {"a": pytest.approx(1.5)}
    alike = by_request([sample(flaw=Flaw.LOOPS)])
    assert comparable_seconds([looping], alike) == {"a": pytest.approx(0.6)}


@pytest.mark.parametrize(
    ("usual", "ours", "is_broken"), [(0, 8, True), (2, 7, True), (0, 2, False), (8, 8, False)]
)
def test_replies_are_broken_when_most_start_to_loop(usual, ours, is_broken):
    def launch(loops):
        return [sample(str(n), flaw=Flaw.LOOPS if n < loops else None) for n in range(8)]

    assert bool(what_broke(Config(""), launch(ours), {}, by_request(launch(usual)))) == is_broken


def test_a_kv_type_is_scored_no_deeper_than_the_context_but_on_at_least_4096_tokens():
    contexts = (512, 5000, 32768, None)
    assert list(map(deep_score_tokens, contexts)) == [4096, 5000, 5632, 5632]


def test_one_request_that_gains_most_does_not_flatter_a_config_with_the_same_drafter():
    answer = [sample("a", per_token=0.002), sample("b")]
    halved = [sample("a", per_token=0.004, prefill=1)]
    speed = speed_over_all(speed_of([halved], REFERENCE), halved, REFERENCE, answer)
    expected = speed_of([answer], REFERENCE).tokens_per_second / 2
    assert speed.tokens_per_second == pytest.approx(expected, rel=1e-3)
