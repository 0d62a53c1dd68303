"""The live bench against a fake server, for faults and for what goes over the wire."""

from dataclasses import replace

import pytest

from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.bench.untimed import LiveTracer
from tuner.core.config import Drafter
from tuner.core.measurement import DepthGoal, Outcome
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.wishes import Wishes
from tuner.run.plan import make_plan

NGRAM = Drafter("ngram-mod")


def ask(text, **settings):
    return Request(text, {"prompt": text, "max_tokens": 20, **settings})


def measure(fake, requests=None, *, drafter=NGRAM, keep_going=lambda _: True, **wishes):
    plan = make_plan(Wishes(fake.model, **wishes))
    bench = LiveBench(Servers(plan.template, plan.scenario))
    config = replace(plan.template.baseline, drafters=(drafter,))
    return bench.measure(config, requests or [ask("a")], Limits(bench.now() + 60, 2), keep_going)


def timed_bodies(fake):
    return [entry["body"] for entry in fake.journal("body")[1:]]


@pytest.mark.parametrize(
    ("fault", "outcome", "reason"),
    [
        ("no-load", Outcome.CRASHED, "llama_model_load: error loading model: missing tensor"),
        ("out-of-memory", Outcome.OUT_OF_MEMORY, "alloc_tensor_range: failed to allocate CUDA0"),
        ("metal-memory", Outcome.OUT_OF_MEMORY, "error: Insufficient Memory"),
        ("crash", Outcome.CRASHED, "GGML_ASSERT"),
        ("hang", Outcome.TIMED_OUT, "no reply in 2s"),
        ("no-drafter", Outcome.DID_NOT_DRAFT, "the server ran, but drafted no token"),
        ("no-timings", Outcome.BAD_OUTPUT, "a: the reply has no text or no timings"),
    ],
)
def test_each_fault_gets_its_outcome_and_leaves_no_server(fake, fault, outcome, reason):
    fake.set(faults={"ngram-mod": fault})
    measurement = measure(fake)
    assert measurement.outcome is outcome
    assert measurement.reason.startswith(reason)
    assert not fake.survivors()


def test_half_a_character_in_a_probes_reply_is_not_held_against_the_config(fake):
    fake.set(faults={"-m": "half-character"})
    plan = make_plan(Wishes(fake.model))
    bench = LiveBench(Servers(plan.template, replace(plan.scenario, context_tokens=512)))
    config, limits = plan.template.baseline, Limits(bench.now() + 60, 10)
    found = bench.measure(config, [ask("a")], limits, lambda _: True, DepthGoal(10))
    assert (found.outcome, found.depth.is_full, found.abilities) == (Outcome.OK, True, {})
    trace = LiveTracer(bench.servers).trace(
        config, [ask("a"), ask("b")], {}, limits, lambda _: True
    )
    assert [transcript.request for transcript in trace.transcripts] == ["a", "b"]


def test_only_an_ngram_drafter_may_find_nothing_to_draft(fake):
    fake.set(faults={"--spec-type": "idle"})
    assert measure(fake).outcome is Outcome.OK
    model = Drafter("draft-simple", "/d.gguf")
    assert measure(fake, drafter=model).outcome is Outcome.DID_NOT_DRAFT


def test_requests_get_the_seed_unless_they_have_their_own(fake):
    measure(fake, [ask("a", top_k=3), ask("b", seed=9), ask("c", seed=-1)], seed=5)
    assert timed_bodies(fake) == [
        {"prompt": "a", "max_tokens": 20, "top_k": 3, "seed": 5},
        {"prompt": "b", "max_tokens": 20, "seed": 9},
        {"prompt": "c", "max_tokens": 20, "seed": 5},
    ]


def test_a_chats_previous_request_is_sent_untimed_first(fake):
    turns = [
        {"role": r, "content": c} for r, c in [("user", "a"), ("assistant", "b"), ("user", "c")]
    ]
    measurement = measure(fake, [Request("chat", {"messages": turns, "max_tokens": 20})])
    history, timed = timed_bodies(fake)
    assert (history["messages"], history["max_tokens"]) == (turns[:1], 1)
    assert timed["messages"] == turns
    assert len(measurement.samples) == 1


def test_a_refused_request_does_not_cost_the_launch(fake):
    measurement = measure(fake, [ask("REFUSE"), ask("b")])
    assert (measurement.outcome, len(measurement.samples)) == (Outcome.OK, 1)
    assert measurement.refusals == {"REFUSE": "HTTP 400: bad sampler"}


def test_concurrent_requests_overlap(fake):
    fake.set(seconds=0.5)
    measurement = measure(fake, [ask(text) for text in "abcd"], concurrency=4)
    assert measurement.serving_seconds < sum(sample.seconds for sample in measurement.samples)


def test_a_proxy_variable_is_never_used(fake, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, "unusable://")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert measure(fake).outcome is Outcome.OK


@pytest.mark.parametrize(("requests", "has_few"), [([], True), ([ask("a")], False)])
def test_only_a_launch_that_times_nothing_keeps_few_checkpoints(fake, requests, has_few):
    plan = make_plan(Wishes(fake.model, ctx=512))
    bench, config = LiveBench(Servers(plan.template, plan.scenario)), plan.template.baseline
    limits, depth = Limits(bench.now() + 60, 2), DepthGoal(seconds=5, after_samples=0)
    measured = bench.measure(config, requests, limits, lambda _: True, depth)
    assert (measured.depth.is_full, "-ctxcp" in measured.argv) == (True, False)
    assert ("-ctxcp" in fake.journal("argv")[0]["argv"]) == has_few
