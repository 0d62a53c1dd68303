import json
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from tests.rigs.workloads import PIXEL, load, load_records, say, text
from tuner import InputError
from tuner.workload.reader import Abilities

ASKED, FOUND, SAID = "How many jars are in the cellar?", "12 jars", "There are twelve."
ARGUMENTS = {"room": "cellar"}
CALL = {
    "id": "k1",
    "type": "function",
    "function": {"name": "count", "arguments": '{"room":"cellar"}'},
}
SECOND_TURN = [
    say("user", ASKED),
    say("assistant", "") | {"tool_calls": [CALL]},
    say("tool", FOUND) | {"tool_call_id": "k1"},
]


def linked(*messages, session="s", start=0, parent=None):
    """Events that name their parents, as Claude Code writes them."""
    for n, message in enumerate(messages, start):
        event = {"type": message["role"], "sessionId": session, "message": message}
        yield event | {"uuid": f"u{n}", "parentUuid": parent}
        parent = f"u{n}"


def use(identifier="k1"):
    return say(
        "assistant", [{"type": "tool_use", "id": identifier, "name": "count", "input": ARGUMENTS}]
    )


def result(identifier="k1", content=FOUND):
    return say("user", [{"type": "tool_result", "tool_use_id": identifier, "content": content}])


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def wrapped(**message):
    return {"type": "message", "message": message}


LOGS = {
    "claude code": [
        {"type": "queue-operation", "content": "not a prompt", "sessionId": "s"},
        *linked(say("user", ASKED), use(), result(), say("assistant", [text(SAID)])),
        {"type": "system", "content": "A hook ran.", "sessionId": "s", "session_id": "other"},
    ],
    "codex": [
        {"type": "session_meta", "payload": {"id": "s"}},
        item("message", role="user", content=[{"type": "input_text", "text": ASKED}]),
        {"type": "event_msg", "payload": {"type": "user_message", "message": ASKED}},
        item("reasoning", summary=[], encrypted_content="xx"),
        item("function_call", name="count", arguments='{"room":"cellar"}', call_id="k1"),
        {"type": "event_msg", "payload": {"type": "call_end", "call_id": "k1", "result": "draft"}},
        item("function_call_output", call_id="k1", output=FOUND),
        item("message", role="assistant", content=[{"type": "output_text", "text": SAID}]),
    ],
    "pi": [
        {"type": "session", "id": "s"},
        wrapped(role="user", content=[text(ASKED)]),
        wrapped(role="assistant", content=[], stopReason="error"),
        wrapped(
            role="assistant",
            content=[{"type": "toolCall", "id": "k1", "name": "count", "arguments": ARGUMENTS}],
        ),
        wrapped(role="toolResult", toolCallId="k1", toolName="count", content=[text(FOUND)]),
        wrapped(role="assistant", content=[text(SAID)]),
    ],
    "swe-agent": [
        {
            "trajectory": [{"action": "count", "messages": [say("user", ASKED)]}],
            "history": [
                *SECOND_TURN[:2],
                say("tool", FOUND) | {"tool_call_ids": ["k1"]},
                say("assistant", SAID),
            ],
        }
    ],
    "a message on each line": [*SECOND_TURN, say("assistant", SAID)],
    "a list of anthropic's messages": [
        [say("user", ASKED), use(), result(), say("assistant", SAID)]
    ],
    "steps with their observations": [
        {
            "steps": [
                {"source": "user", "message": ASKED},
                {
                    "source": "agent",
                    "tool_calls": [
                        {"tool_call_id": "k1", "function_name": "count", "arguments": ARGUMENTS}
                    ],
                    "observation": {"results": [{"source_call_id": "k1", "content": FOUND}]},
                },
                {"source": "agent", "message": SAID},
            ]
        }
    ],
    "parts that hold their state": [
        {
            "messages": [
                {"info": {"role": "user"}, "parts": [text(ASKED)]},
                {
                    "info": {"role": "assistant"},
                    "parts": [
                        {"type": "step-start"},
                        {
                            "type": "tool",
                            "callID": "k1",
                            "tool": "count",
                            "state": {"input": ARGUMENTS, "output": FOUND},
                        },
                    ],
                },
                {"info": {"role": "assistant"}, "parts": [text(SAID)]},
            ]
        }
    ],
    "gemini's contents": [
        {
            "contents": [
                {"role": "user", "parts": [{"text": ASKED}]},
                {
                    "role": "model",
                    "parts": [{"functionCall": {"id": "k1", "name": "count", "args": ARGUMENTS}}],
                },
                {
                    "role": "user",
                    "parts": [{"functionResponse": {"id": "k1", "response": {"output": FOUND}}}],
                },
                {"role": "model", "parts": [{"text": SAID}]},
            ]
        }
    ],
}


def chats(workload):
    return sorted((each.body["messages"] for each in workload.requests), key=len)


def write(path, events):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{json.dumps(each)}\n" for each in events))


@pytest.mark.parametrize("name", LOGS)
def test_every_log_gives_a_request_for_each_answer(name):
    write("log.jsonl", LOGS[name])
    assert chats(load("log.jsonl")) == [SECOND_TURN[:1], SECOND_TURN]


def test_what_a_log_lacks_is_said_and_its_tools_are_stood_in_for():
    workload = load_records(LOGS["claude code"])
    (tool,) = workload.requests[0].body["tools"]
    assert tool["function"]["parameters"]["properties"] == {"room": {"type": "string"}}
    notes = " ".join(workload.notes)
    assert "2 requests, the log has no system prompt" in notes
    assert "does not define its tools" in notes


def test_the_instructions_of_a_session_are_its_system_prompt():
    meta = {"type": "session_meta", "payload": {"id": "s", "base_instructions": {"text": "Count."}}}
    rules = item("message", role="developer", content=[{"type": "input_text", "text": "Be exact."}])
    workload = load_records([meta, rules, *LOGS["codex"][1:]])
    assert chats(workload)[0] == [say("system", "Count.\nBe exact."), say("user", ASKED)]
    assert all(each.shares_prefix for each in workload.requests)
    assert "system prompt" not in " ".join(workload.notes)


def test_parallel_calls_that_were_logged_apart_are_one_turn():
    events = list(linked(say("user", ASKED), use("a"), use("b"), result("a"), result("b")))
    events[3]["parentUuid"], events[4]["parentUuid"] = "u1", "u2"
    _, asked, *answers = chats(load_records(events))[-1]
    assert [each["id"] for each in asked["tool_calls"]] == ["a", "b"]
    assert [each["tool_call_id"] for each in answers] == ["a", "b"]


def test_a_question_that_was_asked_again_does_not_follow_the_one_that_it_replaced():
    first = linked(*(say(r, w) for r, w in zip(["user", "assistant"] * 2, "abcd", strict=True)))
    again = linked(say("user", "e"), start=4, parent="u1")
    texts = sorted(each.text.replace("\n", "") for each in load_records([*first, *again]).requests)
    assert texts == ["a", "abc", "abe"]


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "compaction", "summary": "So far"}],
        [{"type": "compacted", "payload": {"replacement_history": [say("user", "So far")]}}],
    ],
)
def test_a_chat_goes_on_from_its_summary(events):
    later = [wrapped(**say("user", "More?")), wrapped(**say("assistant", "No."))]
    assert [say("user", "So far\nMore?")] in chats(load_records([*LOGS["pi"], *events, *later]))


def test_sessions_that_share_a_file_stay_apart():
    one, two = (
        linked(say("user", w), say("assistant", w), say("user", w), session=w) for w in "ab"
    )
    mixed = [event for pair in zip(one, two, strict=True) for event in pair]
    assert sorted(r.text for r in load_records(mixed).requests) == ["a", "a\na\na", "b", "b\nb\nb"]


def test_a_last_line_that_is_still_being_written_is_passed_over_and_no_other():
    write("log.jsonl", LOGS["pi"])
    whole = Path("log.jsonl").read_text()
    Path("log.jsonl").write_text(f'{whole}{{"type": "mess')
    assert len(load("log.jsonl").requests) == 2
    Path("log.jsonl").write_text(f'{whole}{{"type": "mess\n{whole}')
    with pytest.raises(InputError, match="line 7 is not JSON"):
        load("log.jsonl")


def test_turns_past_the_context_are_left_out_and_counted():
    turns = [each for n in range(40) for each in (use(f"k{n}"), result(f"k{n}", "jar " * 1500))]
    events = list(linked(say("user", ASKED), *turns))
    usual = load_records(events, limit=99)
    stated = load_records(events, limit=99, abilities=Abilities(True, True, 131072, True))
    assert (len(usual.requests), len(stated.requests), usual.digest) == (16, 41, stated.digest)
    assert "outgrown a context of 32768" in usual.skipped[0].why


def node(key, parent, role, *parts):
    message = {"author": {"role": role}, "content": {"content_type": "text", "parts": parts}}
    return {key: {"parent": parent, "message": message}}


def test_an_export_gives_the_branch_on_screen_and_its_other_files_are_no_prompts():
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-1"}
    tree = {"r": {"parent": None, "message": None}} | node("s", "r", "system", "")
    tree |= node("a", "s", "user", picture, ASKED) | node("x", "a", "assistant", "Dropped.")
    tree |= node("b", "a", "assistant", SAID) | node("c", "b", "user", "Sure?")
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr("conversations.json", json.dumps([{"mapping": tree, "current_node": "c"}]))
        archive.writestr("user.json", '{"id": "u"}')
        archive.writestr("chat.html", "<html>all of it</html>")
    workload = load("export.zip")
    assert [each.text for each in workload.requests] == [ASKED, f"{ASKED}\n{SAID}\nSure?"]
    assert workload.skipped[0].what == "2 records (chat.html; user.json)"
    assert "names files or images that it does not hold" in workload.notes[-1]


def test_an_attachment_is_part_of_its_message():
    asked = {"sender": "human", "text": ASKED, "attachments": [{"extracted_content": "A list."}]}
    (request,) = load_records([{"chat_messages": [asked]}, {"chat_messages": []}]).requests
    assert request.text == f"A list.\n{ASKED}"


def test_a_benchmarks_tools_get_a_schema_that_the_server_takes():
    tool = {
        "name": "count",
        "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}},
    }
    (request,) = load_records([{"question": [[say("user", ASKED)]], "function": [tool]}]).requests
    schema = request.body["tools"][0]["function"]["parameters"]
    assert schema == {"type": "object", "properties": {"type": {"type": "number"}}}


def test_memory_does_not_grow_with_a_log(monkeypatch):
    monkeypatch.setattr("tuner.workload.events._MOST_CHARACTERS", 100_000)

    def peak(turns):
        said = (say(r, f"{n} " * 2000) for n in range(turns) for r in ("user", "assistant"))
        write("log.jsonl", linked(*said))
        tracemalloc.start()
        load("log.jsonl", limit=4)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(400) < 1.5 * peak(100)


def test_claude_codes_stamp_does_not_hide_a_shared_prefix():
    def body(stamp):
        system = [text(f"x-anthropic-billing-header: v=1; cch={stamp};"), text("Count.")]
        return {"system": system, "messages": [say("user", stamp)]}

    requests = load_records([body("0a1b2"), body("3c4d5")]).requests
    assert all(each.shares_prefix and "cch=fffff;Count." in each.text for each in requests)


def test_a_responses_body_keeps_its_effort_its_sampling_and_a_tools_image():
    shown = {"type": "input_image", "image_url": PIXEL}
    items = [
        say("user", "Look."),
        {"type": "function_call_output", "call_id": "k", "output": [shown]},
    ]
    body = {"input": items, "reasoning": {"effort": "low"}, "repeat_penalty": 1.1, "store": False}
    (request,) = load_records([body]).requests
    assert (request.body["reasoning_effort"], request.body["repeat_penalty"]) == ("low", 1.1)
    assert (len(request.media), "store" in request.body) == (1, False)


def test_ollamas_options_are_translated():
    options = {"num_predict": 900, "temperature": 0.2, "num_ctx": 8192}
    body = {"messages": [say("user", "Hi")], "options": options, "think": False, "format": "json"}
    for record in (body, {"url": "/api/chat", "body": body}):
        assert load_records([record]).requests[0].body == {
            "messages": [say("user", "Hi")],
            "max_tokens": 900,
            "temperature": 0.2,
            "chat_template_kwargs": {"enable_thinking": False},
            "response_format": {"type": "json_object"},
        }


def test_thinking_is_not_sent_as_an_answers_text():
    shown = say("assistant", '<details type="reasoning" done="true">\nHm.\n</details>\nYes.')
    parts = say(
        "assistant", [{"type": "reasoning", "value": "Hm."}, {"type": "text", "value": "Yes."}]
    )
    exported = {"chat": {"messages": [say("user", "A?"), shown, say("user", "B?")]}}
    records = [exported, {"messages": [say("user", "C?"), parts, say("user", "D?")]}]
    assert sorted(r.text for r in load_records(records).requests) == [
        "A?\nYes.\nB?",
        "C?\nYes.\nD?",
    ]


def test_a_table_from_excel_on_windows_keeps_its_accents():
    Path("w.csv").write_bytes("prompt\nUn café à 3 €?\n".encode("cp1252"))
    assert load("w.csv").requests[0].text == "Un café à 3 €?"
    Path("w.csv").write_bytes("prompt\nПривет, как у тебя сегодня дела?\n".encode("cp1251"))  # noqa: RUF001
    with pytest.raises(InputError, match="Save it as plain UTF-8"):
        load("w.csv")


def test_calls_that_are_numbered_anew_in_each_reply_stay_apart():
    def counting(room):
        part = {"type": "tool_use", "id": "call_0", "name": "count", "input": {"room": room}}
        return say("assistant", [part]), result("call_0", room)

    events = linked(
        say("user", ASKED), *counting("cellar"), *counting("attic"), say("assistant", SAID)
    )
    last = chats(load_records(events))[-1]
    assert [each["content"] for each in last if each["role"] == "tool"] == ["cellar", "attic"]


def test_an_empty_result_answers_its_call_and_an_error_of_the_api_is_no_reply():
    empty = say("user", [{"type": "tool_result", "tool_use_id": "k1"}])
    *events, error, reply = linked(
        say("user", ASKED), use(), empty, say("assistant", "API Error: 529"), say("assistant", SAID)
    )
    read = chats(load_records([*events, error | {"isApiErrorMessage": True}, reply]))
    assert [each["role"] for each in read[-1]] == ["user", "assistant", "tool"]


def test_the_turns_that_a_summary_keeps_follow_it_with_the_users_own_commands():
    events = [
        wrapped(role="user", content="Old question"),
        wrapped(role="assistant", content="Old answer"),
        wrapped(role="user", content=ASKED) | {"id": "kept"},
        wrapped(role="assistant", content=SAID),
        {"type": "compaction", "summary": "Jars.", "firstKeptEntryId": "kept"},
        wrapped(role="bashExecution", command="ls", output="jar.txt"),
        wrapped(role="assistant", content="One file."),
    ]
    texts = [[each["content"] for each in chat] for chat in chats(load_records(events))]
    assert [f"Jars.\n{ASKED}", SAID, "Ran `ls`\njar.txt"] in texts


def test_another_programs_broken_file_does_not_stop_a_folder_of_logs():
    Path("logs").mkdir()
    write(Path("logs/a.jsonl"), linked(say("user", ASKED), say("assistant", SAID)))
    Path("logs/settings.json").write_text("{ // a comment\n}")
    assert len(chats(load("logs"))) == 1


def test_a_logs_prompts_reach_no_profile_report_or_study(fake, spectune, one_trial_space):
    def chat(number):
        asked = say("user", f"Copy this, xyzzy: {' '.join(map(str, range(number, number + 40)))}")
        return linked(asked, say("assistant", "xyzzy"), session=str(number), start=2 * number)

    write("logs/a.jsonl", [e for n in range(12) for e in chat(n)])
    options = ("--workload", "logs", "--space", one_trial_space, "--storage", "sqlite:///shared.db")
    assert spectune(fake.model, *options).status == 0
    assert spectune("report", "--output", "report.html").status == 0
    files = [Path("shared.db"), Path("report.html"), *Path("state/profiles").rglob("*.json")]
    assert [file for file in files if b"xyzzy" in file.read_bytes()] == []
