"""Learns what a llama-server accepts from its `--help`. Version numbers are not to be trusted."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tuner.core.errors import InputError
from tuner.llama.container import Container
from tuner.llama.engine import Program
from tuner.llama.logs import first_error
from tuner.llama.process import Child
from tuner.llama.stages import listed_types

_HELP_SECONDS = 60
_ENTRY = re.compile(r"^-{1,2}[A-Za-z].*(?:\n(?: .*|))*", re.MULTILINE)
_INDENT = re.compile(r"^ {1,12}(?=-{1,2}[A-Za-z])", re.MULTILINE)  # some forks indent every entry
_HEAD = re.compile(r"(?P<names>(?:-[^\s,]+,\s*)*-[^\s,]+)(?: (?P<values>\S+(?: \S+)*))?")
_PATH_VALUE = re.compile(r"FNAME|FILE|PATH")
_SERVE_COMMAND = re.compile(r"^ +serve +\S", re.MULTILINE)
_CONFIG_FILE = re.compile(r"using config file: (.*\S)")
_ADVICE = "Point --server at a working llama-server, or at a script that runs one."
_IMAGE_ADVICE = "Check that the container starts, and give it llama-server as its entrypoint."


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    values: str = ""  # as the help writes them: "N", "START END"
    description: str = ""

    @property
    def arity(self) -> int:
        return len(re.sub(r"<[^>]*>|\[[^]]*]|\{[^}]*}", "X", self.values).split())

    @property
    def variable(self) -> str | None:
        match = re.search(r"\(env: (\w+)\)", self.description)
        return match[1] if match else None

    @property
    def is_removed(self) -> bool:
        """Removed flags stay in the help, and stop the server when given."""
        return "has been removed" in self.description

    @property
    def takes_path(self) -> bool:
        return bool(_PATH_VALUE.search(self.values)) and "--hf-file" not in self.names


@dataclass(frozen=True)
class Build:
    server: str
    flags: Mapping[str, Flag]  # by each of their names
    is_unified: bool = False  # the one `llama` program, whose subcommands are llama.cpp's tools
    config_files: tuple[str, ...] = ()  # files of settings that it reads before its flags
    container: Container | None = None  # in which it runs; `server` is then the image

    @property
    def argv(self) -> list[str]:
        """The words that start the server, before any flag."""
        return [self.server, "serve"] if self.is_unified else [self.server]

    @property
    def program(self) -> Program:
        return Program(self.argv[bool(self.container) :], self.container)

    def accepts(self, name: str) -> bool:
        return name in self.flags and not self.flags[name].is_removed

    @property
    def variables(self) -> dict[str, Flag]:
        return {flag.variable: flag for flag in self.flags.values() if flag.variable}

    @property
    def has_stages(self) -> bool:
        """Whether a drafter's settings go inside `--spec-type`, as in ik_llama.cpp."""
        return self.accepts("--spec-type") and ":" in self.flags["--spec-type"].values

    @property
    def drafter_types(self) -> frozenset[str]:
        """The types that `--spec-type` lists, by llama.cpp's names."""
        if self.has_stages:
            return listed_types(self.flags["--spec-type"].description)
        values = self.flags["--spec-type"].values if self.accepts("--spec-type") else ""
        return frozenset(re.findall(r"(?:draft|ngram)-[\w-]+", values))


def parse_help(server: str, text: str) -> Build:
    flags = {}
    for entry in _ENTRY.findall(_INDENT.sub("", text.replace("\r\n", "\n"))):
        if head := _HEAD.match(entry):
            names = tuple(re.findall(r"[^\s,]+", head["names"]))
            flag = Flag(names, head["values"] or "", " ".join(entry[head.end() :].split()))
            flags.update(dict.fromkeys(names, flag))
    return Build(server, flags, config_files=tuple(dict.fromkeys(_CONFIG_FILE.findall(text))))


def probe_build(
    server: str,
    env: Mapping[str, str],
    budget_seconds: float | None = None,
    container: Container | None = None,
) -> Build:
    """Runs the server's `--help` and parses it.

    Raises InputError if it is no llama-server. The unified `llama` program is recognised by its
    help, so it may be renamed or behind a script.
    """
    seconds = min(budget_seconds or _HELP_SECONDS, _HELP_SECONDS)
    for is_unified in (False, True):
        build = Build(server, {}, is_unified, container=container)
        child = _ask_for_help(build, env, seconds)
        build = replace(
            parse_help(server, child.output), is_unified=is_unified, container=container
        )
        if build.accepts("-m") or not _SERVE_COMMAND.search(child.output):
            break
    if not all(map(build.accepts, ("-m", "-c", "--host", "--port"))):
        said = first_error(child.output) if child.process.returncode else None
        if child.process.returncode and not child.output.strip():
            raise InputError(f"{server} {child.describe_exit()}. {_ADVICE}")
        raise InputError(
            f"{' '.join(build.argv)} --help does not list llama-server's flags"
            f"{f' (it says: {said})' if said else ''}. {_IMAGE_ADVICE if container else _ADVICE}"
        )
    return build


def _ask_for_help(build: Build, env: Mapping[str, str], seconds: float) -> Child:
    try:
        return build.program.output(["--help"], env, seconds)
    except OSError as error:
        raise InputError(f"Cannot run {build.server}: {error.strerror}. {_ADVICE}") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"{build.server} --help took over {seconds:g} s. {_ADVICE}") from error


def logging_flags(build: Build) -> list[str]:
    """The flags that make this build log its buffer sizes, if it needs any.

    The builds that renamed the draft flags also stopped logging them by default. On older ones, the
    same level logs every token and would slow the trial.
    """
    return ["-lv", "4"] if build.accepts("--spec-draft-n-max") and build.accepts("-lv") else []
