"""Cuts a reply short where the rest of it would show nothing new about a config's speed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.config import Config
from tuner.core.measurement import Flaw, Measurement, Sample
from tuner.core.request import Request

# For each case: the seconds that a reply may take, and the least tokens that it gets anyway. With
# no drafter, every token is as fast as the next. With one, speed depends on whether the reply is
# copying text, so replies that copy little ("even" text) can be cut sooner than others.
_PLAIN, _EVEN_TEXT, _VARIED_TEXT = (2.5, 32), (4, 128), (15, 128)


def tokens_to_time(config: Config, token_seconds: float, *, is_text_even: bool = False) -> int:
    seconds, least = _PLAIN if not config.drafters else _EVEN_TEXT if is_text_even else _VARIED_TEXT
    return max(int(seconds / token_seconds), least)


def cutter(tokens: int | None) -> Callable[[Request], Request]:
    """Returns a function that limits a request's reply to `tokens`.

    A request with tools stays whole, since half a tool call does not parse.
    """
    return lambda r: r.cut_to(tokens) if tokens and not r.body.get("tools") else r


def marked(
    measurement: Measurement,
    requests: Sequence[Request],
    allowed: Mapping[str, int],
    whole_tokens: Mapping[str, int],
) -> Measurement:
    """Sets `natural_tokens` on each reply that was cut short at its `allowed` tokens.

    That is the likely length of the whole reply, by which its time is weighted.
    """
    limits = {
        r.id: r.max_tokens for r in requests if allowed.get(r.id, r.max_tokens) < r.max_tokens
    }

    def is_cut(sample: Sample) -> bool:
        # With a drafter on, older builds drop the last token at the limit.
        return sample.request in limits and sample.generated_tokens + 1 >= allowed[sample.request]

    whole = {s.request: s.generated_tokens for s in measurement.samples if not is_cut(s)}
    whole |= whole_tokens

    def mark(sample: Sample) -> Sample:
        most = limits[sample.request]
        likely = whole.get(sample.request) or round(fmean(whole.values() or [most]))
        flaw = None if sample.flaw is Flaw.ENDS_IN_THINKING else sample.flaw
        natural = max(min(likely, most), sample.generated_tokens)
        return replace(sample, natural_tokens=natural, flaw=flaw)

    return replace(
        measurement, samples=tuple(mark(s) if is_cut(s) else s for s in measurement.samples)
    )
