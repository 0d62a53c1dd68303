"""Generates the bulk of the built-in `agent` workload: listings of a made-up repository.

A coding agent sends tens of thousands of tokens with every step, mostly listings like these.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import count

from tuner.workload.chats import Json, call, say

Messages = list[Json]

_MOST_TOKENS, _SHARE_OF_CONTEXT, _OTHER_TOKENS = 20_000, 0.6, 2000
_CHARACTERS_A_TOKEN = 3
# The share is the size of what is read between two tasks, over that of `repository_notes`.
_TASKS_A_CHAT, _READ_SHARE = 3, 0.07
_THINGS = """
    booking sailing pier fare refund vehicle passenger ticket notice vessel crew route season
    voucher payment receipt delay berth manifest operator
"""
_DEEDS = "load save find check cancel list count renew merge export import format"
_FIELDS = {
    **{"id": "int", "name": "str", "price_cents": "int", "departs_at": "datetime", "seats": "int"},
    **{"note": "str | None", "is_open": "bool", "day": "date", "code": "str", "limit": "int"},
}
_CHANGES = (
    "Stop counting a cancelled {a} in the {b} total",
    "Show the {a} on the {b} page",
    "Index each {a} by its {b}",
    "Refuse a {a} whose {b} has expired",
    "Test the {a} of a {b} at midnight",
    "Move the {a} rules out of the {b} module",
)


def repository_notes(context_tokens: int | None) -> str:
    """A listing for the system prompt: about 20,000 tokens, or fewer to suit a short context."""
    room = (context_tokens or math.inf) * _SHARE_OF_CONTEXT - _OTHER_TOKENS
    return listing(min(room, _MOST_TOKENS) * _CHARACTERS_A_TOKEN, seed=0)


def listing(most_characters: float, seed: int) -> str:
    """Outlines of made-up source files."""
    sections, length = [], 0
    for section in _sections(random.Random(seed)):
        if (length := length + len(section)) > most_characters:
            break
        sections.append(section)
    return "".join(sections)


def in_sessions(tasks: Sequence[Messages], notes_characters: int) -> list[Messages]:
    """Deal the tasks into a few chats, and return each with its chat's earlier messages in front.

    Between two tasks of a chat, the agent reads more of the code.
    """
    chats, grown = len(tasks) // _TASKS_A_CHAT, list[Messages]()
    for number, task in enumerate(tasks):
        if number < chats:
            grown.append(task)
            continue
        name = f"read{number:05}"
        search = call(name, "search", {"pattern": "^(class|def) ", "path": "ferry"})
        found = listing(notes_characters * _READ_SHARE, seed=number).strip() or "No match."
        steps = [
            say("assistant", "") | {"tool_calls": [search]},
            say("tool", found) | {"tool_call_id": name},
            say("assistant", "That is dealt with. What is next?"),
        ]
        grown.append([*grown[number - chats], *steps, *task])
    return grown


def _sections(rng: random.Random) -> Iterator[str]:
    things = _THINGS.split()
    for number in count():
        thing = things[number % len(things)]
        part = ("", "_store", "_views", "_reports")[number // len(things) % 4]
        lines = [
            f"\n\n# Outline of ferry/{thing}{part}.py",
            f"class {thing.title()}{part[1:].title()}:",
        ]
        lines += [f"    {name}: {_FIELDS[name]}" for name in rng.sample(list(_FIELDS), 4)]
        for deed in rng.sample(_DEEDS.split(), 5):
            other, name = rng.choice(things), rng.choice(list(_FIELDS))
            given = f"{other}: {other.title()}, {name}: {_FIELDS[name]}"
            lines.append(
                f"def {deed}_{thing}({given}) -> {thing.title()}  # line {rng.randint(9, 400)}"
            )
        lines.append("Latest commits:")
        for change in rng.sample(_CHANGES, 3):
            lines.append(
                f"{rng.getrandbits(28):07x} {change.format(a=thing, b=rng.choice(things))}"
            )
        yield "\n".join(lines)
