from collections import Counter

import pytest
from pydantic import TypeAdapter

from tests.rigs.workloads import ASK, INFILL, OTHER_FILES, SYSTEM, TOOLS, load, load_records, say
from tuner.workload import sampling
from tuner.workload.loading import Workload, load_workload
from tuner.workload.reader import Abilities


def halves(requests):
    return requests[: len(requests) // 2], requests[len(requests) // 2 :]


def turns_of(chat, turns):
    messages = [SYSTEM]
    for turn in range(turns):
        messages += [say("user", f"chat {chat}, turn {turn}"), say("assistant", "Yes.")]
        yield {"messages": list(messages)}


@pytest.mark.parametrize("seed", range(5))
def test_prompts_with_and_without_code_alternate_though_their_lengths_are_alike(seed):
    texts = (f"{'```' if n % 2 else 'Why'} {'x' * n}" for n in range(32))
    workload = load_records([{"messages": [say("user", text)]} for text in texts], seed=seed)
    for half in halves(workload.requests):
        has_code = ["```" in request.text for request in half]
        assert has_code in ([True, False] * 8, [False, True] * 8)


@pytest.mark.parametrize("seed", range(3))
def test_both_halves_of_a_large_files_sample_cover_its_categories_and_lengths(seed, monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_POOL", 1)
    sizes = {"common": 1200, "usual": 400, "rare": 2}
    records = [
        {"prompt": f"{category} {n} " + "x" * (1000 * n // size), "category": category}
        for category, size in sizes.items()
        for n in range(size)
    ]
    workload = load_records([*records, *records[:100]], seed=seed, limit=48)
    assert (workload.records, len(workload.requests)) == (1702, 48)
    assert workload.skipped[0].what == "100 repeated prompts"
    for half in halves(workload.requests):
        held = Counter(request.category for request in half)
        assert held["rare"] == 1
        assert 4 <= held["usual"] <= 7
        lengths = [len(request.text) for request in half if request.category == "common"][:4]
        assert min(lengths) < 350
        assert max(lengths) > 650


@pytest.mark.parametrize("seed", range(3))
def test_a_chats_turns_stay_on_one_side_and_in_order(seed):
    records = [record for chat in range(8) for record in turns_of(chat, 3)]
    requests = load_records(records[::-1], seed=seed).requests
    front, back = ({request.group for request in half} for half in halves(requests))
    assert (len(front), len(back), front & back) == (4, 4, set())
    for group in front | back:
        assert [len(r.body["messages"]) for r in requests if r.group == group] == [2, 4, 6]


def test_near_duplicates_share_a_group():
    records = [{"prompt": "Why  so?"}, {"prompt": "why so?", "system": "Hi"}, {"prompt": "How?"}]
    groups = {request.id: request.group for request in load_records(records).requests}
    assert groups["line 1"] == groups["line 2"] != groups["line 3"]


def test_chats_that_only_share_their_examples_are_not_one_group():
    examples = [say("user", "2 + 2"), say("assistant", "4")]
    records = [{"messages": [*examples, say("user", f"{n} + 1")]} for n in range(4)]
    assert len({request.group for request in load_records(records).requests}) == 4


def test_a_shared_system_prompt_is_cached_first_but_a_requests_own_is_not():
    shared = [{"system": "Be brief.", "prompt": f"Why {n}?", "tools": TOOLS} for n in range(2)]
    own = {"messages": [say("system", "Today's notes."), ASK]}
    requests = {r.id: r for r in load_records([*shared, own, {"prompt": "How?"}]).requests}
    earlier = requests["line 1"].earlier_turns
    assert earlier.body == {"messages": [SYSTEM, say("user", ".")], "tools": TOOLS, "max_tokens": 1}
    assert requests["line 3"].earlier_turns is requests["line 4"].earlier_turns is None


def test_an_editors_other_files_are_cached_first():
    (request,) = load_records([INFILL | {"input_extra": OTHER_FILES}]).requests
    assert request.earlier_turns.text == OTHER_FILES[0]["text"]


def test_every_built_in_agent_request_has_tools_and_the_same_long_prefix():
    requests = load("agent").requests
    assert all(request.shares_prefix and request.body["tools"] for request in requests)
    (system,) = {request.body["messages"][0]["content"] for request in requests}
    assert len(system) > 60_000


@pytest.mark.parametrize("context_tokens", [4096, 8192, 16384])
def test_that_prefix_shrinks_to_leave_every_request_room_in_a_short_context(context_tokens):
    workload = load_workload(
        "agent", seed=0, limit=99, abilities=Abilities(True, True, context_tokens)
    )
    assert len(workload.requests) == 30
    assert context_tokens / 2 < workload.estimated_context_tokens <= context_tokens


def test_a_workload_survives_being_stored():
    workload, adapter = load("agent"), TypeAdapter(Workload)
    assert adapter.validate_json(adapter.dump_json(workload)) == workload
