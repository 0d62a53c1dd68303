"""Decides which environment variables a launch sees, and turns the user's into flags."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tuner.llama.build import Build, Flag
from tuner.llama.options import SERVING, Locate, Option, switch_name

API_KEY = "LLAMA_API_KEY"
# Never stored: the answer reads each from the environment, under the name given here.
SECRET_FLAGS = {"--api-key": API_KEY, "--hf-token": "HF_TOKEN"}
_LOOKS_SECRET = re.compile(r"(\w*_)?((API)?KEY|TOKEN|SECRET|PASSWORD)", re.IGNORECASE)
_SETTING_PREFIX = "LLAMA_ARG_"
# These change speed or the order of devices, so the answer must carry them.
_RECORDED = re.compile(
    r"GGML_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|HSA_OVERRIDE\w+"
)
_ON = {"1", "on", "true", "enabled"}


@dataclass(frozen=True)
class Environment:
    assigned: Mapping[str, str]  # set for trials and for the answer
    unset: frozenset[str]  # removed for both
    withheld: frozenset[str]  # removed for trials alone: they concern serving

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
    build: Build,
    typed: Mapping[str, str],
    removed: frozenset[str],
    locate: Locate,
    notes: list[str],
) -> tuple[Environment, list[Option]]:
    """The environment of launches, and the options that `typed` variables stand for."""
    known = build.variables
    secrets = set(SECRET_FLAGS.values())
    serving = {name for name, flag in known.items() if set(flag.names) & set(SERVING)}
    inherited = {name: value for name, value in os.environ.items() if name not in removed}
    settings = {
        name
        for name in {*inherited, *typed} - secrets
        if name in known or name.startswith(_SETTING_PREFIX)
    }
    assigned = {name: value for name, value in inherited.items() if _RECORDED.fullmatch(name)}
    options = []
    for name, value in typed.items():
        affirmative = name.replace("_ARG_NO_", "_ARG_")
        if name in secrets:
            continue
        if name not in settings and _LOOKS_SECRET.fullmatch(name):
            notes.append(f"{name} looks like a secret, so it is left out.")
        elif name not in settings:
            assigned[name] = value
        elif name in known:
            options += _as_option(known[name], value, locate)
        elif affirmative in known and not known[affirmative].arity:
            options += _as_option(known[affirmative], "off", locate)
        else:
            notes.append(f"{name} means nothing to this llama-server, so it is left out.")
    if stale := sorted(settings - serving - set(typed)):
        notes.append(
            f"Ignoring {', '.join(stale)} from the environment, in trials and in the answer. "
            "To keep such a setting, give it as a flag."
        )
    unset = (settings - serving) | (settings & set(typed)) | removed
    return Environment(assigned, frozenset(unset), frozenset(serving | {API_KEY})), options


def _as_option(flag: Flag, value: str, locate: Locate) -> list[Option]:
    if flag.arity:
        name = flag.names[-1] if flag.is_removed else flag.names[0]
        return [Option(flag, name, (value,)).with_absolute_paths(locate)]
    first = next((name for name in flag.names if name.startswith("--")), flag.names[0])
    switch = switch_name(flag, first, is_on=value.lower() in _ON)
    return [Option(flag, switch)] if switch else []
