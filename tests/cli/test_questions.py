"""`compare`, `--depth`, `--ctx` and `--goal` through the command line, on the fake server."""

import math
import shutil
from pathlib import Path

import pytest

import tuner
from tests.rigs.files import write_workload
from tuner.core.events import TrialFinished
from tuner.core.wishes import Wishes
from tuner.llama.client import Client
from tuner.run.plan import make_plan
from tuner.run.survey import take_survey


@pytest.fixture
def compare(fake, spectune):
    def run(*flags, more=("--json",)):
        commands = [f"--from=llama-server -m {fake.model} -c 2048 -np 1 {each}" for each in flags]
        return spectune("compare", *commands, "--workload", fake.workload, *more)

    return run


def test_the_commands_that_start_are_raced_in_the_order_given(fake, compare):
    fake.set(gains={"ngram-simple": 4}, seconds=0.08, faults={"77": "no-load"})
    result = compare("", "--top-k 77", "--spec-type ngram-simple", "--no-such-flag")
    own, dead, drafting, unread = result.json["commands"]
    assert (result.status, result.json["fastest"]) == (0, 2)
    assert own["speedup"] == {"estimate": 1, "low": 1, "high": 1}
    assert 1 < drafting["speedup"]["low"] <= drafting["speedup"]["estimate"]
    assert drafting["differences"] == ["--spec-type ngram-simple"]
    assert (drafting["argv"][-1], drafting["first_token_seconds"] > 0) == ("ngram-simple", True)
    assert (dead["speedup"], dead["error"].startswith("It did not start")) == (None, True)
    assert "--no-such-flag" in unread["error"]
    assert not fake.survivors()


def test_the_table_says_what_differs_and_holds_nothing_private(compare):
    flags = "--api-key hidden", "-c 1024 -ctk q8_0 --samplers 'hidden a'", "--api-key a hidden"
    result = compare(*flags, more=())
    assert ("--samplers (left out)" in result.out, "could not be read" in result.out) == (
        True,
        True,
    )
    assert "contexts differ (2048 and 1024)" in result.out
    assert "KV cache types differ (f16 and q8_0/f16)" in result.out
    assert ("hidden" in result.out, str(Path.cwd()) in result.out) == (False, False)
    assert [line.count("|") for line in result.out.splitlines() if "|" in line] == [8] * 4


def test_one_command_on_two_builds_and_one_alone(fake, spectune):
    other = shutil.copy(fake.server, "other-server")
    options = {"workload": fake.workload, "ctx": "1k"}
    both = tuner.compare(fake.model, servers=[fake.server, Path(other).absolute()], **options)
    assert [Path(each.argv[0]).name for each in both.commands] == ["llama-server", "other-server"]
    alone = tuner.compare(fake.model, **options)
    assert (alone.fastest, alone.rounds, alone.commands[0].context_tokens) == (0, 2, 1024)


def test_a_comparison_in_which_nothing_starts_fails(fake, compare):
    fake.set(faults={"2048": "no-load"})
    result = compare("", "-t 1")
    assert (result.status, "missing tensor" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--ctx 8k --depth 9k", "--depth is 9216 tokens, but the context holds 8192"),
        ("--ctx 1m", "--ctx is 1048576 tokens, but this model's context holds"),
        ("--depth 1m", "--depth is 1048576 tokens, but this model's context holds"),
        ("--ctx big", "such as 32768 or 32k, or max"),
        ("--ctx 0", "such as 32768 or 32k"),
        ("--depth=-1", "such as 32768 or 32k"),
        ("--goal speed", "Choose from time, first-token, generation"),
        ("--ctx max -- -c 512", "Both --ctx and a flag"),
    ],
)
@pytest.mark.parametrize("command", [(), ("compare",)])
def test_bad_input_is_refused_with_its_limit(fake, spectune, command, words, message):
    result = spectune(*command, fake.model, *words.split())
    if command and "max" in words:
        message = "times commands as they are"
    assert (result.status, message in result.err) == (2, True), result.err
    assert not fake.journal("argv")


def test_a_depth_and_a_goal_are_tuned_for_and_a_retune_keeps_them(fake, spectune):
    words = ["--workload", fake.workload, "--ctx", "2k", "--depth", "2k", "--goal", "first-token"]
    result = spectune(fake.model, *words, "--keep-quant", "--space", "quick", "--json")
    assert result.status == 0, result.err
    profile = result.json
    depth = profile["scenario"]["depth_tokens"]
    assert (profile["name"], 1500 < depth < 2048) == ("big-work-first-token-at-2048", True)
    sent = next(e["body"] for e in fake.journal("body") if "id_slot" in e["body"])
    filler = sent["prompt"] if "prompt" in sent else sent["messages"][0]["content"]
    assert depth - 5 <= len(filler) < 2048  # the fake has a token for each character
    assert not any(trial["config"]["drafters"] for trial in profile["trials"])
    again = spectune("retune", "--force", "--json").json
    assert (again["goal"], again["scenario"]) == ("first-token", profile["scenario"])


def test_with_no_gpu_the_longest_context_is_the_models_own(fake, spectune, one_trial_space):
    words = ["--workload", fake.workload, "--space", one_trial_space, "--ctx", "max"]
    profile = spectune(fake.model, *words, "--json").json
    short, chosen = profile["contexts"]
    assert short["tokens"] < chosen["tokens"] == profile["scenario"]["context_tokens"]
    assert str(chosen["tokens"]) in profile["recommended"]["argv"]
    assert (profile["proof"]["is_full"], list(Path("state/unfinished").iterdir())) == (True, [])
    assert "The model was trained on no more." in spectune("show").out


def test_an_interrupted_search_for_the_longest_context_saves_the_best_so_far(fake):
    def stop(event):
        if isinstance(event, TrialFinished):
            raise KeyboardInterrupt

    profile = tuner.tune(fake.model, workload=fake.workload, ctx="max", on_event=stop)
    assert (profile.interrupted, profile.scenario.context_tokens) == (True, 4096)


def test_only_what_is_cached_counts_towards_a_depth(fake):
    system = {"role": "system", "content": "Be brief."}
    chats = [{"messages": [system, {"role": "user", "content": n * 900}]} for n in "ab"]
    plan = make_plan(Wishes(fake.model, write_workload(Path("w.jsonl"), chats), depth=512))
    fake.monkeypatch.setattr(Client, "tokenize", lambda _, text, **options: list(text.encode()))
    assert take_survey(plan, math.inf, print).scenario.filler_tokens == 512 - len("Be brief. ")
