"""Checks what a run depends on, without loading a model or changing anything."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from tuner import system
from tuner.command.reading import read_template
from tuner.command.typed import TypedCommand
from tuner.core.cache import cache_folder
from tuner.core.errors import InputError
from tuner.core.machine import Gpu
from tuner.core.settings import DRAFT_MODEL
from tuner.core.units import MIB, count, size
from tuner.core.version import spectune_version
from tuner.export.shell import own_words, unsetting
from tuner.hardware.host import ram_room
from tuner.hardware.identity import describe_host
from tuner.hardware.load import other_servers, why_busy
from tuner.hardware.matching import as_sensed, find_sensors, match_sensors
from tuner.hardware.sensor import Sensor
from tuner.llama.binaries import trace_build
from tuner.llama.build import Build, probe_build
from tuner.llama.devices import list_gpus
from tuner.llama.drafters import knows_dialect, supports
from tuner.llama.environment import probing_environment
from tuner.llama.locating import VARIABLE, find_helper, find_server, installed_servers
from tuner.store.home import state_folder
from tuner.store.profiles import list_profiles

_LEAST_DISK_BYTES = 200 * MIB
_LEAST_RAM_BYTES = 1024 * MIB
_UPGRADE = "Upgrade llama.cpp, or point --server at a recent build."


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # a run would work, but find less or measure worse
    PROBLEM = "problem"  # a run would not work


@dataclass(frozen=True)
class Check:
    topic: str
    text: str
    fix: str | None = None
    level: Level = Level.OK


def diagnose(server: str | None = None) -> Iterator[Check]:
    """Yields every check. Those that need no llama-server are made even if none is found."""
    yield Check("spectune", f"{spectune_version()}, on Python {platform.python_version()}")
    build, gpus = None, None
    try:
        build = probe_build(find_server(server, None), probing_environment({}))
    except InputError as error:
        yield _no_server(error, is_named=bool(server or os.environ.get(VARIABLE)))
    if build:
        yield from _check_server(build)
        yield _check_drafters(build)
        yield _check_helpers(build)
        try:
            gpus = list_gpus(read_template(build, TypedCommand(), [], "model.gguf")[0], None)
        except InputError as error:
            yield _problem("Devices", *_split(error))
    yield _check_ram()
    if gpus is not None:
        yield from _check_devices(gpus, find_sensors())
    yield from _check_variables(build)
    yield from _check_company(has_gpu=bool(gpus))
    yield from _check_state()


def _no_server(error: InputError, *, is_named: bool) -> Check:
    text, fix = _split(error)
    if is_named or installed_servers():
        return _problem("Server", text, fix)
    fix = (
        "Install llama.cpp: `brew install llama.cpp`, `winget install llama.cpp`, or a build for "
        f"your GPU from https://github.com/ggml-org/llama.cpp/releases. Then put it on PATH, or "
        f"set {VARIABLE} to its llama-server. "
    )
    if demo := max(
        cache_folder().glob(f"llama.cpp-*/{system.CONDA_PROGRAMS}/llama-server*"), default=None
    ):
        fix += f"The demo's build is here already: --server {own_words(str(demo))}"
    else:
        fix += "To try spectune first, `spectune demo` downloads a build."
    return _problem("Server", text, fix)


def _check_server(build: Build) -> Iterator[Check]:
    version = trace_build(build, probing_environment({}), has_gpu=False).version
    yield Check("Server", f"{own_words(*build.argv)}, version {version or 'unknown'}")
    own = os.path.realpath(build.server)
    if others := [path for path in installed_servers() if os.path.realpath(path) != own]:
        yield Check("Server", f"Also found, for --server or {VARIABLE}: {', '.join(others)}")


def _check_drafters(build: Build) -> Check:
    if not knows_dialect(build):
        text = "This server spells its drafters in a way that spectune does not know."
        return _warning("Drafters", text, f"Give its drafter in --from, which keeps it. {_UPGRADE}")
    kinds = sorted(kind for kind in {*build.drafter_types, DRAFT_MODEL} if supports(build, kind))
    if not any(kind.startswith("ngram-") for kind in kinds):
        text = f"{', '.join(kinds) or 'None'}. It lacks the n-gram drafters, which need no model."
        return _warning("Drafters", text, _UPGRADE)
    return Check("Drafters", ", ".join(kinds))


def _check_helpers(build: Build) -> Check:
    if helper := find_helper(build, "perplexity"):
        return Check("Helpers", own_words(*helper.words))
    return _warning(
        "Helpers",
        "llama-perplexity is not beside the server or on PATH, so no other quant can be scored.",
        "Put it in either place. In a checkout: `cmake --build build --target llama-perplexity`.",
    )


def _check_ram() -> Check:
    free = ram_room().free_bytes
    text = f"{describe_host()}; a launch may take {size(free)} of it."
    if free < _LEAST_RAM_BYTES:
        return _warning("Machine", text, "Close other programs, or larger configs will be skipped.")
    return Check("Machine", text)


def _check_devices(gpus: Sequence[Gpu], sensors: Sequence[Sensor]) -> Iterator[Check]:
    if not gpus and sensors:
        names = ", ".join(sensor.identity.name or "a GPU" for sensor in sensors)
        hiding = [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]
        fix = "Use a build of llama.cpp for it (CUDA, ROCm or Vulkan), and check its driver."
        yield _warning(
            "Devices",
            f"The machine has {names}, but this server lists no GPU.",
            f"{hiding[0]} may hide it. {fix}" if hiding else fix,
        )
    elif not gpus:
        yield Check("Devices", "The server lists no GPU, so it is tuned on the CPU.")
    matched = match_sensors(gpus, {}, sensors)
    for listed in gpus:
        gpu = as_sensed(listed, matched.get(listed.name))
        free = f"{size(gpu.free_bytes)} free of {size(gpu.total_bytes)}"
        yield Check("Devices", f"{gpu.name} ({gpu.description}): {free}")
        yield _check_sensor(gpu, matched.get(gpu.name), sensors)
        yield from _check_holders(gpu, matched.get(gpu.name))


def _check_sensor(gpu: Gpu, own: Sensor | None, sensors: Sequence[Sensor]) -> Check:
    if own:
        return Check("Sensors", f"{gpu.name}: {own.identity.source}")
    if len(sensors) > 1:
        return Check("Sensors", f"{gpu.name}: one of {len(sensors)}, matched at the first launch")
    return _warning(
        "Sensors",
        f"No driver reports the memory of {gpu.name}, so its VRAM figures will come from the "
        f"server's log.",
        "With an NVIDIA card, get `nvidia-smi` to work here. Otherwise raise --vram-reserve, "
        "since the log misses the driver's own overhead.",
    )


def _check_holders(gpu: Gpu, sensor: Sensor | None) -> Iterator[Check]:
    if gpu.is_unified:
        advice = " On a Mac, `sysctl iogpu.wired_limit_mb` sets its limit." * (
            "Apple" in gpu.description
        )
        yield Check("Devices", f"{gpu.name} shares the machine's RAM, which is one pool.{advice}")
        return
    servers = other_servers()
    if sensor and (holders := sensor.processes(servers.keys())):
        yield _problem(
            "Load",
            f"Another llama-server (process {min(holders)}) holds {gpu.name}.",
            "Stop it, or let spectune stop and restart it with --before CMD and --after CMD.",
        )
    elif (held := gpu.total_bytes - gpu.free_bytes) > gpu.reserve_bytes:
        yield _warning(
            "Load",
            f"Other programs hold {size(held)} of {gpu.name}. The answer leaves them that much.",
            "Close those that will not be running when you serve.",
        )


def _check_variables(build: Build | None) -> Iterator[Check]:
    """Warns of LLAMA_ARG_* variables by name only, since a value may be a secret."""
    names = sorted(os.environ.keys() - probing_environment({}).keys())
    for name in names:
        flag = build.variables.get(name) if build else None
        fix = f"Run `{unsetting(name)}`, and remove it from your shell's start-up file."
        if flag and flag.is_removed:
            text = f"{name} names a removed flag, and stops this server when you start it yourself."
        elif build and not flag:
            text = f"{name} is not a setting of this server."
        else:
            text = f"{name} is set, and becomes a flag of the baseline and of the answer."
            fix = f"If you do not want that, run `{unsetting(name)}` before you tune."
        yield _warning("Variables", text, fix)
    if not names:
        yield Check("Variables", "No LLAMA_ARG_* variable is set.")


def _check_company(*, has_gpu: bool) -> Iterator[Check]:
    if servers := other_servers():
        yield _warning(
            "Load",
            f"Another llama-server is running (process {', '.join(map(str, servers))}).",
            "Stop it while you tune, or give --before CMD and --after CMD.",
        )
    if busy := why_busy(find_sensors() if has_gpu else ()):
        yield _warning("Load", busy, "Tune when they are idle, or noise will hide small gains.")
    elif not servers:
        yield Check("Load", "No other llama-server is running, and the machine is quiet.")


def _check_state() -> Iterator[Check]:
    folder = state_folder()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    elsewhere = "or set SPECTUNE_HOME to another folder."
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        text = f"{folder} cannot be written: {error.strerror}."
        yield _problem("State", text, f"Make {nearest} a folder that you can write to, {elsewhere}")
        return
    unreadable: list[str] = []
    profiles, free = list_profiles(unreadable.append), shutil.disk_usage(nearest).free
    text = f"{folder}: {count(len(profiles), 'profile')}, and {size(free)} free."
    if free < _LEAST_DISK_BYTES:
        yield _warning("State", text, f"Free some space, {elsewhere}")
    else:
        yield Check("State", text)
    for message in unreadable:
        yield _warning("State", _split(message)[0], "Move that file away, or tune that name again.")


def _split(message: object) -> tuple[str, str]:
    """Splits an error message into its cause and its advice, which is the last sentence."""
    cause, _, advice = str(message).rpartition(". ")
    return f"{cause}.", advice


def _warning(topic: str, text: str, fix: str) -> Check:
    return Check(topic, text, fix, Level.WARNING)


def _problem(topic: str, text: str, fix: str) -> Check:
    return Check(topic, text, fix, Level.PROBLEM)
