"""Groups the words of a command line into options, by what the build's help says."""

import difflib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tuner.core.errors import InputError
from tuner.llama.build import Build, Flag

MODEL = ("-m",)
CONTEXT = ("-c",)
SLOTS = ("-np",)
SHARED_CONTEXT = ("-kvu",)
# These say how a server is reached and what it logs. Trials leave them out; the answer has them.
SERVING = (
    *("--host", "--port", "--reuse-port", "--api-prefix", "--api-key-file"),
    *("--ssl-key-file", "--ssl-cert-file"),
    *("--log-disable", "--log-file", "--log-colors", "--log-prefix", "--log-timestamps"),
    *("--log-jsonl", "--log-prompts-dir", "-v", "-lv"),
)


@dataclass(frozen=True)
class Option:
    """A flag as it was typed, with its values."""

    flag: Flag
    spelling: str
    values: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        return [self.spelling, *self.values]

    def is_one_of(self, names: Collection[str]) -> bool:
        return any(name in names for name in self.flag.names)

    def with_absolute_paths(self) -> "Option":
        if not (self.flag.takes_path and self.values and self.values[0]):
            return self
        is_list = "comma-separated" in self.flag.description
        paths = self.values[0].split(",") if is_list else [self.values[0]]
        first = ",".join(os.path.abspath(os.path.expanduser(path)) for path in paths)
        return replace(self, values=(first, *self.values[1:]))


def make_option(build: Build, name: str, *values: object) -> Option:
    if not build.accepts(name):
        raise InputError(f"{build.server} has no {name} flag. Use a newer llama.cpp.")
    return Option(build.flags[name], name, tuple(map(str, values)))


def last_value(options: Iterable[Option], names: Collection[str]) -> str | None:
    """The value in force: of repeated flags, llama-server takes the last."""
    values = [option.values[0] for option in options if option.is_one_of(names) and option.values]
    return values[-1] if values else None


def having(options: Iterable[Option], names: Collection[str]) -> list[Option]:
    return [option for option in options if option.is_one_of(names)]


def without(options: Iterable[Option], names: Collection[str]) -> list[Option]:
    return [option for option in options if not option.is_one_of(names)]


def parse_options(
    words: Sequence[str], build: Build, where: str, translatable: Collection[str] = ()
) -> list[Option]:
    """Refuses any flag that the build does not accept, unless it is one of `translatable`."""
    options = []
    position = 0
    while position < len(words):
        word = words[position]
        name = word.replace("_", "-") if word.startswith("--") else word
        flag = build.flags.get(name, Flag((name,), "N"))
        if not build.accepts(name) and not any(alias in translatable for alias in flag.names):
            raise InputError(_refusal(name, build, where))
        values = tuple(words[position + 1 : position + 1 + flag.arity])
        if len(values) < flag.arity or any(value in build.flags for value in values):
            raise InputError(f"{word} {where} has no value. Write `{word} {flag.values}`.")
        options.append(Option(flag, word, values).with_absolute_paths())
        position += 1 + flag.arity
    return options


def _refusal(name: str, build: Build, where: str) -> str:
    if name in build.flags:
        advice = build.flags[name].description.split(" (env:")[0]
        return f"{name} {where} is not accepted by this llama-server, which says: {advice}."
    if not name.startswith("-"):
        return f"`{name}` {where} belongs to no flag. Remove it, or quote the value it is part of."
    stem = name.partition("=")[0]
    if stem != name and build.accepts(stem):
        return f"{stem}=... {where} is not a form that llama-server reads. Use a space for the `=`."
    close = difflib.get_close_matches(stem, filter(build.accepts, build.flags), n=1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else f"See `{build.server} --help`."
    return f"{stem} {where} is not a flag of this llama-server. {advice}"
