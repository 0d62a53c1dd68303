"""Checks what a drafter might break: the prompt cache on a follow-up turn, and images."""

import base64
import struct
import time
import zlib

from tuner.core.measurement import Ability
from tuner.core.request import Request
from tuner.llama.client import Client, Late, Refused, Unparsed, Unreachable

# Long enough for a server that keeps checkpoints, rather than every token, to make one.
_QUESTION = "Which of these is the odd one out? " + ", ".join(f"shelf {n}" for n in range(10, 28))
_REPLY_TOKENS = 4
_IMAGE_SIDE = 64


def check_abilities(client: Client, deadline: float, *, has_projector: bool) -> dict[Ability, bool]:
    """One that could not be checked is left out. A server that dies or hangs has failed."""
    checks = {Ability.PROMPT_CACHE: _reuses_a_turn}
    checks |= {Ability.IMAGES: _reads_an_image} if has_projector else {}
    abilities = {}
    for ability, check in checks.items():
        try:
            abilities[ability] = check(client)
        except Unparsed:
            continue
        except (Refused, Unreachable):
            abilities[ability] = False
        except Late:
            return abilities | ({ability: False} if time.monotonic() + 1 < deadline else {})
    return abilities


def _reuses_a_turn(client: Client) -> bool:
    messages: list[object] = [{"role": "user", "content": _QUESTION}]
    first = client.complete(_ask(messages))
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Why?"}]
    prompt_tokens = first.sample.prefill_tokens + first.sample.cached_tokens
    return client.complete(_ask(messages)).sample.cached_tokens >= prompt_tokens / 2


def _reads_an_image(client: Client) -> bool:
    url = f"data:image/png;base64,{base64.b64encode(_grey_png()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Colour?"}]
    return bool(client.complete(_ask([{"role": "user", "content": parts}])).sample.generated_tokens)


def _ask(messages: list[object]) -> Request:
    return Request("check", {"messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": 0})


def _grey_png() -> bytes:
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress((b"\0" + b"\x80" * _IMAGE_SIDE) * _IMAGE_SIDE),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
