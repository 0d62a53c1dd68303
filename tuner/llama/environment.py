"""Decides which environment variables a launch sees, and turns the user's into flags."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tuner.core.command import LIBRARY_PATHS
from tuner.llama.build import Build, Flag
from tuner.llama.options import SERVING, Locate, Option, switch_name
from tuner.llama.typed import TypedCommand

API_KEY = "LLAMA_API_KEY"
# Never stored: the answer reads each from the environment, under the name given here.
SECRET_FLAGS = {"--api-key": API_KEY, "--hf-token": "HF_TOKEN"}
_LOOKS_SECRET = re.compile(r"(\w*_)?((API)?KEY|TOKEN|SECRET|PASSWORD)", re.IGNORECASE)
_SETTING_PREFIX = "LLAMA_ARG_"
# These choose the server's libraries or devices, or change its speed, so the answer carries them.
_CARRIED = re.compile(
    "|".join(LIBRARY_PATHS) + r"|LD_PRELOAD|(GGML|MTMD)_\w+|LLAMA_(\w+_DISABLE|SET_ROWS)"
    r"|\w+_VISIBLE_DEVICES|CUDA_(DEVICE_ORDER|LAUNCH_BLOCKING|MODULE_LOADING|SCALE_LAUNCH_QUEUES)"
    r"|(HSA|ROCBLAS|RADV|SYCL|ZE|ZES|UR_L0|OCL_ICD|MESA_VK)_\w+|GPU_MAX_HW_QUEUES|AMD_VULKAN_ICD"
    r"|VK_(ICD_FILENAMES|(ADD_)?DRIVER_FILES|LOADER_DRIVERS_\w+)|DRI_PRIME|ONEAPI_DEVICE_SELECTOR"
    r"|G?OMP_\w+|KMP_(AFFINITY|BLOCKTIME)|(MKL|OPENBLAS|BLIS)_NUM_THREADS",
    re.ASCII,
)
_ON = {"1", "on", "true", "enabled"}


@dataclass(frozen=True)
class Environment:
    assigned: Mapping[str, str]  # set for trials and for the answer
    unset: frozenset[str]  # removed for both
    withheld: frozenset[str]  # removed for trials alone, as those that concern serving are

    def for_trials(self) -> dict[str, str]:
        removed = self.unset | self.withheld
        return {k: v for k, v in {**os.environ, **self.assigned}.items() if k not in removed}


def probing_environment(typed: Mapping[str, str], unset: Collection[str] = ()) -> dict[str, str]:
    """For `--help`, which a single stale setting is enough to break."""
    return {
        name: value
        for name, value in {**os.environ, **typed}.items()
        if not name.startswith(_SETTING_PREFIX) and name not in unset
    }


def read_environment(
    build: Build, command: TypedCommand, notes: list[str]
) -> tuple[Environment, list[Option]]:
    """The environment of launches, and the options that its settings stand for.

    llama-server reads those that the command inherits just as it does those that it sets.
    """
    known, typed, secrets = build.variables, command.variables, set(SECRET_FLAGS.values())
    serving = {name for name, flag in known.items() if Option(flag, "").is_one_of(SERVING)}
    inherited = {name: value for name, value in os.environ.items() if name not in command.unset}
    settings = {
        name
        for name in {*inherited, *typed} - secrets
        if name in known or name.startswith(_SETTING_PREFIX)
    }
    adopted = {} if command.saved else {n: inherited[n] for n in sorted(settings - set(typed))}
    adopted = {name: value for name, value in adopted.items() if value}
    if adopted:
        notes.append(f"From the environment, these are read as flags: {', '.join(adopted)}.")
    carried = set(filter(is_carried, inherited.keys() - typed.keys()))
    # What a retune's shell happens to have must reach neither its trials nor the user's service.
    foreign = carried if command.saved and command.saved.has_inherited else set()
    assigned = {name: _anchored(name, inherited[name]) for name in sorted(carried - foreign)}
    if assigned:
        notes.append(f"From the environment, the answer sets these: {', '.join(assigned)}.")
    options = []
    for name, value in (adopted | typed).items():
        affirmative = name.replace("_ARG_NO_", "_ARG_")
        if name in secrets:
            continue
        if name not in settings and _LOOKS_SECRET.fullmatch(name):
            notes.append(f"{name} looks like a secret, so it is left out.")
        elif name not in settings:
            assigned[name] = value
        elif name in known:
            options += _as_option(known[name], value, command.locate)
        elif affirmative in known and not known[affirmative].arity:
            options += _as_option(known[affirmative], "off", command.locate)
        else:
            notes.append(f"{name} means nothing to this llama-server, so it is left out.")
    unset = (settings - serving) | (settings & {*adopted, *typed}) | command.unset
    return Environment(
        assigned, frozenset(unset), frozenset({*serving, *foreign, API_KEY})
    ), options


def is_carried(name: str) -> bool:
    return bool(_CARRIED.fullmatch(name)) and not _LOOKS_SECRET.fullmatch(name)


def has_secret(command: TypedCommand, name: str) -> bool:
    """Whether the command sets this variable, or inherits it."""
    is_inherited = bool(os.environ.get(name)) and name not in command.unset
    return name in command.variables or (is_inherited and not command.saved)


def _anchored(name: str, value: str) -> str:
    """The answer will be run from other folders."""
    if name not in (*LIBRARY_PATHS, "VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        return value
    paths = filter(None, value.split(os.pathsep))
    return os.pathsep.join(path if path[0] == "$" else os.path.abspath(path) for path in paths)


def _as_option(flag: Flag, value: str, locate: Locate) -> list[Option]:
    if flag.arity:
        name = flag.names[-1] if flag.is_removed else flag.names[0]
        return [Option(flag, name, (value,)).with_absolute_paths(locate)]
    first = next((name for name in flag.names if name.startswith("--")), flag.names[0])
    switch = switch_name(flag, first, is_on=value.lower() in _ON)
    return [Option(flag, switch)] if switch else []
