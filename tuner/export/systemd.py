"""Exports a systemd user service that keeps the server running."""

import os
import re
from collections.abc import Iterable

from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, heading, text_of
from tuner.llama.container import in_the_foreground
from tuner.llama.flags import split_argv, with_argv

_PLAIN = re.compile(r"[\w/.,:=+@-]+", re.ASCII)
_PLAIN_PROGRAM = re.compile(r"/[\w/.+-]+", re.ASCII)


def render(profile: Profile) -> Document:
    command = profile.recommended
    program, groups = split_argv(with_argv(command, in_the_foreground(command.argv)))
    if not _PLAIN_PROGRAM.fullmatch(program[0]):  # systemd refuses some names, even in quotes
        program = ["/bin/sh", "-c", 'exec "$0" "$@"', *program]
    advice = [
        "Save it as ~/.config/systemd/user/NAME.service; `systemctl --user enable --now NAME`. "
        "A user's service stops at logout, unless you run `loginctl enable-linger` once.",
    ]
    service = []
    if command.requires:
        secrets = f"spectune/{profile.name}.env"
        lines = " and ".join(f"{name}=..." for name in command.requires)
        advice.append(f"It will not start until ~/.config/{secrets} holds {lines}")
        service.append(f"EnvironmentFile=%E/{secrets}")
    for name in command.requires:
        check = f'test -n "${name}" || {{ echo {name} is not set >&2; exit 1; }}'
        service.append(f"ExecStartPre={exec_words(['/bin/sh', '-c', check])}")
    service += [f"Environment={_assignment(*item)}" for item in command.env.items()]
    service += [f"UnsetEnvironment={name}" for name in command.unset]
    if any(word in ("--mlock", "mlock", "mmap+mlock") for word in command.argv):
        service.append("LimitMEMLOCK=infinity")  # a service's own limit is 8 MiB
    rows = [exec_words(program), *(exec_words(group.words) for group in groups)]
    unit = [
        *heading(profile, *advice),
        "[Unit]",
        f"Description=llama-server, tuned as {profile.name}",
        "",
        "[Service]",
        *service,
        "ExecStart=" + " \\\n  ".join(rows),
        "Restart=on-failure",
        "RestartSec=5",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return Document(text_of(unit), advice[1:])


def exec_words(words: Iterable[str]) -> str:
    return " ".join(_quote(word).replace("$", "$$") for word in words)


def _assignment(name: str, value: str) -> str:
    if os.fsencode(value).decode(errors="replace") != value:
        raise cannot_hold("A systemd unit", value, "its variables must be Unicode text")
    return _quote(f"{name}={value}")


def _quote(word: str) -> str:
    return word if _PLAIN.fullmatch(word) else '"' + "".join(map(_escape, word)) + '"'


def _escape(character: str) -> str:
    if not character.isprintable():
        return "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
    return {"\\": "\\\\", '"': '\\"', "%": "%%"}.get(character, character)
