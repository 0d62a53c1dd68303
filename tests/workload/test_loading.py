import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from tests.rigs.files import write_workload
from tests.rigs.workloads import load
from tuner import InputError
from tuner.workload.loading import BUILT_IN, load_workload
from tuner.workload.reader import Abilities
from tuner.workload.records import DEFAULT_MAX_TOKENS

CLEAN = (
    '{"prompt": "caf\u00e9\u2028au lait", "temperature": 0}\n{"prompt": "two", "max_tokens": 9}\n'
)


def body_of(record, **options):
    (request,) = load(write_workload(Path("w.jsonl"), [record]), **options).requests
    return request.body


def test_a_request_keeps_its_own_sampling_settings_and_tools():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    settings = {"temperature": 0.3, "repeat_penalty": 1.1, "max_tokens": 7, "tools": [{"a": 1}]}
    record = {"messages": messages, "model": "gpt", "stream": True, "id": 3, **settings}
    assert body_of(record) == {"messages": messages, **settings}


def test_a_prompt_is_one_user_message_unless_it_is_raw_or_there_is_no_template():
    assert body_of({"prompt": "Hi"})["messages"] == [{"role": "user", "content": "Hi"}]
    assert body_of({"prompt": "def f(", "raw": True})["prompt"] == "def f("
    assert body_of({"prompt": "Hi"}, has_chat_template=False)["prompt"] == "Hi"


def test_a_system_text_goes_first():
    assert body_of({"system": "Be brief.", "prompt": "Hi"})["messages"][0] == {
        "role": "system",
        "content": "Be brief.",
    }


def test_a_lone_chat_asks_for_each_of_its_logged_answers_again():
    turns = [{"role": role, "content": "x"} for role in ("user", "assistant", "user", "assistant")]
    requests = load(write_workload(Path("w.jsonl"), [{"messages": turns}])).requests
    assert [request.body["messages"] for request in requests] == [turns[:1], turns[:3]]


@pytest.mark.parametrize("key", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_every_name_for_the_reply_limit_is_read(key):
    assert body_of({"prompt": "Hi", key: 11}).keys() == {"messages", "max_tokens"}
    assert body_of({"prompt": "Hi", key: 11})["max_tokens"] == 11


@pytest.mark.parametrize("limit", [{}, {"max_tokens": None}, {"max_tokens": -1}])
def test_the_default_reply_limit_is_used_and_stated(limit):
    workload = load(write_workload(Path("w.jsonl"), [{"prompt": "Hi", **limit}]))
    assert workload.requests[0].max_tokens == DEFAULT_MAX_TOKENS
    assert f"max_tokens {DEFAULT_MAX_TOKENS} for 1 request" in workload.notes[0]


def test_forced_text_is_never_asked_for():
    records = [{"prompt": "Hi", "ignore_eos": True, "max_tokens": 5}]
    workload = load(write_workload(Path("w.jsonl"), records))
    assert "ignore_eos" not in workload.requests[0].body
    assert "ignore_eos" in workload.notes[0]


def test_a_repeated_prompt_is_used_once_and_counted():
    records = [{"prompt": "a"}, {"prompt": "a", "seed": 2}, {"prompt": "b"}]
    workload = load(write_workload(Path("w.jsonl"), records))
    assert (workload.records, len(workload.requests)) == (3, 2)
    assert workload.skipped[0].what == "1 repeated prompt"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("\n" + CLEAN.replace("\n", "\n  \n")).rstrip().encode(),
        CLEAN.replace("prompt", "Prompt").replace("max_tokens", "MAX_TOKENS").encode(),
        CLEAN.replace(": 0}", ": 0.0}").replace("9", '"9"').encode(),
    ],
)
def test_a_file_as_people_save_it_has_the_clean_digest(saved):
    Path("clean.jsonl").write_bytes(CLEAN.encode())
    Path("saved.jsonl").write_bytes(saved)
    assert load("saved.jsonl").digest == load("clean.jsonl").digest


def test_the_digest_covers_records_that_are_not_used():
    records = [{"prompt": f"p{n}"} for n in range(5)]
    first = load(write_workload(Path("a.jsonl"), records), limit=1)
    second = load(write_workload(Path("b.jsonl"), [*records[:4], {"prompt": "other"}]), limit=1)
    assert first.digest != second.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (b'{"prompt": "a"}\n{"prompt": \n', "line 2 is not JSON"),
        (b'"a"', "line 1: it is not a JSON object"),
        (b'{"title": "a"}', "line 1 has no prompt"),
        (b'{"prompt": "  "}', "line 1 has no prompt"),
        (b'{"messages": []}', "line 1 has no prompt"),
        (b'{"messages": [{"role": "assistant", "content": "a"}]}', r"line 1\): it has no prompt"),
        (b'{"messages": "hello"}', "line 1: `messages`"),
        (b'{"messages": ["hello"]}', "`messages.0` should be a JSON object"),
        (b'{"messages": [{"role": "user"}]}', "has no `content`"),
        (b'{"prompt": "a", "temperature": "hot"}', "`temperature`"),
        (b'{"prompt": "a", "max_tokens": 0}', "at least 1"),
        (b'{"prompt": "a", "messages": []}', "both"),
        (b'{"prompt": "a"}\n{"prompt": "caf\xe9"}', r"not Unicode text \(line 2\)"),
        (b'{"a":' * 100_000, "nested deeper"),
    ],
)
def test_a_malformed_workload_is_refused_with_its_cause(content, message):
    Path("bad.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load("bad.jsonl")


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_workload_has_24_distinct_requests(name):
    workload = load(name)
    assert len(workload.requests) == workload.records >= 24


def test_the_benchmark_prompts_are_not_in_the_built_in_workloads():
    shipped = [request.body["messages"] for request in load(None).requests]
    files = list((Path(__file__).parents[2] / "benchmarks" / "prompts").glob("*.jsonl"))
    assert files
    for line in (line for path in files for line in path.read_bytes().splitlines()):
        assert json.loads(line)["messages"] not in shipped


def test_without_a_workload_the_mix_is_announced_and_balanced_from_its_start():
    workload = load(None)
    assert "built-in mix" in workload.notes[0]
    first = Counter(request.category for request in workload.requests[:7])
    assert first.keys() == {"code", "chat", "prose"}
    assert max(first.values()) <= 3


def test_the_seed_fixes_the_order():
    orders = [[request.id for request in load("code", seed=seed).requests] for seed in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


def test_the_built_in_agent_has_chats_that_grow():
    requests = load_workload("agent", seed=0, limit=72).requests
    chats = [[r for r in requests if r.group == group] for group in {r.group for r in requests}]
    assert (len(chats), {len(chat) for chat in chats}) == (10, {3})
    for earlier, later in (pair for chat in chats for pair in pairwise(chat)):
        assert later.text.startswith(earlier.text)
        assert len(later.text) > len(earlier.text) + 3000


def test_a_model_that_thinks_gets_room_unless_the_user_says_otherwise():
    def lengths(source, **options):
        found = load_workload(source, seed=0, limit=72, thinks=True, **options)
        return {request.max_tokens for request in found.requests}

    own = write_workload(Path("w.jsonl"), [{"prompt": "a"}, {"prompt": "b", "max_tokens": 50}])
    assert (lengths("code"), lengths(own)) == ({4096}, {4096, 50})
    assert lengths("code", abilities=Abilities(context_tokens=4096)) == {1024}
    assert lengths("code", reply_tokens=300) == {300}


def test_the_script_that_chats_open_with_is_not_cached_before_their_first_request():
    def chat(name, turns):
        said = [("system", "Rules"), ("user", name), ("assistant", "Noted"), ("user", "Go")]
        said += [("assistant", "Done"), ("user", f"More of {name}")] * turns
        return {"messages": [{"role": role, "content": text} for role, text in said]}

    def primed(records):
        requests = load_workload(write_workload(Path("w.jsonl"), records), seed=0, limit=9).requests
        return {r.id: r.earlier_turns.text for r in requests}

    both = primed([chat(name, turns) for name in "AB" for turns in (0, 1)])
    assert (both["line 1"], both["line 2"]) == ("Rules\n.", "Rules\nA\nNoted\nGo")
    assert primed([chat("A", 0), chat("A", 1)])["line 1"] == "Rules\nA"  # a recording's start
