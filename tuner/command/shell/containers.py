"""Refuses a command that runs in a container, and tells how to tune inside it."""

import posixpath
import re
import shlex
from itertools import pairwise

from tuner.command.typed import program_name
from tuner.core.errors import InputError

_ENGINES = {"docker", "podman", "nerdctl", "docker-compose", "apptainer", "singularity"}
_SWITCH = re.compile(r"-[ditP]+|--(rm|init|detach|interactive|tty|privileged|read-only)|-.*=.*")
_SECRET = re.compile(r"(\w*(?:KEY|TOKEN))=.*", re.DOTALL)
_SERVER_IN_IMAGE = "/app/llama-server"  # where llama.cpp's own images have it


def refuse_container(words: list[str]) -> None:
    flags_start = next((at for at, word in enumerate(words) if word in ("-m", "-hf")), len(words))
    engines = [at for at, w in enumerate(words[:flags_start]) if program_name(w) in _ENGINES]
    if not engines:
        return
    words = _without_secrets(words[engines[0] :])
    why = "and a build outside it would not measure the same"
    if words[1:2] != ["run"] or (at := _image_index(words)) >= len(words):
        raise InputError(
            f"--from runs llama-server through {program_name(words[0])}, {why}. Open a shell in "
            "the container, install spectune there, and give it the llama-server command."
        )
    options, image, flags = words[2:at], words[at], words[at + 1 :]
    model = _host_path(_value(flags, "-m", "--model") or "", options)
    server = [_value(options, "--entrypoint") or _SERVER_IN_IMAGE]
    inner = shlex.join(flags if flags and not flags[0].startswith("-") else server + flags)
    attached = [word for word in options if word not in ("-d", "--detach")]
    shell = shlex.join([*words[:2], *attached, "-it", "--entrypoint", "bash", image])
    message = (
        f"--from runs {model or 'llama-server'} in the container image {image}, {why}. Run "
        f"spectune inside that image: open a shell with `{shell}`, install spectune there, and "
        f"run `spectune --from {shlex.quote(inner)}`."
    )
    raise InputError(message.replace("\n", " "))


def _without_secrets(words: list[str]) -> list[str]:
    return [
        "KEY" if before in ("--api-key", "--hf-token", "-hft") else _SECRET.sub(r"\1", word)
        for before, word in pairwise(["", *words])
    ]


def _image_index(words: list[str]) -> int:
    at = 2
    while at < len(words) and words[at].startswith("-"):
        at += 1 if _SWITCH.fullmatch(words[at]) else 2
    return at


def _value(words: list[str], *names: str) -> str | None:
    return next((value for name, value in pairwise(words) if name in names), None)


def _host_path(path: str, options: list[str]) -> str:
    for name, volume in pairwise(options):
        mount = re.fullmatch(r"(.+?):(/[^:]*)(?::[\w,]+)?", volume)
        if name in ("-v", "--volume") and mount and path.startswith(mount[2].rstrip("/") + "/"):
            return posixpath.join(mount[1], posixpath.relpath(path, mount[2]))
    return path
