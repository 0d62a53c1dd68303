"""Gathers the events of an agent's log, one on each line, into chats.

Only the chats that are still open are held, and each is bounded, so a log may have any size.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from tuner.core.units import MIB
from tuner.workload.chats import Json, say
from tuner.workload.fields import Entry, Unusable, tidy_key
from tuner.workload.turns import first, is_message, loosely, pieces_of, speaker_of

Sized = tuple[Entry, int]  # an entry, and the length of its text

_WRAPPERS = ("message", "payload", "data", "item")
_OF_A_REQUEST = ("prompt", "messages", "body", "params", "instruction", "input", "conversations")
_THREAD = ("session_id", "agent_id", "is_sidechain")
_PARENT = ("parent_uuid", "parent_id")
_INSTRUCTIONS = ("base_instructions", "instructions", "system_prompt")
_MOST_NOTICES = 500  # how many other events may come before a log's first message
_MOST_CHARACTERS, _MOST_EVENTS = 4 * MIB, 20_000  # these limit one chat, and are past any context
_MOST_OPEN = 4


@dataclass
class Log:
    """One chat of a log. Its messages are as they were logged."""

    messages: list[Json] = field(default_factory=list)
    system: Any = None
    tools: Any = None


@dataclass
class _Chat:
    place: str
    log: Log
    # The chat's message count after each event, by the event's id.
    lengths: dict[str, int] = field(default_factory=dict)
    characters: int = 0
    is_linked: bool = False  # its events name their parents, so one that names none starts anew
    is_new: bool = False  # it has a message that has not been yielded yet

    def finish(self, kept: list[Json], place: str) -> Iterator[Entry]:
        """Yield the chat so far if it has anything new, and restart it from `kept`."""
        if self.is_new:
            yield Entry(self.place, self.log)
        self.characters = self.characters * len(kept) // max(len(self.log.messages), 1)
        self.log = Log(kept, self.log.system, self.log.tools)
        self.lengths = {key: n for key, n in self.lengths.items() if 0 < n <= len(kept)}
        self.place, self.is_new = place, False

    @property
    def opening(self) -> list[Json]:
        return [each for each in self.log.messages[:4] if speaker_of(each) == "system"]


def gather(values: Iterator[Sized]) -> Iterator[Entry]:
    """Yield the chats if `values` are the events of a log, and otherwise the records unchanged."""
    seen: list[Sized] = []
    characters, is_log = 0, False
    for each in values:
        seen.append(each)
        characters, event = characters + each[1], loosely(each[0].value)
        is_request = not event or ("type" not in event and first(event, _OF_A_REQUEST))
        is_log = not is_request and _message_in(event) is not None
        if is_request or is_log or len(seen) > _MOST_NOTICES or characters > _MOST_CHARACTERS:
            break
    everything = chain(seen, values)
    yield from _chats(everything) if is_log else (entry for entry, _ in everything)


def _message_in(event: Json) -> Json | None:
    if "messages" in event or "mapping" in event or event.get("is_api_error_message"):
        return None
    for key in _WRAPPERS:
        if inner := loosely(event.get(key)):
            role = speaker_of(inner) or speaker_of(event)
            inner |= {"role": role} if role else {}
            if is_message(inner):
                return inner
    return event if is_message(event) and not first(event, _OF_A_REQUEST[:2]) else None


def _chats(events: Iterable[Sized]) -> Iterator[Entry]:
    chats: dict[str, _Chat] = {}
    for entry, characters in events:
        if not isinstance(entry.value, dict):
            yield Entry(entry.place, Unusable("it is not an event of the log"))
            continue
        event = loosely(entry.value)
        thread = str([event.get(key) or None for key in _THREAD])
        chat = chats.pop(thread) if thread in chats else _Chat(entry.place, Log())
        chats[thread] = chat  # moved to the end, so that the longest idle is closed first
        if len(chats) > _MOST_OPEN:
            yield from chats.pop(next(iter(chats))).finish([], "")
        yield from _take(chat, entry, event, characters)
    for chat in chats.values():
        yield from chat.finish([], "")


def _take(chat: _Chat, entry: Entry, event: Json, characters: int) -> Iterator[Entry]:
    kind, message = str(event.get("type")), _message_in(event)
    details = event | loosely(event.get("payload"))
    parent = next((v for k, v in entry.value.items() if tidy_key(k) in _PARENT), False)
    if not message and kind.startswith("session") and "id" in details:
        yield from chat.finish([], entry.place)
        chat.log = Log()
    elif not message and kind.startswith("compact"):  # the agent goes on from a summary
        summary = [say("user", first(details, ("summary", "message")))]
        if length := chat.lengths.get(str(details.get("first_kept_entry_id"))):
            summary += chat.log.messages[length - 1 :]
        kept = details.get("replacement_history")
        kept = list(map(loosely, kept)) if isinstance(kept, list) else summary
        yield from chat.finish([*chat.opening, *kept], entry.place)
    elif parent is None and chat.is_linked and (message or "logical_parent_uuid" in event):
        yield from chat.finish([], entry.place)
    elif (
        message
        and (length := chat.lengths.get(str(parent), 0))
        and _asks_again(chat, message, length)
    ):
        yield from chat.finish(chat.log.messages[:length], entry.place)

    chat.is_linked |= bool(parent)
    if message is None:
        chat.log.system = first(details, _INSTRUCTIONS) or chat.log.system
        chat.log.tools = details.get("tools") or chat.log.tools
    else:
        is_long = chat.characters > _MOST_CHARACTERS or len(chat.log.messages) > _MOST_EVENTS
        if is_long and (chat.characters > 2 * _MOST_CHARACTERS or _is_a_question(message)):
            yield from chat.finish(chat.opening, entry.place)
        chat.log.messages.append(message)
        chat.characters, chat.is_new = chat.characters + characters, True
    if identifier := first(event, ("uuid", "id")):
        length = len(chat.log.messages)
        chat.lengths[str(identifier)] = length if message else chat.lengths.get(str(parent), length)
        if len(chat.lengths) > _MOST_EVENTS:
            del chat.lengths[next(iter(chat.lengths))]


def _asks_again(chat: _Chat, message: Json, length: int) -> bool:
    """Whether the user went back and asked anew after the chat's first `length` messages.

    A branch alone does not show that, since the results of parallel tool calls branch too.
    """
    return _is_a_question(message) and any(map(_is_a_question, chat.log.messages[length:]))


def _is_a_question(message: Json) -> bool:
    return speaker_of(message) == "user" and all(p["role"] == "user" for p in pieces_of(message))
