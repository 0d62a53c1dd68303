"""Made-up workloads. A hollow model heeds only a prompt's length, its code and its tools."""

import json
import random
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice
from typing import Any

Body = dict[str, Any]

_WORDS = """
    account address amount answer archive balance batch border bridge budget buffer cable cache
    calendar channel circle client column comment config count cursor delay delivery depth device
    draft driver engine entry error event export factor field filter folder format frame garden
    group handle header height history image index invoice item journal key label layer ledger
    length letter level limit line link list lock market member message method minute model month
    name network node note number offset option order owner packet page parent path payment period
    person phase place player point policy port price queue range rate reader record region report
    request result river route row rule sample scale schedule score screen section sensor server
    shape sheet signal size source span stage state station status step stock store stream string
    table target task team ticket timer title token total track unit user value version weight
"""
_NOUNS = _WORDS.split()
_JOINTS = ("of the", "and the", "for each", "in a", "without the", "before the", "then", "or")
_STATEMENTS = (
    "{a} = self.{b}.get({c})",
    "{a}_{b} = [{c}.{d} for {c} in {b}s]",
    "if {a} is None:\n        raise ValueError('no {a} for this {b}')",
    "for {a} in self.{b}s:\n        {c} += {a}.{d}",
    "{a} = load_{b}({c}, {d}={n})",
    "self.{a}[{b}] = max({c}, {n})",
    "logger.debug('{a} %s has %d {b}s', {a}, len({b}s))",
    "if {a}.{b} > {n}:\n        return {c}",
)
_TOOLS = {
    "write_file": ("path", "content"),
    "replace_in_file": ("path", "old_text", "new_text"),
    "insert_in_file": ("path", "text"),
}
_REPLY_TOKENS = 1024
_TURNS = 5
_TOKENS_A_SENTENCE = 14


def make_prompts(kind: str, number: int, seed: str) -> list[Body]:
    return list(islice(KINDS[kind](random.Random(seed)), number))


def after_notes(body: Body, tokens: int) -> Body:
    """With a system prompt of about so many tokens, which is the same for every request."""
    if not tokens:
        return body
    notes = {"role": "system", "content": _notes(tokens)}
    return body | {"messages": [notes, *body["messages"]]}


@cache
def _notes(tokens: int) -> str:
    return _prose(random.Random("notes"), round(tokens / _TOKENS_A_SENTENCE))


def _prose(rng: random.Random, sentences: int) -> str:
    """A sentence is about 14 tokens."""

    def sentence() -> str:
        pairs = (f"{rng.choice(_NOUNS)} {rng.choice(_JOINTS)}" for _ in range(rng.randint(2, 6)))
        return f"The {' '.join(pairs)} {rng.choice(_NOUNS)}."

    return " ".join(sentence() for _ in range(sentences))


def _code(rng: random.Random, functions: int) -> str:
    """A function is about 100 tokens. A few names recur, as they do in a real file."""
    names, lines = rng.sample(_NOUNS, 14), []
    for _ in range(functions):
        lines.append(f"def {'_'.join(rng.sample(names, 2))}(self, {rng.choice(names)}):")
        for statement in rng.choices(_STATEMENTS, k=rng.randint(3, 6)):
            blanks = dict(zip("abcd", rng.sample(names, 4), strict=True))
            lines.append(f"    {statement.format(n=rng.randint(2, 99), **blanks)}")
        lines.append(f"    return {rng.choice(names)}\n")
    return "```python\n{}```".format("\n".join(lines))


def _edit(rng: random.Random) -> str:
    return f"Change this code. {_prose(rng, 2)}\n\n{_code(rng, rng.randint(2, 5))}"


def _ask(text: str, temperature: float) -> Body:
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": temperature}


def _questions(rng: random.Random) -> Iterator[Body]:
    return (_ask(f"{_prose(rng, rng.randint(2, 15))} Why?", 0.7) for _ in count())


def _edits(rng: random.Random) -> Iterator[Body]:
    return (_ask(_edit(rng), 0.2) for _ in count())


def _edits_and_questions(rng: random.Random) -> Iterator[Body]:
    return (body for pair in zip(_edits(rng), _questions(rng), strict=True) for body in pair)


def _documents(rng: random.Random) -> Iterator[Body]:
    return (_ask(f"{_prose(rng, rng.randint(300, 590))}\n\nSum this up.", 0.7) for _ in count())


def _agent(rng: random.Random) -> Iterator[Body]:
    """Chats of five turns, with one system prompt. Each tool's result shows more code to edit."""
    system = {"role": "system", "content": _prose(random.Random("one agent"), 420)}
    tools = [_tool(name, parameters) for name, parameters in _TOOLS.items()]
    while True:
        notes = {"role": "user", "content": _prose(rng, rng.randint(140, 190))}
        ready = {"role": "assistant", "content": "I have read the notes."}
        messages: list[Body] = [system, notes, ready, {"role": "user", "content": _edit(rng)}]
        for turn in range(_TURNS):
            yield _ask("", 0.6) | {"messages": list(messages), "tools": tools}
            arguments = {"path": f"{rng.choice(_NOUNS)}.py", "content": _code(rng, 2)}
            function = {"name": "write_file", "arguments": json.dumps(arguments)}
            call = {"id": f"call{turn}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": _edit(rng)})


def _tool(name: str, parameters: tuple[str, ...]) -> Body:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": name.replace("_", " "), "parameters": schema}
    return {"type": "function", "function": function}


KINDS: dict[str, Callable[[random.Random], Iterator[Body]]] = {
    "questions": _questions,
    "edits": _edits,
    "edits and questions": _edits_and_questions,
    "documents": _documents,
    "agent": _agent,
}
