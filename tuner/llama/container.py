"""A `docker run` or `podman run` command, and which host file each path inside it stands for.

The rest of spectune works with the host's paths. They become the container's when argv is spelled.
"""

import csv
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from tuner.models.layouts import shard_names

RunOption = tuple[str, ...]  # an option of `run`, with its value if it has one

ENGINES = ("docker", "podman", "nerdctl")
LENT = "/spectune"  # where spectune mounts ("lends") files that the user's mounts lack
_SHORT = {
    **{"-v": "--volume", "-e": "--env", "-p": "--publish", "-w": "--workdir", "-u": "--user"},
    **{"-d": "--detach", "-i": "--interactive", "-t": "--tty", "-P": "--publish-all"},
    **{"-l": "--label", "-m": "--memory", "-q": "--quiet", "--net": "--network"},
}
_SWITCHES = """
    --detach --interactive --tty --publish-all --quiet --rm --rmi --init --privileged --read-only
    --read-only-tmpfs --no-healthcheck --no-hosts --oom-kill-disable --sig-proxy --replace
    --env-host --http-proxy --passwd --unsetenv-all --tls-verify --disable-content-trust
"""
_MODEL_FLAGS = ("-m", "--model", "-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj")
_VOLUME = re.compile(r"((?:[A-Za-z]:(?=[\\/].*:/))?[^:]+):(/[^:]*)(:.*)?", re.DOTALL)


def name_of(option: RunOption) -> str:
    name = option[0].partition("=")[0]
    return _SHORT.get(name, name)


def engine_of(word: str) -> str | None:
    name = PureWindowsPath(word).name.lower().removesuffix(".exe")
    return name if name in ENGINES else None


def split_run(words: Sequence[str]) -> tuple[list[str], list[RunOption], int] | None:
    """The engine's words, the options of `run`, and the image's index. None for other commands."""
    if not (words and engine_of(words[0]) and "run" in words) or "compose" in words[:2]:
        return None
    at, options = words.index("run") + 1, list[RunOption]()
    engine = [word for word in words[: at - 1] if word != "container"]
    while at < len(words) and (word := words[at]).startswith("-"):
        at += 1
        while word[1:2] != "-" and word[2:] and _is_switch(word[:2]):  # as in `-it`
            options.append((word[:2],))
            word = f"-{word[2:]}"
        name, equals, value = (
            word.partition("=") if word[1:2] == "-" else (word[:2], *[word[2:]] * 2)
        )
        if _is_switch(name):
            options.append((word,))
        elif equals:
            options.append((name, value.removeprefix("=")))
        elif word != "--":
            options.append((name, "".join(words[at : at + 1])))
            at += 1
    return (engine, options, at) if at < len(words) else None


def image_index(argv: Sequence[str]) -> int | None:
    return run[2] if (run := split_run(argv)) else None


def _is_switch(name: str) -> bool:
    return _SHORT.get(name, name) in _SWITCHES.split()


def mount_of(option: RunOption) -> tuple[str, str] | None:
    """The option's source and its path in the container, or None unless it is a mount with both."""
    if name_of(option) == "--volume" and (volume := _VOLUME.fullmatch(option[1])):
        return volume[1], posixpath.normpath(volume[2])
    if name_of(option) == "--mount":
        pairs = (each.partition("=") for each in next(csv.reader(option[1].splitlines()), []))
        keys = {key: value for key, _, value in pairs}
        source = keys.get("source") or keys.get("src")
        target = keys.get("target") or keys.get("dst") or keys.get("destination")
        return (source, posixpath.normpath(target)) if source and target else None
    return None


def bind(source: str, target: str, *, is_read_only: bool) -> RunOption:
    if ":" not in source[2:] + target:
        return "-v", f"{source}:{target}{':ro' * is_read_only}"
    fields = (f"{k}={v}".replace('"', '""') for k, v in (("src", source), ("dst", target)))
    return "--mount", 'type=bind,"{}","{}"'.format(*fields) + ",ro" * is_read_only


def is_lent(option: RunOption) -> bool:
    return (mount := mount_of(option)) is not None and mount[1].startswith(f"{LENT}/")


@dataclass(frozen=True)
class Container:
    engine: tuple[str, ...]  # the words before `run`; none where a Compose file leaves that open
    options: tuple[RunOption, ...]  # the options of `run`, except those that set variables
    image: str
    start: tuple[str, ...] = ()  # the program, where it is named after the image
    variables: Mapping[str, str] = field(default_factory=dict)
    engine_variables: Mapping[str, str] = field(default_factory=dict)  # such as DOCKER_HOST
    # The remaining fields are filled in by asking the engine (see `engine.look_up`).
    volumes: Mapping[str, str] = field(default_factory=dict)  # each named volume's host folder
    folder: str = "/"  # the image's working folder
    program: str = ""
    digest: str = ""

    @classmethod
    def in_argv(cls, argv: Sequence[str]) -> "Container | None":
        """Parses a `run` command, or returns None for any other.

        Variables stay among the options, and all the words after the image go into `start`.
        """
        if not (run := split_run(argv)):
            return None
        engine, options, at = run
        return cls(tuple(engine), tuple(options), argv[at], tuple(argv[at + 1 :]))

    def value_of(self, name: str) -> str | None:
        return next((o[-1] for o in reversed(self.options) if name_of(o) == name), None)

    def without(self, *names: str) -> "Container":
        return replace(self, options=tuple(o for o in self.options if name_of(o) not in names))

    def having(self, *options: RunOption) -> "Container":
        return replace(self, options=(*self.options, *options))

    def outside(self, path: str) -> str | None:
        """The host's name for a path in the container. None if no mount holds it."""
        whole = posixpath.normpath(posixpath.join(self.value_of("--workdir") or self.folder, path))
        for source, target in sorted(self._mounts(self.options), key=lambda m: -len(m[1])):
            if PurePosixPath(whole).is_relative_to(target):
                return os.path.normpath(os.path.join(source, posixpath.relpath(whole, target)))
        return None

    def inside(self, word: str) -> str:
        """A flag's value, with the container's name for any path that a mount holds."""
        if "," in word and not os.path.exists(word):
            return ",".join(map(self.inside, word.split(",")))
        for source, target in sorted(self._mounts(self.options), key=lambda m: -len(m[0])):
            if PurePath(word).is_relative_to(source):
                return str(PurePosixPath(target, *PurePath(word).relative_to(source).parts))
        return word

    def with_files_of(self, flags: Sequence[str]) -> "Container":
        """The container, with a read-only mount for each model in `flags` that it cannot open."""
        own = replace(self, options=tuple(o for o in self.options if not is_lent(o)))
        paths = (path for flag, path in pairwise(flags) if flag in _MODEL_FLAGS)
        return own.having(
            *(
                bind(os.path.join(os.path.dirname(path), name), f"{LENT}/{name}", is_read_only=True)
                for path in dict.fromkeys(paths)
                if os.path.exists(path) and not own._can_open(path)
                for name in shard_names(os.path.basename(path))
            )
        )

    def argv(self, flags: Sequence[str], passed_on: Collection[str] = ()) -> list[str]:
        """The whole `run` command, with the host's paths in `flags` turned into the container's.

        `passed_on` names variables whose values the container takes from the caller's environment.
        """
        lent = self.with_files_of(flags)
        variables = [*(f"{name}={value}" for name, value in self.variables.items()), *passed_on]
        return [*lent.having(*(("-e", each) for each in variables)).words, *map(lent.inside, flags)]

    @property
    def words(self) -> list[str]:
        options = (word for option in self.options for word in option)
        return [*self.engine, "run", *options, self.image, *self.start]

    def _mounts(self, options: Iterable[RunOption]) -> list[tuple[str, str]]:
        mounts = ((self.volumes.get(s, s), t) for s, t in filter(None, map(mount_of, options)))
        return [(source, target) for source, target in mounts if os.path.isabs(source)]

    def _can_open(self, path: str) -> bool:
        """Whether the container can open this host file through its mounts.

        A link is followed inside the container, where it may lead nowhere.
        """
        is_absolute_link = os.path.islink(path) and os.path.isabs(os.readlink(path))
        return not is_absolute_link and any(
            PurePath(path).is_relative_to(source)
            and PurePath(os.path.realpath(path)).is_relative_to(os.path.realpath(source))
            for source, _ in self._mounts(self.options)
        )


def in_the_foreground(argv: Sequence[str]) -> list[str]:
    """Makes a container's command run in the foreground, and remove the container when it ends.

    That suits a program that starts the server and waits for it. Other commands are unchanged.
    """
    if not (container := Container.in_argv(argv)):
        return list(argv)
    kept = container.without("--detach", "--interactive", "--tty", "--restart", "--rm")
    return kept.having(("--rm",)).words
