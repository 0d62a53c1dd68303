"""Older builds, replays and quality scores on real llama-servers."""

import math
import shlex
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

import tuner
from benchmarks.timing import call, serving
from tests.rigs.files import echo_records, write_workload
from tests.rigs.tiny_model import write_tiny_model
from tuner.bench.live import LiveBench
from tuner.bench.quality import LiveJudge
from tuner.bench.servers import Servers
from tuner.bench.untimed import LiveTracer
from tuner.core.config import Config, Drafter
from tuner.core.protocols import Limits
from tuner.core.wishes import Wishes
from tuner.demo.downloads import fetch_server
from tuner.predict.replay import Replay
from tuner.run.plan import make_plan
from tuner.run.session import open_servers
from tuner.run.survey import take_survey

pytestmark = pytest.mark.live
PROMPTS = [{"prompt": f"g o {letter}", "max_tokens": 40, "temperature": 0} for letter in "abcdef"]


def tune(server, model, space):
    Path("space.toml").write_text(f"launches = 3\n{space}")
    workload = write_workload(Path("w.jsonl"), PROMPTS)
    return tuner.tune(
        model, server=server, workload=workload, space="space.toml", ctx=256, pinned=["-t", "1"]
    )


@pytest.mark.parametrize(
    ("build", "kinds"), [(7423, {"draft-simple"}), (8646, {"draft-simple", "ngram-mod"})]
)
def test_older_builds_try_drafters_under_their_own_flags(build, kinds):
    write_tiny_model(Path("draft.gguf"), blocks=1, feed_forward=64)
    model = write_tiny_model(Path("given.gguf"), blocks=2, feed_forward=64)
    space = "[drafters.draft-simple]\nn_max = 3\np_min = 0\n"
    space += "[drafters.ngram-mod]\nlookup = 8\nn_max = 16"
    space += "\n[drafters.ngram-map-k]"  # which aborts build 8646
    profile = tune(fetch_server(print, build), model, space)
    drafting = [trial for trial in profile.trials if trial.config.drafters]
    assert {trial.config.drafters[0].type for trial in drafting} == kinds
    assert all("--draft-max" in trial.argv for trial in drafting)
    assert {trial.outcome for trial in profile.trials} <= {"ok", "raced_out"}
    with serving(shlex.join(profile.recommended.argv)) as url:
        assert (
            call(f"{url}/v1/completions", PROMPTS[0] | {"max_tokens": 4})["usage"][
                "completion_tokens"
            ]
            == 4
        )


def test_a_replay_gives_the_counts_of_the_live_drafter(real_server, real_model):
    plan = make_plan(
        Wishes(real_model, write_workload(Path("w.jsonl"), echo_records(2)), server=real_server)
    )
    bench, drafter = (
        LiveBench(Servers(plan.template, plan.scenario)),
        Drafter("ngram-simple", lookup=4, n_max=8),
    )
    config, requests = Config(str(real_model), (drafter,)), plan.workload.requests
    limits = Limits(time.monotonic() + 300, 300)
    live = bench.measure(config, requests[:1], limits, lambda _: True)
    trace = LiveTracer(bench.servers).trace(config, requests, live.replies, limits, lambda _: True)
    steps, (sample,) = Replay(trace.transcripts[0]).steps(drafter), live.samples
    assert (steps.drafted, steps.accepted) == (sample.drafted_tokens, sample.accepted_tokens)
    assert (steps.accepted > 10, len(trace.transcripts)) == (True, 2)
    assert [batch.tokens for batch in trace.batches] == [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 1]


def test_llama_perplexity_tells_a_faithful_quant_from_a_lossy_one(real_server):
    given = write_tiny_model(Path("given.gguf").absolute(), blocks=2, feed_forward=64)
    plan = make_plan(Wishes(given, "prose", server=real_server))
    judge, scores = LiveJudge(plan.template, plan.workload.requests, Path("quality"), 4096), []
    for name in ("Q8_0", "Q4_0"):
        subprocess.run(
            [real_server.with_stem("llama-quantize"), given, f"{name}.gguf", name],
            check=True,
            capture_output=True,
        )
        scores.append(judge.score(Config(f"{name}.gguf"), {}, 512, time.monotonic() + 300))
    close, far = scores
    assert 10 * close.kl_divergence < far.kl_divergence
    assert 0 < far.kl_error < far.kl_divergence / 5
    assert (close.top_token_agreement > far.top_token_agreement, close.tokens) == (True, 254)
    judge.release()
    assert judge.score(Config("Q8_0.gguf"), {}, 1024, time.monotonic() + 300).tokens == 510
    assert "failed" in judge.score(Config(__file__), {}, 512, time.monotonic() + 300)


def test_only_the_first_launch_at_a_depth_reads_the_filler(real_server, real_model):
    chats = [{"messages": [{"role": "user", "content": q}], "max_tokens": 4} for q in ("A?", "B?")]
    workload = write_workload(Path("w.jsonl"), chats)
    plan = make_plan(Wishes(real_model, workload, server=real_server, ctx=1024, depth=400))
    survey, limits = take_survey(plan, time.monotonic() + 300, print), Limits(math.inf, 300)
    with open_servers(plan, survey) as servers:
        launch = partial(
            LiveBench(servers).measure, plan.template.baseline, survey.requests, limits
        )
        first = launch(lambda _: True)
        servers.filler.can_rewind = False
        second = launch(lambda _: True)
        assert len(list(servers.filler.folder.iterdir())) == 1
    assert (first.saving_seconds > 0, second.saving_seconds) == (True, 0)
    assert all(385 < sample.cached_tokens < 420 for sample in first.samples + second.samples)
    assert (first.replies, list(Path("state/slots").iterdir())) == (second.replies, [])
