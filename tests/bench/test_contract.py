"""What the search relies on, checked on the simulated bench and on a real llama-server."""

import math
from dataclasses import dataclass, replace

import pytest

from benchmarks.simulated import MODEL, SimulatedBench
from tests.rigs.files import echo_records
from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.core.config import Config, Drafter
from tuner.core.measurement import DepthGoal, Outcome
from tuner.core.protocols import Bench, Limits
from tuner.core.request import Request
from tuner.core.wishes import Wishes
from tuner.run.plan import make_plan

REQUESTS = [
    Request(f"line {n}", {"prompt": record["prompt"], "max_tokens": 24, "temperature": 0})
    for n, record in enumerate(echo_records(3))
]


@dataclass
class Rig:
    bench: Bench
    plain: Config

    def measure(
        self, *, seconds=300, request_seconds=300, keep_going=lambda _: True, depth=None, **changes
    ):
        limits = Limits(self.bench.now() + seconds, request_seconds)
        return self.bench.measure(
            replace(self.plain, **changes), REQUESTS, limits, keep_going, depth
        )


@pytest.fixture(params=["simulated", pytest.param("live", marks=pytest.mark.live)])
def rig(request):
    if request.param == "simulated":
        return Rig(SimulatedBench(context_tokens=512), Config(MODEL))
    server, model = map(request.getfixturevalue, ("real_server", "real_model"))
    plan = make_plan(Wishes(model, server=server, ctx=512))
    return Rig(LiveBench(Servers(plan.template, plan.scenario)), plan.template.baseline)


def test_each_request_is_timed_once_and_in_order(rig):
    started = rig.bench.now()
    measurement = rig.measure()
    assert (measurement.outcome, measurement.reason) == (Outcome.OK, None)
    assert measurement.config == rig.plain
    assert [sample.request for sample in measurement.samples] == [r.id for r in REQUESTS]
    assert measurement.replies.keys() == {request.id for request in REQUESTS}
    for sample in measurement.samples:
        assert (sample.generated_tokens, sample.drafted_tokens) == (24, 0)
        assert min(sample.prefill_tokens, sample.prefill_seconds, sample.decode_seconds) > 0
        assert sample.prefill_seconds + sample.decode_seconds <= sample.seconds * 1.001
    timed = math.fsum(sample.seconds for sample in measurement.samples)
    assert timed <= measurement.serving_seconds * 1.001 < measurement.elapsed_seconds
    assert measurement.elapsed_seconds <= rig.bench.now() - started
    assert measurement.peak_ram_bytes > 100 << 20
    assert (measurement.gpus, measurement.depth) == ((), None)
    assert rig.bench.ram_room_bytes() > 0


def test_the_context_is_filled_as_far_as_the_time_allows(rig):
    full = rig.measure(depth=DepthGoal(300)).depth
    assert (full.is_full, full.failed, 490 < full.tokens <= 512) == (True, False, True)
    assert min(full.tokens_per_second, full.seconds) > 0
    part = rig.measure(depth=DepthGoal(0.05), keep_going=lambda _: False).depth
    assert (part.is_full, part.failed, 0 < part.tokens < 200) == (False, False, True)
    assert (
        rig.measure(depth=DepthGoal(300, after_samples=2), keep_going=lambda _: False).depth is None
    )


def test_the_caller_can_stop_a_launch_early(rig):
    measurement = rig.measure(keep_going=lambda samples: len(samples) < 2)
    assert (measurement.outcome, len(measurement.samples)) == (Outcome.OK, 2)


def test_a_drafter_at_work_reports_its_drafts(rig):
    measurement = rig.measure(drafters=(Drafter("ngram-simple", lookup=4, n_max=8),))
    assert measurement.outcome is Outcome.OK
    for sample in measurement.samples:
        assert 0 < sample.accepted_tokens <= sample.drafted_tokens


def test_a_healthy_server_that_drafts_nothing_is_caught(rig):
    measurement = rig.measure(drafters=(Drafter("draft-simple"),))
    assert measurement.outcome is Outcome.DID_NOT_DRAFT
    assert measurement.reason


def test_a_failed_launch_is_a_result_and_the_bench_goes_on(rig):
    measurement = rig.measure(model="/no/such/model.gguf")
    assert (measurement.outcome, measurement.samples) == (Outcome.CRASHED, ())
    assert measurement.reason
    assert rig.measure(keep_going=lambda _: False).outcome is Outcome.OK


def test_a_launch_ends_at_the_deadline(rig):
    measurement = rig.measure(seconds=0.01)
    assert (measurement.outcome, measurement.samples) == (Outcome.RACED_OUT, ())


def test_a_late_reply_is_a_timeout(rig):
    measurement = rig.measure(request_seconds=0.001)
    assert (measurement.outcome, measurement.samples) == (Outcome.TIMED_OUT, ())
