"""Runs llama.cpp's programs, on this machine or in a container that is removed afterwards."""

import json
import os
import posixpath
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import psutil

from tuner.core.errors import InputError
from tuner.hardware.ports import LOOPBACK
from tuner.llama.container import Container, bind, mount_of, name_of
from tuner.llama.environment import SETTING_PREFIX
from tuner.llama.process import Child, run_child
from tuner.system.programs import find_program

_ANSWER_SECONDS = 30
_LISTING_ENGINES = ("docker", "podman")
# Trials drop these options, which say how the user's own container is reached, named, watched and
# kept.
_NOT_FOR_TRIALS = """
    --publish --publish-all --expose --name --replace --cidfile --pidfile --conmon-pidfile --label
    --label-file --detach --interactive --tty --rm --rmi --restart --pod --ip --ip6 --mac-address
    --network-alias --link --log-driver --log-opt --sdnotify --sig-proxy --stop-timeout --pull
    --no-healthcheck --requires --network
"""
_WORK_FOLDER = "/spectune-work"


@dataclass(frozen=True)
class Program:
    """One of llama.cpp's programs.

    `words` is the command that starts it. In a container, it is only the words between the
    container's own command and the flags.
    """

    words: Sequence[str]
    container: Container | None = None

    @contextmanager
    def run(self, flags: Sequence[str], env: Mapping[str, str]) -> Iterator[Child]:
        """Raises OSError if it cannot be started."""
        if (container := self.container) is None:
            with run_child([*self.words, *flags], env) as child:
                yield child
            return
        argv, removal = with_own_name(_trial_argv(container, [*self.words, *flags]))
        with run_child(argv, _env(container), undo=removal) as child:
            child.find_others = lambda: _processes_in(removal[-1], argv[-2:])
            yield child

    def output(self, flags: Sequence[str], env: Mapping[str, str], seconds: float) -> Child:
        """Runs the program to its end. Raises OSError or subprocess.TimeoutExpired."""
        with self.run(flags, env) as child:
            child.process.wait(seconds)
        return child


def with_own_name(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """A container's command with a name that no other has, and the command that removes it."""
    if not (container := Container.in_argv(argv)):
        return list(argv), []
    name = f"spectune-{secrets.token_hex(6)}"
    named = container.without("--name", "--replace", "--stop-timeout")
    named = named.having(("--name", name), ("--stop-timeout", "0"))
    return named.words, [*container.engine, "rm", "--force", name]


def _trial_argv(container: Container, flags: list[str]) -> list[str]:
    """The command for a throwaway copy of the user's container.

    Unless it uses the host's network, the server listens on 0.0.0.0 inside it, and its port is
    published on loopback only.
    """
    is_on_the_host = container.value_of("--network") == "host"
    health = [name_of(each) for each in container.options if "health" in each[0]]
    trial = container.without(*_NOT_FOR_TRIALS.split(), *health).having(
        ("--rm",),
        ("--pull", "never"),
        ("--no-healthcheck",),
        *[("--network", "host")] * is_on_the_host,
    )
    given = dict(pairwise(flags))
    if (port := given.get("--port")) and not is_on_the_host:
        trial = trial.having(("-p", f"{LOOPBACK}:{port}:{port}"))
        flags = [("0.0.0.0" if flag == "--host" else word) for flag, word in pairwise(["", *flags])]
    written = given.get("--slot-save-path") or os.path.dirname(
        given.get("--kl-divergence-base", "")
    )
    if written:
        trial = trial.having(bind(os.path.normpath(written), _WORK_FOLDER, is_read_only=False))
    return trial.argv(flags)


def _processes_in(name: str, last_words: list[str]) -> list[psutil.Process]:
    """Finds a container's processes by their last two arguments, which for a server give its port.

    They descend from the engine and not from spectune, so they are watched but never ended.
    """
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])[-2:] == last_words and name not in words
    ]


def beside_the_server(container: Container, name: str) -> Program | None:
    """A program such as llama-perplexity, if the image has it."""
    path = posixpath.join(posixpath.dirname(container.program), name)
    other = replace(container.without("--entrypoint").having(("--entrypoint", path)), start=())
    with suppress(OSError, subprocess.TimeoutExpired):
        program = Program((), other)
        if not program.output(["--version"], {}, _ANSWER_SECONDS).process.returncode:
            return program
    return None


def look_up(container: Container) -> tuple[Container, list[str], list[str]]:
    """Asks the engine about the container's image and volumes.

    Returns the completed container, the image's default command, and notes for the user.
    """
    engines = [container.engine] if container.engine else [(e,) for e in _LISTING_ENGINES]
    installed = [each for each in engines if find_program(each[0])]
    if not installed:
        raise InputError(
            f"--from runs in the image {container.image}, and {engines[0][0]} is not installed "
            "here. Run spectune on the machine that runs the container."
        )
    answers = {
        e: _inspect(replace(container, engine=e), "image", container.image) for e in installed
    }
    engine = next((e for e, answer in answers.items() if isinstance(answer, dict)), installed[0])
    if isinstance(image := answers[engine], str):
        raise InputError(
            f"{engine[0]} cannot find the image {container.image} (it says: {image}). Pull or "
            f"build it first, and check that `{engine[0]} images` works for this user."
        )
    container, config = replace(container, engine=engine), image.get("Config") or {}
    named = (s for s, _ in filter(None, map(mount_of, container.options)) if not os.path.isabs(s))
    volumes = {name: _inspect(container, "volume", name) for name in named}
    entry = container.value_of("--entrypoint")
    own = list(config.get("Entrypoint") or []) if entry is None else []
    settings = [each.partition("=")[0] for each in config.get("Env") or []]
    notes = [
        f"The image sets {name}, which applies to every trial, though spectune cannot show it or "
        f"allow for it."
        for name in settings
        if name.startswith(SETTING_PREFIX) and not name.endswith(("_HOST", "_PORT"))
    ]
    found = replace(
        container,
        volumes={n: v.get("Mountpoint", n) for n, v in volumes.items() if isinstance(v, dict)},
        folder=config.get("WorkingDir") or "/",
        program=next(filter(None, [*container.start, entry, *own]), ""),
        digest=str(image.get("Id")),
    )
    return found, list(config.get("Cmd") or []) if entry is None else [], notes


def _inspect(container: Container, kind: str, name: str) -> dict[str, Any] | str:
    """The result of the engine's `inspect`, or the last line of its error as a string."""
    argv = [*container.engine, kind, "inspect", "--", name]
    try:
        done = subprocess.run(
            argv, env=_env(container), capture_output=True, timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(done.stdout)[0])
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "nothing"


def _env(container: Container) -> dict[str, str]:
    return {**os.environ, **container.engine_variables}
