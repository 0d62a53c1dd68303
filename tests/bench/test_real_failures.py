"""Every known way for a real llama-server to fail or mislead, and the outcome that it gets."""

import os
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest

from benchmarks.timing import call, serving
from tests.rigs import tiny_model
from tests.rigs.processes import eventually, is_alive, write_script
from tuner.bench import launch as launching
from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.bench.untimed import inspect_server
from tuner.core.config import Drafter, Runtime
from tuner.core.errors import InputError
from tuner.core.measurement import Outcome
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import by_request, comparable_seconds, speed_of
from tuner.core.wishes import Wishes
from tuner.llama.client import Client, Unparsed
from tuner.llama.process import run_child
from tuner.run.plan import Plan, make_plan

pytestmark = pytest.mark.live


def ask(prompt="a b c", tokens=24):
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0}
    return Request(f"{tokens} after {ascii(prompt)[:20]}", body)


def tiny(path, blocks=1):
    return str(tiny_model.write_tiny_model(Path(path).absolute(), blocks=blocks, feed_forward=64))


@dataclass
class Rig:
    plan: Plan

    def bench(self, *, words=(), wrapper=None, context=512):
        """`words` and `wrapper` go round the planner, which would catch most of these first."""
        template = self.plan.template
        if words or wrapper:
            line = (wrapper or 'exec {} "$@"').format(template.build.server)
            script = write_script(Path("wrapper").absolute(), f"{line} {shlex.join(words)}")
            template = replace(template, build=replace(template.build, server=str(script)))
        bench = LiveBench(Servers(template, replace(self.plan.scenario, context_tokens=context)))
        bench.servers.log_folder = Path("logs")
        return bench

    def config(self, **changes):
        return replace(self.plan.template.baseline, **changes)

    def measure(self, *requests, config=None, after=lambda: None, patience=60, **options):
        bench = self.bench(**options)
        limits = Limits(bench.now() + 120, patience)
        return bench.measure(
            config or self.config(), requests or [ask()], limits, lambda _: after() or True
        )


@pytest.fixture(scope="module")
def plan(real_server, tmp_path_factory):
    model = tiny(tmp_path_factory.mktemp("tiny") / "tiny.gguf")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECTUNE_HOME", str(tmp_path_factory.mktemp("state")))
        return make_plan(Wishes(model, server=real_server, ctx=512, pinned=("-t", "1")))


@pytest.fixture
def rig(plan):
    before = set(psutil.Process().children(recursive=True))
    yield Rig(plan)
    assert set(psutil.Process().children(recursive=True)) <= before


def our_server():
    (server,) = (p for p in psutil.Process().children(True) if p.name() == "llama-server")
    return server


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1000], "not within the file bounds"),
        (lambda data: data[:600], "failed to read"),
        (lambda data: b"<html>Sign in</html>", "invalid magic characters"),
    ],
    ids=["cut in the tensors", "cut in the header", "not a GGUF"],
)
def test_a_damaged_file_crashes_with_the_cause_and_a_kept_log(rig, damage, words):
    Path("bad.gguf").write_bytes(damage(Path(rig.config().model).read_bytes()))
    measurement = rig.measure(config=rig.config(model="bad.gguf"))
    assert measurement.outcome is Outcome.CRASHED
    assert words in measurement.reason
    assert words in Path(measurement.log).read_text()


def test_a_missing_shard_and_a_later_shard_are_named(rig, real_server):
    split = [real_server.with_name("llama-gguf-split"), "--split-max-tensors", "8"]
    subprocess.run([*split, rig.config().model, "part"], check=True, capture_output=True)
    first, second = sorted(map(str, Path().glob("part-*")))
    later = rig.measure(config=rig.config(model=second))
    os.remove(second)
    missing = rig.measure(config=rig.config(model=first))
    assert {later.outcome, missing.outcome} == {Outcome.CRASHED}
    assert "illegal split file idx" in later.reason
    assert second in missing.reason


def test_a_draft_with_another_vocabulary_did_not_draft(rig, monkeypatch):
    tokens = [token.replace("\u2581", "\u2581\u2581") for token in tiny_model.TOKENS]
    monkeypatch.setattr(tiny_model, "TOKENS", tokens)
    measurement = rig.measure(
        config=rig.config(drafters=(Drafter("draft-simple", tiny("d.gguf")),))
    )
    assert measurement.outcome is Outcome.DID_NOT_DRAFT
    assert "not compatible" in measurement.reason


def test_a_target_drafts_for_itself_from_an_odd_path_with_the_type_spelled_out(rig):
    model = tiny("a, b \u00e9\u6a21\u578b.gguf")
    drafter = Drafter("draft-simple", model, n_max=4, p_min=0)
    measurement = rig.measure(config=rig.config(model=model, drafters=(drafter,)))
    assert measurement.outcome is Outcome.OK
    assert measurement.samples[0].accepted_tokens > 0
    assert "--spec-type draft-simple" in " ".join(measurement.argv)


def test_a_model_drafter_without_a_model_did_not_draft(rig):
    measurement = rig.measure(config=rig.config(drafters=(Drafter("draft-simple"),)))
    assert measurement.outcome is Outcome.DID_NOT_DRAFT


def test_a_server_on_the_chosen_port_is_neither_measured_nor_signalled(rig, monkeypatch):
    command = f"exec {rig.plan.template.build.server} -m {rig.config().model} -t 1"
    with serving(command) as url:
        ports = [launching.free_port(), int(url.rpartition(":")[2])]
        monkeypatch.setattr(launching, "free_port", ports.pop)
        measurement = rig.measure(wrapper='sleep 0.3; exec {} "$@"')
        assert (measurement.outcome, ports) == (Outcome.OK, [])
        assert not any("id_task" in slot for slot in call(f"{url}/slots"))
        call(f"{url}/completion", {"prompt": "a", "n_predict": 2})
        assert any("id_task" in slot for slot in call(f"{url}/slots"))


def test_a_port_that_cannot_be_bound_gives_way_to_a_fresh_one(rig, monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        ports = [launching.free_port(), held.getsockname()[1]]
        monkeypatch.setattr(launching, "free_port", ports.pop)
        assert (rig.measure().outcome, ports) == (Outcome.OK, [])


def test_a_context_too_large_for_memory_is_out_of_memory_though_it_segfaults(rig):
    measurement = rig.measure(
        config=rig.config(model=tiny("deep.gguf", blocks=64)),
        context=2_000_000,
        wrapper='ulimit -c 0; ulimit -v 8000000; exec {} "$@"',
    )
    assert measurement.outcome is Outcome.OUT_OF_MEMORY


def test_a_context_past_training_is_reported_as_the_server_caps_it(rig):
    bench = rig.bench(context=20000)
    assert inspect_server(bench.servers, rig.config(), [], bench.now() + 120).context_tokens == 4096


def test_a_quantised_cache_without_flash_attention_crashes_with_the_cause(rig):
    config = rig.config(runtime=Runtime(flash_attention=False, kv_type="q8_0"))
    measurement = rig.measure(config=config, wrapper='ulimit -c 0; exec {} "$@"')
    assert measurement.outcome is Outcome.CRASHED
    assert "flash_attn" in measurement.reason


@pytest.mark.parametrize(
    ("words", "said"), [(["--nope"], "invalid argument"), (["--draft-max", "8"], "removed")]
)
def test_a_refused_flag_is_bad_input(rig, words, said):
    bench = rig.bench(words=words)
    with pytest.raises(InputError, match=said):
        inspect_server(bench.servers, rig.config(), [], bench.now() + 120)


def test_requests_that_cannot_be_timed_are_refused_and_cost_nothing_else(rig):
    bad = [ask("a " * 2000), ask("a \ud800"), ask("")]
    odd = [
        ask("<s> a </s>"),
        Request("empty turn", {"messages": [{"role": "user", "content": ""}], "max_tokens": 8}),
    ]
    measurement = rig.measure(ask(), *bad, *odd)
    assert measurement.outcome is Outcome.OK
    assert list(measurement.refusals) == [request.id for request in bad]
    assert [sample.generated_tokens for sample in measurement.samples] == [24, 24, 8]


def test_a_reply_that_holds_part_of_a_character_is_told_from_a_servers_fault(rig):
    def work(client):
        bias = [[tiny_model.TOKENS.index("<0x85>"), 100]]
        body = {"prompt": "a", "max_tokens": 1, "logit_bias": bias}
        with pytest.raises(Unparsed):
            client.complete(Request("half", body))

    bench = rig.bench()
    launch = bench.servers.launch(rig.config(), Limits(bench.now() + 60, 60), work)
    assert launch.outcome is Outcome.OK


def test_a_reply_cut_by_the_context_is_charged_for_its_full_length(rig):
    (cut,) = rig.measure(ask(tokens=400), context=256).samples
    whole = replace(cut, generated_tokens=400)
    assert 1 < cut.generated_tokens < 256
    assert comparable_seconds([cut], by_request([whole]))[cut.request] > cut.seconds


def test_a_one_token_reply_has_no_generation_speed(rig):
    (sample,) = rig.measure(ask(tokens=1)).samples
    speed = speed_of([[sample]], by_request([sample]))
    assert speed.generation_tokens_per_second is None
    assert speed.tokens_per_second == pytest.approx(1 / sample.seconds)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_server_that_is_ended_between_requests_has_crashed(rig, number):
    def end():
        server = our_server()
        server.send_signal(number)
        eventually(lambda: not is_alive(server.pid))

    measurement = rig.measure(ask("a"), ask("b"), after=end)
    assert (measurement.outcome, len(measurement.samples)) == (Outcome.CRASHED, 1)
    assert measurement.reason.startswith(("the server was ended by signal 9", "the server exited"))


def test_a_frozen_server_times_out_and_is_removed(rig):
    measurement = rig.measure(ask("a"), ask("b"), after=lambda: our_server().suspend(), patience=2)
    assert (measurement.outcome, measurement.reason) == (Outcome.TIMED_OUT, "no reply in 2s")


def test_a_server_that_logs_every_token_never_stalls(rig):
    bench = rig.bench(words=["-v"])

    def work(client):
        for number in range(20):
            client.complete(ask(f"a {number}", 200))

    launch = bench.servers.launch(rig.config(), Limits(bench.now() + 120, 60), work)
    assert launch.outcome is Outcome.OK
    assert len(launch.log) > 1 << 18  # several times what a pipe holds


@contextmanager
def running(rig, model):
    port = launching.free_port()
    argv = [rig.plan.template.build.server, "-m", model, "-t", "1", "-c", "4096", "-np", "1"]
    with run_child([*argv, "--port", str(port)], os.environ) as child:
        yield child, port


def test_a_server_is_stopped_while_loading_and_while_idle(rig):
    with running(rig, rig.config().model) as (loading, _):
        pass
    with running(rig, rig.config().model) as (idle, port):
        eventually(Client(port, 0, lambda: 60).is_ready)
    assert loading.process.returncode is not None
    assert idle.process.returncode is not None


@pytest.mark.parametrize("stays_connected", [True, False])
def test_a_server_is_stopped_in_the_middle_of_a_request(rig, stays_connected):
    body = b'{"prompt": "a", "n_predict": 4000, "stream": true}'
    with socket.socket() as connection, running(rig, tiny("slow.gguf", 64)) as (child, port):
        eventually(Client(port, 0, lambda: 60).is_ready)
        connection.connect(("127.0.0.1", port))
        head = f"POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        assert b"200 OK" in connection.recv(100)
        if not stays_connected:
            connection.close()
    assert child.process.returncode is not None


def test_a_request_that_was_given_up_is_never_followed_by_another(rig):
    """The server would go on with its prompt, and the next request's time would include that."""
    bench, sent = rig.bench(context=4096), []

    def work(client):
        for request in (ask("a" * 4000), ask("b")):
            sent.append(request)
            client.complete(request)

    config = rig.config(model=tiny("slow.gguf", 64))
    launch = bench.servers.launch(config, Limits(bench.now() + 120, 0.05), work)
    assert (launch.outcome, len(sent)) == (Outcome.TIMED_OUT, 1)
