"""Reads the command of a llama-server that this user is running, whatever started it.

That server is never stopped.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import httpx
import psutil

from tuner.command.entries import loads
from tuner.command.typed import TypedCommand, program_name
from tuner.core.command import Route
from tuner.core.errors import InputError
from tuner.hardware.load import other_servers
from tuner.hardware.ports import LOOPBACK, listens
from tuner.llama.environment import API_KEY, matters
from tuner.system.programs import find_program

RUNNING = re.compile(r"running(?::(\d{1,5}))?", re.IGNORECASE)
_ROUTERS_OWN = re.compile(r"LLAMA_(SERVER|APP)\w*")
_PINNING_FLAGS = {"-C", "--cpu-mask", "-Cr", "--cpu-range", "--numa"}
_NUMA_POLICY = re.compile(r"\S+ (interleave|bind):([\d,-]+)")
_USUAL_PORT = 8080
_ANSWER_SECONDS = 5


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    command: TypedCommand
    port: int

    def value_of(self, *flags: str) -> str | None:
        return next((v for f, v in reversed([*pairwise(self.command.words)]) if f in flags), None)

    def __str__(self) -> str:
        model = self.value_of("-m", "--model", "-hf", "--models-preset", "--models-dir")
        return f"running:{self.port} (process {self.process.pid}, {os.path.basename(model or '?')})"


def running_servers() -> list[Server]:
    """This user's llama-server processes, without any script that only starts one of them."""
    servers = []
    for pid in other_servers():
        with suppress(psutil.Error, OSError):  # it has ended, or is another user's
            if (process := psutil.Process(pid)).username() == psutil.Process().username():
                servers.append(_read(process))
    parents = {(_parent_pid(each.process), each.port) for each in servers}
    return [each for each in servers if (each.process.pid, each.port) not in parents]


def read_running(port: int | None, model: str | None) -> TypedCommand:
    servers = running_servers()
    pids = {each.process.pid for each in servers}
    found = [each for each in servers if port in (None, each.port)]
    if not port:  # a router stands for the servers that it has started
        found = [each for each in found if _parent_pid(each.process) not in pids]
    found = [each for each in found if loads(each.command, model)] or found
    if len(found) != 1:
        raise _no_one_server(port, found or servers)
    (server,), notes = found, list(found[0].command.notes)
    if not _shares_our_files(server.process):
        raise InputError(
            f"The llama-server on port {server.port} runs in a container. Give --from its "
            "`docker run` or `podman run` command, or its Compose file as @compose.yml."
        )
    notes.append(
        f"Read from process {server.process.pid} on port {server.port}, which spectune leaves "
        "running. To free its memory for the trials, give --before a command that stops it."
    )
    with suppress(psutil.Error):
        if any(each.name().startswith("llama-swap") for each in server.process.parents()):
            notes.append(
                "llama-swap started it, and any filters there are not applied. For those, give "
                "its configuration: spectune NAME --from @config.yaml"
            )
    loaded = [
        s.value_of("--alias") for s in servers if _parent_pid(s.process) == server.process.pid
    ]
    route = Route([name for name in loaded if name and len(loaded) == 1 and not model])
    return replace(server.command, notes=tuple(notes), route=route).apart_from_this_shell()


def is_at_work(server: Server) -> bool | None:
    """Whether the server's `/slots` shows a request in progress, or None if it does not say."""
    key = server.value_of("--api-key") or server.command.variables.get(API_KEY, "")
    url = f"http://{LOOPBACK}:{server.port}{server.value_of('--api-prefix') or ''}/slots"
    with suppress(
        httpx.HTTPError, httpx.InvalidURL, psutil.Error, ValueError, TypeError, LookupError
    ):
        if listens([server.process, *server.process.children()], server.port):
            headers = {"Authorization": f"Bearer {key.split(',')[0]}"} if key else {}
            slots = httpx.get(url, headers=headers, timeout=_ANSWER_SECONDS, trust_env=False).json()
            return any(slot["is_processing"] for slot in slots)
    return None


def _read(process: psutil.Process) -> Server:
    words, folder, notes = process.cmdline(), process.cwd(), []
    at = next((n for n, w in enumerate(words[:2]) if program_name(w).startswith("llama")), 0)
    # If the second word names llama-server, the first is the interpreter of a script.
    program = os.path.join(folder, words[at]) if at else process.exe()
    if os.path.realpath(typed := os.path.join(folder, words[at])) == program:
        program = typed  # perhaps a link, which an upgrade will point elsewhere
    with suppress(OSError):
        if os.readlink(f"/proc/{process.pid}/exe").endswith(" (deleted)"):
            notes.append(f"{program} was replaced after that server started. The new one is tuned.")
    flags = words[at + 1 :][words[at + 1 : at + 2] == ["serve"] :]
    variables = {
        name: value
        for name, value in process.environ().items()
        if matters(name) and not _ROUTERS_OWN.match(name)
    }
    wrapper = () if _PINNING_FLAGS & set(flags) else _pinning(process)
    command = TypedCommand(
        variables,
        os.path.normpath(program),
        tuple(flags),
        wrapper,
        folders=(folder,),
        notes=tuple(notes),
    )
    port = dict(pairwise(flags)).get("--port") or variables.get("LLAMA_ARG_PORT", "")
    return Server(process, command, int(port) if port.isdecimal() else _USUAL_PORT)


def _pinning(process: psutil.Process) -> tuple[str, ...]:
    """Rebuild the `numactl` and `taskset` words that a server was started with.

    Those programs are gone once the server runs, but Linux shows what they did.
    """
    words: list[str] = []
    with suppress(OSError), Path(f"/proc/{process.pid}/numa_maps").open() as maps:
        if policy := _NUMA_POLICY.match(maps.readline()):
            words += ["numactl", f"--{policy[1].replace('bind', 'membind')}={policy[2]}"]
    if (
        find_program("taskset")
        and (cores := process.cpu_affinity()) != psutil.Process().cpu_affinity()
    ):
        words += ["taskset", "-c", ",".join(map(str, cores))]
    return tuple(words)


def _parent_pid(process: psutil.Process) -> int | None:
    with suppress(psutil.Error):
        return process.ppid()
    return None


def _shares_our_files(process: psutil.Process) -> bool:
    with suppress(OSError):
        return os.path.samefile(f"/proc/{process.pid}/root", "/")
    return True


def _no_one_server(port: int | None, servers: list[Server]) -> InputError:
    listed = "; ".join(map(str, sorted(servers, key=lambda each: each.port)))
    if not servers:
        return InputError(
            "You have no llama-server running. Start it first (under llama-swap, send it a "
            "request). For another user's server, give --from its unit or its container's command."
        )
    problem = f"No single llama-server of yours has port {port}" if port else "Several are running"
    return InputError(f"{problem}. Give --from one of these: {listed}.")
