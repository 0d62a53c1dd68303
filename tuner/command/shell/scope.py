"""The state of a script as it is read, and the statements that every shell is parsed into.

A `Scope` holds the variables and the working folder that the script has set so far. A value that
only running the script could give, such as `$(nproc)`, is *unknown*: a mark stands in for it, and
its *source* is the text that was written there.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.command import POSIX
from tuner.core.errors import InputError

# No command can hold a NUL, so it starts the marks that a word carries while it is being built:
# one between the words that an expansion gives, and one that keeps an empty word alive.
BREAK, QUOTED = "\0|", "\0="
_UNKNOWN = re.compile(r"\0(\d+);")
_MOST_EXPANDED_CHARACTERS = 2_000_000


class Unreadable(InputError):
    """Only running the script could tell what it starts. The message quotes the text at fault."""


@dataclass
class Statement:
    """A command, in a POSIX shell's terms: `export`, `declare`, `unset`, `cd`, `if`, `fi`, ..."""

    words: list[str] = field(default_factory=list)
    after: str = ""  # the operator before it, such as `|` or `||`
    dropped: list[str] = field(default_factory=list)  # what is left out of it, such as redirections


class Scope:
    def __init__(self, shell: str, script: Path | None, *, is_llama_swap: bool = False) -> None:
        self.shell, self.script, self.is_llama_swap = shell, script, is_llama_swap
        # A script is often written to be started from its own folder.
        self.folders: tuple[str, ...] = (os.getcwd(), *([str(script.parent)] if script else []))
        self.values: dict[str, str] = {}
        self.exported: set[str] = set()
        self.unset: set[str] = set()
        self.used: set[str] = set()
        self.required: set[str] = set()  # the script stops if one of these is not set
        self.exports_all = False
        self._spellings = {name.lower(): name for name in os.environ}
        self._unknown: list[str] = []
        self._expanded = 0

    def get(self, name: str) -> str | None:
        name = self._spelling(name)
        self.used.add(name)
        inherited = None if name in self.unset else os.environ.get(name)
        value = self.values.get(name, inherited)
        self._expanded += len(value or "")
        if self._expanded > _MOST_EXPANDED_CHARACTERS:
            raise InputError(f"{name} in --from grows without end. Write out the command.")
        return value

    def value_of(self, name: str, source: str) -> str:
        value = self.get(name)
        return self.unknown(source) if value is None else value

    def with_macros(self, text: str) -> str:
        """Expand the llama-swap macros that the file itself does not define.

        `${env.NAME}` takes that variable's value, and any other is marked as unknown.
        """
        return re.sub(
            r"\$\{(env\.)?([\w-]+)}",
            lambda m: self.value_of(m[2], m[0]) if m[1] else self.unknown(m[0]),
            text,
        )

    def assign(self, name: str, value: str, *, export: bool = False) -> None:
        name = self._spelling(name)
        self.values[name] = value
        self.unset.discard(name)
        self.used.discard(name)  # `X=${X:-1}` reads X, but that is no use of the new value
        if export or self.exports_all or name in os.environ:
            self.exported.add(name)

    def remove(self, name: str) -> None:
        name = self._spelling(name)
        self.values.pop(name, None)
        self.exported.discard(name)
        self.unset.add(name)

    def script_folder(self, source: str) -> str:
        return str(self.script.parent) if self.script else self.unknown(source)

    def unknown(self, source: str) -> str:
        """Return a mark that stands for `source`, whose value cannot be known.

        The mark causes an error only if it ends up in something that the launch needs.
        """
        self._unknown.append(source)
        return f"\0{len(self._unknown) - 1};"

    def sources(self, word: str) -> list[str]:
        return [self._unknown[int(index)] for index in _UNKNOWN.findall(word)]

    def shown(self, word: str) -> str:
        return _UNKNOWN.sub(lambda mark: self._unknown[int(mark[1])], as_text(word))

    def refuse_unknown(self, words: Iterable[str]) -> None:
        if sources := dict.fromkeys(source for word in words for source in self.sources(word)):
            raise Unreadable(
                f"--from needs the value of {', '.join(map(quoted, list(sources)[:8]))}. spectune "
                "runs no command, and expands only variables that are set: write out each value."
            )

    def _spelling(self, name: str) -> str:
        return name if self.shell == POSIX else self._spellings.setdefault(name.lower(), name)


def as_words(word: str) -> list[str]:
    return [part.replace(QUOTED, "") for part in word.split(BREAK) if part]


def as_text(word: str) -> str:
    return word.replace(BREAK, " ").replace(QUOTED, "")


def as_array(words: Iterable[str]) -> str:
    return BREAK.join(QUOTED + word for word in words)


def quoted(source: str) -> str:
    """Shorten part of the command and put it in backticks, for a one-line message."""
    text = " ".join(source.split())
    return f"`{text[:60]}{'...' if text[60:] else ''}`"


def refuse_binary(text: str) -> None:
    if "\0" in text:
        raise InputError("--from is not text. Give a command, or @FILE with a script in UTF-8.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InputError(
            f"--from has the character {text[error.start]!a}, which this locale's "
            f"{error.encoding} cannot pass to a program. Remove it, or use a UTF-8 locale."
        ) from None


def unclosed(source: str) -> InputError:
    return InputError(
        f"--from cannot be read: {quoted(source[:12])} is never closed. "
        "Check its quotes and brackets."
    )
