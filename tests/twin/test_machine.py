"""The twin does what its README says. Its exact clock makes each figure repeatable."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

import pytest

from benchmarks.homes.home import Home
from benchmarks.homes.judging import divergence
from benchmarks.homes.prompts import make_prompts
from benchmarks.timing import call, serving
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import install
from benchmarks.twin.machine import RTX_3090, Machine
from benchmarks.twin.stopwatch import launched
from tests.rigs.twins import ON_THE_TWIN
from tuner.demo.downloads import fetch_server

pytestmark = ON_THE_TWIN
MACHINE = Machine((RTX_3090,), seed=1)
MTP = "--spec-type draft-mtp --spec-draft-n-max"
QUESTIONS = make_prompts("questions", 6, "")


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return install(MACHINE, fetch_server(print), tmp_path_factory.mktemp("twin"))


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    def spell(file, more=""):
        path = folder / f"{file}.gguf"
        return ["-m", str(path if path.exists() else write_hollow(folder, file)), *more.split()]

    folder = tmp_path_factory.mktemp("models")
    return spell


def complete(url, prompt, tokens):
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0}
    return call(f"{url}/completion", body)["timings"]


def chat(watch, body):
    return call(f"{watch.url}/v1/chat/completions", body | {"seed": 1})


def token_ms(twin, flags, depth=8):
    with launched(twin, [*flags, "-c", "16384", "-fit", "off"]) as watch:
        return complete(watch.url, [270] * depth, 8)["predicted_ms"]


def test_the_cost_of_a_batch_rises_in_steps(twin, flags):
    with launched(twin, flags("llama-14b-Q4_K_M", "-c 4096")) as watch:
        costs = [complete(watch.url, [300 + n] * n, 1)["prompt_ms"] for n in range(2, 66)]
    rises = [after - before for before, after in pairwise(costs)]
    assert max(rises[:6]) > 3 * min(rises[:6]) > 0
    tile = MACHINE.traits.tile_tokens
    dear = [size for size, rise in enumerate(rises, 3) if size > 9 and rise > 1]
    assert dear == [size for size in range(10, 66) if size % tile == 1]


def test_a_smaller_quant_or_cache_is_not_faster_in_proportion(twin, flags):
    q4, q3 = flags("llama-14b-Q4_K_M"), flags("llama-14b-Q3_K_M")
    sizes = Path(q3[1]).stat().st_size / Path(q4[1]).stat().st_size
    assert token_ms(twin, q3) / token_ms(twin, q4) > sizes + 0.08
    small = token_ms(twin, [*q4, "-ctk", "q4_0", "-ctv", "q4_0"], 12000)
    assert small > 0.93 * token_ms(twin, q4, 12000) > token_ms(twin, q4)


def test_weights_in_ram_are_read_fastest_with_fewer_threads_than_cores(twin, flags):
    best = MACHINE.traits.best_threads
    few, right, default = (
        token_ms(twin, flags("llama-14b-Q4_K_M", f"-ngl 20 {threads}"))
        for threads in (f"-t {best - 1}", f"-t {best}", "")
    )
    assert 1.04 * right < min(few, default)


def test_a_long_batch_borrows_weights_faster_without_mmap(twin, flags):
    def prefill_ms(more):
        with launched(twin, flags("llama-14b-Q4_K_M", f"-c 4096 -ngl 10 {more}")) as watch:
            return complete(watch.url, [270] * 64, 1)["prompt_ms"]

    assert prefill_ms("") > 1.4 * prefill_ms("--no-mmap")


def test_acceptance_varies_by_prompt_comes_in_runs_and_falls_with_temperature(twin, flags):
    def shares(temperature):
        replies = [chat(watch, body | {"temperature": temperature}) for body in QUESTIONS]
        return [r["timings"]["draft_n_accepted"] / r["timings"]["draft_n"] for r in replies]

    more = f"-c 4096 -np 1 {MTP} 1 --verbose --log-file log"
    with launched(twin, flags("qwen-9b-Q4_K_M", more)) as watch:
        cold, warm = shares(0), shares(1)
    assert fmean(warm) < fmean(cold) - 0.04
    assert stdev(cold) > 0.03
    rounds = [int(n) for n in re.findall(rb"accepted +(\d)/ *1 draft", Path("log").read_bytes())]
    after = [[second for first, second in pairwise(rounds) if first == hit] for hit in (0, 1)]
    assert fmean(after[1]) > fmean(after[0]) + 0.1


def test_replies_think_and_call_tools_and_do_not_depend_on_the_drafter(twin, flags):
    def messages(more):
        with launched(twin, flags("qwen-9b-Q4_K_M", f"-c 16384 -np 1 {more}")) as watch:
            replies = [chat(watch, body) for body in make_prompts("agent", 4, "")]
        return [reply["choices"][0]["message"] for reply in replies]

    def texts(messages):
        return [[m["reasoning_content"], m["content"], *calls_of(m)] for m in messages]

    def calls_of(message):
        return [json.loads(each["function"]["arguments"]) for each in message.get("tool_calls", ())]

    plain = messages("")
    assert all(len(message["reasoning_content"].split()) >= 20 for message in plain)
    calls = [arguments for message in plain for arguments in calls_of(message)]
    assert calls
    assert all("path" in each and "def " in list(each.values())[-1] for each in calls)
    # These drafts are long enough to run on into the next turn of the prompt.
    drafting = "--spec-type ngram-simple --spec-ngram-simple-size-n 3"
    assert texts(messages(drafting)) == texts(plain)


def test_a_prompt_from_the_servers_cache_gets_the_same_reply(twin, flags):
    first, second = make_prompts("edits", 2, "")
    with launched(twin, flags("llama-14b-Q4_K_M", "-c 4096 -np 1")) as watch:
        before, _, after = (chat(watch, body) for body in (first, second, first))
    assert after["timings"]["prompt_n"] == 1
    assert after["choices"] == before["choices"]


def test_llama_perplexity_finds_the_imposed_errors_and_a_caches_grows_with_depth(twin, flags):
    def score(window, file, more):
        sizes = ["-c", str(window), "-b", "512", "--chunks", "1", "-f", "text"]
        base = [twin.folder / "llama-perplexity", *sizes, "--kl-divergence-base", "logits"]
        for words in (flags(home.quants[0]), [*flags(file, more), "--kl-divergence"]):
            run = subprocess.run(
                [*base, *words], env=twin.environment("exact"), capture_output=True
            )
        return float(re.search(rb"Mean +KLD: +([\d.]+)", run.stdout + run.stderr)[1])

    home, cache = Home("", MACHINE, ("llama-1b-Q4_K_M",), "", "", ""), "-ctk q4_0 -ctv q4_0"
    Path("text").write_text(make_prompts("documents", 1, "")[0]["messages"][0]["content"])
    imposed = divergence(home, flags("llama-1b-Q3_K_M"))
    assert (imposed, score(256, "llama-1b-Q3_K_M", "")) == pytest.approx((0.112,) * 2, rel=0.2)
    at_4096 = divergence(home, flags(home.quants[0], cache))
    for window in (256, 1024):  # whose second half is scored
        expected = at_4096 * (0.75 * window / 4096) ** 0.5
        assert score(window, home.quants[0], cache) == pytest.approx(expected, rel=0.2)


def test_launches_differ_and_a_working_machine_slows(flags, real_server):
    def speeds(twin, requests):
        command = shlex.join([str(twin.server), *flags("llama-70b-Q8_0", "-c 4096 -ngl 0")])
        with serving(f"exec {command}", twin.environment("quick")) as url:
            return [complete(url, "a", 100)["predicted_per_second"] for _ in range(requests)]

    # A token takes two seconds here, so the host's own work cannot show.
    traits = replace(MACHINE.traits, launch_noise=0.04, heat=0)
    noisy = install(MACHINE, real_server, Path("twin").absolute(), traits)
    assert 0.01 < stdev(launches := [speeds(noisy, 1)[0] for _ in range(4)]) / fmean(launches) < 0.1
    traits = replace(traits, launch_noise=0, heat=0.08)
    cold, *_, warm = speeds(install(MACHINE, real_server, noisy.folder, traits), 6)
    assert 1.04 < cold / warm < 1.08


def test_a_program_inside_sees_the_cores_and_times_out_on_the_quick_clock(twin, flags):
    Path("program.py").write_text(
        """
import httpx, psutil, sys, time
started = time.monotonic()
try:
    httpx.post(sys.argv[1], json={"prompt": "a", "n_predict": 4000}, timeout=600)
except httpx.TimeoutException:
    print(psutil.cpu_count(), time.monotonic() - started)
"""
    )
    command = shlex.join([str(twin.server), *flags("llama-70b-Q8_0", "-c 4096 -ngl 0")])
    with serving(f"exec {command}", twin.environment("quick")) as url:
        inside = [twin.folder / "on", "program.py", f"{url}/completion"]
        output = subprocess.check_output(inside, env=twin.environment("quick"))
    cores, seconds = map(float, output.split())
    assert (cores, 600 <= seconds < 4000) == (MACHINE.cores, True)


def test_the_twin_and_its_judges_load_nothing_of_the_product_but_its_downloads():
    code = "import benchmarks.homes.visiting, benchmarks.homes.climbing, sys; print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    packages = {name.split(".")[1] for name in modules if name.startswith("tuner.")}
    assert packages == {"core", "demo", "system"}
