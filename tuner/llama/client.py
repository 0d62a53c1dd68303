"""Talks to one llama-server on loopback."""

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, Literal

import httpx

from tuner.core.measurement import Flaw, Sample
from tuner.core.request import Request

_HEALTH_SECONDS = 1
# A reply loops if it ends in this many repeats of one piece, which fill this many characters.
_LOOP_REPEATS, _LOOP_CHARACTERS = 4, 200
_LONGEST_PIECE = 500
_UNPARSED = re.compile(r"^Failed to parse input|does not match the expected")
_INFILL_PROBE = Request("infill", {"input_prefix": "a", "input_suffix": "", "max_tokens": 1})
_TWO_LINES = "first\nsecond"
_CALL = {"name": "note", "arguments": json.dumps({"text": _TWO_LINES})}
_CHAT = [
    {"role": "user", "content": "."},
    {
        "role": "assistant",
        "tool_calls": [{"id": "call00001", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": "."},
]
_TOOL_PROBE = Request("tool", {"messages": _CHAT, "max_tokens": 1})


class Refused(Exception):
    """The server answered with an error, or with something that is not a reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.is_the_servers_fault = status == httpx.codes.INTERNAL_SERVER_ERROR


class Unparsed(Refused):
    """The server generated a reply but could not parse it, as it held part of a UTF-8 character.

    Any model may write such a token, so this says nothing against the config.
    """


class Unreachable(Exception):
    """The connection failed."""


class Late(Exception):
    """No answer came in the time allowed."""


@dataclass(frozen=True)
class Reply:
    sample: Sample
    text: str


class Client:
    """`patience` gives the seconds that the next call may take."""

    def __init__(self, port: int, seed: int, patience: Callable[[], float]) -> None:
        self._seed = seed
        self._patience = patience
        self._can_infill = False
        self._writes_plainly: bool | None = None
        self._http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            trust_env=False,  # a proxy variable must never carry prompts off the machine
            verify=False,  # plain HTTP; loading certificates would only cost time
            limits=httpx.Limits(max_keepalive_connections=0),  # reused connections can fail
        )

    def close(self) -> None:
        self._http.close()

    def is_ready(self) -> bool:
        try:
            return self._http.get("/health", timeout=_HEALTH_SECONDS).is_success
        except httpx.HTTPError:
            return False

    def context_and_slots(self) -> tuple[int | None, int | None]:
        """The context that one request may use, and the number of slots."""
        with suppress(Refused, LookupError, TypeError):
            props = self._call("/props")
            return int(props["default_generation_settings"]["n_ctx"]), int(props["total_slots"])
        return None, None

    def is_speculating(self) -> bool | None:
        """Whether speculative decoding is on, or None if the server does not say.

        It asks `/slots`, since `/props` would give defaults and not this launch's settings.
        """
        with suppress(Refused, LookupError, TypeError):
            return any(slot["speculative"] for slot in self._call("/slots"))
        return None

    def prompt_tokens(self, request: Request) -> int:
        """Raises Refused for a request of a kind that this server cannot take."""
        if request.is_infill and not self._can_infill:
            with suppress(Unparsed):
                self.complete(_INFILL_PROBE)
            self._can_infill = True
        return len(self.tokenize(self.render(request), add_special=True))

    def render(self, request: Request) -> str:
        """The prompt as the model sees it; for an infill, which the server lays out, its text."""
        if request.is_infill:
            return request.text
        try:
            body = self._call("/apply-template", request.body) if request.is_chat else request.body
            return str(body["prompt"])
        except (LookupError, TypeError) as error:
            raise Refused("the server's prompt cannot be read") from error

    def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        try:
            content = {"content": text, "add_special": add_special}
            return list(self._call("/tokenize", content)["tokens"])
        except (LookupError, TypeError) as error:
            raise Refused("the server's tokens cannot be read") from error

    def tokens_in_common(self, request: Request, other: Request) -> list[int]:
        """The tokens that both prompts start with, never including the last token of `request`."""
        ours, theirs = (self.tokenize(self.render(r), add_special=True) for r in (request, other))
        pairs = zip(ours[:-1], theirs, strict=False)
        return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]

    def use_slot_file(self, action: Literal["save", "restore"], slot: int, name: str) -> None:
        """Saves or restores a slot, with the file `name` in the server's `--slot-save-path`."""
        self._call(f"/slots/{slot}?action={action}", {"filename": name})

    def complete(self, request: Request) -> Reply:
        if not (request.is_chat or request.is_infill or request.body["prompt"]):
            raise Refused("the prompt is empty")  # some builds would repeat their last timings
        body = dict(request.body)
        if body.get("seed", -1) < 0:
            body["seed"] = self._seed
        started = time.perf_counter()
        answer = self._call(_endpoint(request), body)
        seconds = time.perf_counter() - started
        try:
            return _read_reply(request, answer, seconds, self._as_written)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Refused("the reply has no text or no timings") from error

    def _as_written(self, calls: Sequence[Mapping[str, Any]]) -> str:
        """Tool calls as text, roughly as the model wrote them: as JSON, or with plain arguments."""
        if self._writes_plainly is None:
            self._writes_plainly = False
            with suppress(Refused):
                self._writes_plainly = _TWO_LINES in self.render(_TOOL_PROBE)
        if not self._writes_plainly:
            return "\n".join(map(_text_of, calls))
        parts = ((call.get("name"), *chain(*(_arguments(call) or {}).items())) for call in calls)
        return "\n".join(map(str, chain(*parts)))

    def _call(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        if (seconds := self._patience()) <= 0:
            raise Late
        try:
            response = self._http.request(
                "GET" if body is None else "POST",
                path,
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": "application/json"},
                timeout=seconds,
            )
        except httpx.TimeoutException as error:
            raise Late from error
        except httpx.HTTPError as error:
            raise Unreachable(str(error)) from error
        with suppress(ValueError, LookupError, TypeError):
            answer = json.loads(response.text)
            if response.is_success:
                return answer
            message = str(answer["error"]["message"])[:200]
            if _UNPARSED.search(message):
                raise Unparsed(f"HTTP {response.status_code}: {message}")
            raise Refused(f"HTTP {response.status_code}: {message}", response.status_code)
        raise Refused(f"HTTP {response.status_code}, with a body that cannot be read")


def _endpoint(request: Request) -> str:
    if request.is_infill:
        return "/infill"
    return "/v1/chat/completions" if request.is_chat else "/v1/completions"


def _message(request: Request, answer: Any) -> Any:
    if request.is_infill:
        return {"content": answer["content"]}
    choice = answer["choices"][0]
    return choice["message"] if request.is_chat else {"content": choice["text"]}


def _read_reply(
    request: Request, answer: Any, seconds: float, as_written: Callable[[list[Any]], str]
) -> Reply:
    message, timings = _message(request, answer), answer["timings"]
    content, thinking = message.get("content") or "", message.get("reasoning_content") or ""
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    # The server's own speeds are not used: builds differ on whether the first token counts.
    sample = Sample(
        request=request.id,
        seconds=seconds,
        prefill_tokens=int(timings["prompt_n"]),
        prefill_seconds=timings["prompt_ms"] / 1000,
        generated_tokens=int(timings["predicted_n"]),
        decode_seconds=timings["predicted_ms"] / 1000,
        drafted_tokens=int(timings.get("draft_n", 0)),
        accepted_tokens=int(timings.get("draft_n_accepted", 0)),
        tool_calls=sum(_arguments(call) is not None for call in calls),
        flaw=find_flaw(content + "".join(map(_text_of, calls)), thinking),
        cached_tokens=int(timings.get("cache_n", 0)),
    )
    return Reply(sample, thinking + content + (as_written(calls) if calls else ""))


def _arguments(call: Mapping[str, Any]) -> dict[str, Any] | None:
    """A tool call's arguments, or None if they are not a JSON object.

    The server passes on whatever the model wrote.
    """
    arguments = call.get("arguments")
    with suppress(ValueError, RecursionError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments if isinstance(arguments, dict) else None


def _text_of(call: Mapping[str, Any]) -> str:
    return f"{call.get('name')}{call.get('arguments')}"


def find_flaw(content: str, thinking: str) -> Flaw | None:
    text = thinking + content
    for piece in range(1, _LONGEST_PIECE + 1):
        length = max(_LOOP_CHARACTERS, _LOOP_REPEATS * piece)
        if length <= len(text) and text[piece - length :] == text[-length:-piece]:
            return Flaw.LOOPS
    if content.strip():
        return None
    return Flaw.ENDS_IN_THINKING if thinking.strip() else Flaw.EMPTY
