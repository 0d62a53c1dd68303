"""Groups the words of a command line into options, by what the build's help says."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tuner.core.errors import InputError
from tuner.llama.build import Build, Flag
from tuner.llama.flags import synonyms

Locate = Callable[[str], str]

# With these, whoever reaches the server can run commands, or read files and secrets. A trial has
# no key, so any program on the machine, and any web page in its browser, could reach it.
TOOLS = (
    *("--tools", "--tools-runtime", "--allow-unauthenticated-tools", "--agent", "--no-agent"),
    *("--mcp-servers-config", "--mcp-servers-json", "--ui-mcp-proxy-allow-private-urls"),
    *("--webui-mcp-proxy", "--ui-mcp-proxy", "--no-webui-mcp-proxy", "--no-ui-mcp-proxy"),
    *("--webui-config", "--ui-config", "--webui-config-file", "--ui-config-file", "--path"),
)
# Trials leave out TOOLS, and the flags for how a server is reached and what it logs. The
# recommended command keeps them.
SERVING = (
    *("--host", "--port", "--reuse-port", "--api-prefix", "--api-key-file"),
    *("--ssl-key-file", "--ssl-cert-file", "--connect", "--connect-code"),
    *("--log-disable", "--log-file", "--log-colors", "--log-prefix", "--log-timestamps"),
    *("--log-jsonl", "--log-prompts-dir", "-v", "-lv"),
    *("--props", "--slot-save-path", "--media-path", "--media-allow-private-urls", *TOOLS),
)
_FLAG = re.compile(r"--?[A-Za-z]")
_NEGATION = re.compile(r"--?no-")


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
        return any(name in names for own in self.flag.names for name in synonyms(own))

    def with_absolute_paths(self, locate: Locate | None = None) -> "Option":
        takes_path = self.flag.takes_path or self.flag.values == "DIR"
        if not (takes_path and self.values and self.values[0]):
            return self
        is_list = "comma-separated" in self.flag.description
        paths = self.values[0].split(",") if is_list else [self.values[0]]
        first = ",".join(map(locate or absolute, paths))
        return replace(self, values=(first, *self.values[1:]))


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def name_in(build: Build, name: str) -> str | None:
    """What this build calls the flag."""
    return next(filter(build.accepts, [name, *synonyms(name)]), None)


def make_option(build: Build, name: str, *values: object) -> Option:
    if not (own := name_in(build, name)):
        raise InputError(f"{build.server} has no {name} flag. Use a newer llama.cpp.")
    return Option(build.flags[own], own, tuple(map(str, values)))


def switch_name(flag: Flag, name: str, *, is_on: bool) -> str | None:
    """The flag that has the effect of `name` being on or off. None if that takes no flag."""
    if is_on:
        return name
    is_negative = bool(_NEGATION.match(name)) or name in ("-nkvo", "-nocb", "-nr")
    opposites = [n for n in flag.names if n[:2] == "--" and bool(_NEGATION.match(n)) != is_negative]
    return opposites[0] if opposites else None


def last_value(options: Iterable[Option], names: Collection[str]) -> str | None:
    """The value in force: of repeated flags, llama-server takes the last."""
    values = [option.values[0] for option in options if option.is_one_of(names) and option.values]
    return values[-1] if values else None


def is_on(options: Iterable[Option], names: Collection[str]) -> bool:
    """Whether a switch is given, and last given without `no-`."""
    return any(
        not _NEGATION.match(o.spelling.replace("_", "-")) for o in having(options, names)[-1:]
    )


def having(options: Iterable[Option], names: Collection[str]) -> list[Option]:
    return [option for option in options if option.is_one_of(names)]


def without(options: Iterable[Option], names: Collection[str]) -> list[Option]:
    return [option for option in options if not option.is_one_of(names)]


def parse_options(
    words: Sequence[str],
    build: Build,
    where: str,
    translatable: Collection[str] = (),
    *,
    locate: Locate | None = None,
    is_fork: bool = False,
) -> list[Option]:
    """Refuses any flag that the build does not accept, unless it is one of `translatable`.

    A fork's help leaves out flags and their values, so there a flag takes whatever follows it.
    """
    options = []
    position = 0
    while position < len(words):
        word = words[position]
        name = word.replace("_", "-") if word.startswith("--") else word
        if (own := name_in(build, name)) and own != name:
            name, word = own, word if is_fork else own
        option = Option(build.flags.get(name, Flag((name,))), word)
        is_known = build.accepts(name) or option.is_one_of(translatable)
        if not is_known and not (is_fork and name not in build.flags and _FLAG.match(name)):
            raise InputError(_refusal(name, build, where))
        end = position + 1 + option.flag.arity
        was_a_switch = option.is_one_of(["-fa"]) and option.is_one_of(translatable)
        if is_fork or was_a_switch or name not in build.flags:
            following = range(position + 1, len(words))
            end = next((at for at in following if _FLAG.match(words[at])), len(words))
        values = tuple(words[position + 1 : end])
        may_be_bare = was_a_switch or (is_fork and option.is_one_of(["-fa"]))
        is_short = len(values) < option.flag.arity and not may_be_bare
        if is_short or any(value in build.flags for value in values):
            raise InputError(f"{word} {where} has no value. Write `{word} {option.flag.values}`.")
        options.append(replace(option, values=values).with_absolute_paths(locate))
        position = end
    return options


def _refusal(name: str, build: Build, where: str) -> str:
    if name in build.flags:
        advice = build.flags[name].description.split(" (env:")[0]
        return f"{name} {where} is not accepted by this llama-server, which says: {advice}."
    name = name[:80] if name.isprintable() else ascii(name[:80])
    if name.startswith(("\u2013", "\u2014")):
        return f"`{name}` {where} starts with a typographic dash. Type hyphens in its place."
    if not name.startswith("-"):
        return f"`{name}` {where} belongs to no flag. Remove it, or quote the value it is part of."
    stem = name.partition("=")[0]
    if stem != name and build.accepts(stem):
        return f"{stem}=... {where} is not a form that llama-server reads. Use a space for the `=`."
    close = difflib.get_close_matches(stem, filter(build.accepts, build.flags), n=1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else f"See `{build.server} --help`."
    return f"{stem} {where} is not a flag of this llama-server. {advice}"
