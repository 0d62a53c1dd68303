"""The `Document` that every export format returns, and the text that several formats share."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.units import count
from tuner.core.wording import printable

_COMMENT_WIDTH = 98


@dataclass(frozen=True)
class Document:
    text: str
    notes: Sequence[str] = ()


def heading(profile: Profile, *paragraphs: str) -> list[str]:
    """The comment lines at the top of an exported file.

    They hold no date or figure, so that the file changes only when its command does.
    """
    origin = f"Written by spectune from the profile {profile.name}."
    wrapped = [
        line
        for paragraph in (origin, *caveats(profile), *paragraphs)
        for line in textwrap.wrap(paragraph, _COMMENT_WIDTH, break_on_hyphens=False)
    ]
    return [comment(line) for line in wrapped]


def caveats(profile: Profile) -> list[str]:
    """The warnings that anyone who starts the recommended command should see."""
    command, sentences = profile.recommended, []
    if not (profile.proof and profile.proof.is_full):
        sentences.append("This command was not tested with a full context, and may fail there.")
    if profile.quality:
        sentences.append("Its quant or its KV cache type costs some quality, within --max-kld.")
    if profile.is_slower_at_depth:
        sentences.append("With a long text in the context, it is slower than the baseline was.")
    if command.left_out:
        sentences.append(
            f"It is from a shared profile, and lacks {count(command.left_out, 'setting')} of the "
            "command that was measured."
        )
    return sentences


def comment(text: str) -> str:
    return f"# {printable(text)}"


def text_of(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def cannot_hold(what: str, value: str, why: str) -> InputError:
    return InputError(
        f"{what} cannot hold {value!r}: {why}. Change that name or value and tune again, "
        "or export a script with `--to sh`."
    )
