from pathlib import Path

import pytest

from tests.rigs.workloads import (
    ANSWER,
    ASK,
    CHAT,
    INFILL,
    PIXEL,
    SHAPES,
    WEB_UI,
    load,
    load_records,
    say,
    text,
)
from tuner import InputError
from tuner.workload.reader import Abilities, has_infill_tokens
from tuner.workload.records import DEFAULT_MAX_TOKENS

IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}
WITH_IMAGE = {"messages": [say("user", [text("What is this?"), IMAGE])]}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_ends_with_the_request_that_it_describes(shape):
    record, body = SHAPES[shape]
    request = max(load_records([record]).requests, key=lambda each: len(str(each.body)))
    assert request.body == {"max_tokens": DEFAULT_MAX_TOKENS, **body}


def test_shapes_may_be_mixed_in_one_file():
    assert load_records([record for record, _ in SHAPES.values()]).records == len(SHAPES)


def test_a_web_ui_session_and_its_message_lines_are_one_record():
    lines = [{"type": "message", "message": message} for message in WEB_UI]
    sessions = [{"type": "session", "currNode": node} for node in "eb"]
    workload = load_records([sessions[0], *lines, sessions[1], *lines])
    assert workload.records == 2
    assert [request.body["messages"] for request in workload.requests] == [CHAT[:2], CHAT]


@pytest.mark.parametrize(
    "message",
    [
        say("user", [{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}]),
        say("user", [{"type": "input_image", "image_url": PIXEL}]),
    ],
)
def test_an_image_is_kept_however_it_is_spelled(message):
    assert load_records([{"messages": [message]}]).requests[0].media == [IMAGE]


def test_a_tool_gets_the_description_that_older_builds_insist_on():
    record = {"prompt": "Hi", "tools": [{"type": "function", "function": {"name": "wave"}}]}
    (tool,) = load_records([record]).requests[0].body["tools"]
    assert tool["function"] == {"name": "wave", "description": "", "parameters": {}}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK]},
        {"messages": [say("system", "Be brief."), ASK]},
        {"conversations": [{"from": "human", "content": ASK["content"]}]},
        {"turns": [ASK["content"]]},
        {"prompt": [ASK["content"], "And low tide?"], "prompt_id": 7},
        {"input": ASK["content"], "instructions": "Be brief.", "text": {"verbosity": "low"}},
    ],
)
def test_a_system_prompt_beside_a_chat_is_sent_once(record):
    (request,) = load_records([record | {"system_prompt": "Be brief."}]).requests
    assert request.body["messages"] == [say("system", "Be brief."), ASK]


def test_the_text_options_of_a_responses_body_are_not_a_second_prompt():
    (request,) = load_records([{"input": "a", "text": {"verbosity": "low"}}]).requests
    assert request.text == "a"


def test_text_beside_a_prompt_is_joined_to_it_once():
    record = {"prompt": "Sum up.", "instruction": "Sum up.", "input": "A tale.", "context": "Long."}
    (request,) = load_records([record]).requests
    assert request.text == "Long.\n\nSum up.\n\nA tale."


@pytest.mark.parametrize("key", ["prompt", "question"])
def test_a_list_of_contexts_is_sent(key):
    (request,) = load_records([{key: "Why?", "context": ["One.", "Two."]}]).requests
    assert request.text == "One.\n\nTwo.\n\nWhy?"


@pytest.mark.parametrize("heading", ["prompt,context", "prompt,document", "question,passage"])
def test_a_table_of_prompts_and_contexts_sends_both(heading):
    Path("w.csv").write_text(f"{heading}\nSum this up.,{'A tale. ' * 900}\n")
    (request,) = load("w.csv").requests
    assert (len(request.text) > 7000, request.text.endswith("\n\nSum this up.")) == (True, True)


def test_text_beside_a_chat_that_the_model_never_sees_is_mentioned():
    record = {"messages": [say("user", "Sum up.")], "input": "A tale.", "max_tokens": 9}
    (note,) = load_records([record]).notes
    assert "does not see the text under `input`" in note


def session(steps):
    messages = [say("system", "You sort mail."), say("user", "Sort it.")]
    for n in range(steps):
        call = {"id": f"c{n}", "function": {"name": "read", "arguments": f'{{"n":{n}}}'}}
        messages += [say("assistant", "") | {"tool_calls": [call]}, say("tool", f"Letter {n}.")]
    return [*messages, say("assistant", "Done."), say("user", "Thanks."), say("assistant", "Sure.")]


@pytest.mark.parametrize("others", [[], [{"prompt": "Hello."}]])
def test_an_agents_session_gives_a_request_for_each_answer(others):
    workload = load_records([{"messages": session(3)}, *others])
    turns = [each for each in workload.requests if "turn" in each.id]
    assert [len(each.body["messages"]) for each in turns] == [2, 4, 6, 8, 10]
    assert turns[1].body["messages"][2]["tool_calls"][0]["id"] == "c0"
    assert (len({each.group for each in turns}), workload.records) == (1, 1 + len(others))


def test_a_long_session_is_sampled_from_start_to_end():
    lengths = [
        len(each.body["messages"]) for each in load_records([session(1000)], limit=99).requests
    ]
    assert (len(lengths), min(lengths), max(lengths) > 1900) == (50, 2, True)


def test_a_request_that_was_sent_and_a_plain_chat_among_others_stay_one_request():
    sent = {"url": "/v1/chat/completions", "body": {"messages": session(3)}}
    plain = {"messages": [say(role, role) for role in ("user", "assistant") * 3]}
    assert len(load_records([sent, plain, {"messages": session(2)[:6]}]).requests) == 3


def test_anthropics_tools_beside_openais_turns_lose_nothing():
    turns = session(1)[1:4]
    turns[-1]["tool_call_id"] = "c0"
    tools = [{"name": "read", "input_schema": {"type": "object"}}]
    (request,) = load_records(
        [{"system_prompt": "Sort.", "tools": tools, "messages": turns}]
    ).requests
    system, _, asked, answered = request.body["messages"]
    assert (system["content"], answered["tool_call_id"]) == ("Sort.", "c0")
    assert asked["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"n":0}'}


def test_a_category_is_the_same_however_it_is_typed():
    records = [{"prompt": "a", "category": "Cafe\u0301 "}, {"prompt": "b", "category": "caf\u00e9"}]
    assert {request.category for request in load_records(records).requests} == {"caf\u00e9"}


def test_turns_that_cannot_be_sent_are_mentioned():
    assert "Only the first turn of 1 request" in load_records([SHAPES["mt-bench"][0]]).notes[-1]


@pytest.mark.parametrize("key", ["speculative.n_max", "t_max_predict_ms"])
def test_a_setting_that_would_override_a_trial_is_left_out_with_a_note(key):
    workload = load_records([{"prompt": "Hi", key: 5}])
    assert key not in workload.requests[0].body
    assert key in workload.notes[-1]


@pytest.mark.parametrize(
    ("record", "why"),
    [
        ({"url": "/v1/embeddings", "body": {"input": "a"}}, "generates no text"),
        ({"conversations": []}, "has no prompt"),
        ({"messages": [ANSWER]}, "has no prompt"),
        ({"turns": ["FULL BENCHMARK DATA SHOULD BE FETCHED FROM"]}, "placeholder"),
        ({"input": "a", "previous_response_id": "r"}, "previous_response_id"),
        (INFILL | {"n_predict": 0}, "only fills the cache"),
        ({"prompt": "half \ud83d"}, "half of a character"),
        ({"messages": [say("user", [IMAGE | {"image_url": "cat.png"}])]}, "link or a path"),
        (WITH_IMAGE, "no projector"),
        (INFILL, "no tokens for that"),
        ({"prompt": "word " * 101}, "context of 100"),
    ],
)
def test_a_record_that_cannot_be_used_is_counted_and_named(record, why):
    abilities = Abilities(media=False, infill=False, context_tokens=100)
    workload = load_records([record, {"messages": [ASK]}, record], abilities=abilities)
    assert (workload.records, len(workload.requests)) == (3, 1)
    (skipped,) = workload.skipped
    assert skipped.what == "2 records (line 1; line 3)"
    assert why in skipped.why
    with pytest.raises(InputError, match=f"no request that can be used.*{why}"):
        load_records([record], abilities=abilities)


def test_requests_that_cannot_be_served_take_no_room_in_the_sample():
    records = [INFILL | {"prompt": str(n)} for n in range(50)] + [{"prompt": "a"}, {"prompt": "b"}]
    workload = load_records(records, limit=2, abilities=Abilities(infill=False))
    assert len(workload.requests) == 2
    assert workload.skipped[0].what.endswith("line 5; and 45 more)")
    assert workload.digest == load_records(records).digest


def test_infill_tokens_are_known_by_a_key_or_by_their_names():
    assert has_infill_tokens({"tokenizer.ggml.fim_pre_token_id": 1}, [])
    assert has_infill_tokens({}, [b"a", b"<|fim_prefix|>"])
    assert not has_infill_tokens({}, [b"prefix", b"<|im_start|>"])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"timestamp": 1, "input_length": 9, "output_length": 9}, "trace of lengths"),
        ({"question": "a", "text": "b"}, "`question` or `text` could be its prompt"),
        ({"prompt": "a", "Prompt": "b"}, "`prompt` twice"),
        ({"messages": [say("user.", "a")]}, "'user.' is not a role"),
        (ASK, "single message"),
        ({"conversations": [{"from": "human", "said": "a"}]}, "user message has no"),
        ({"conv": {"currNode": "z"}, "messages": WEB_UI}, "current message"),
        ({"conv": {}, "messages": [{"id": "a", "parent": "a", **ASK}]}, "each other's parents"),
    ],
)
def test_an_ambiguous_record_is_refused_with_its_line_and_cause(record, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        load_records([{"prompt": "a"}, record])
