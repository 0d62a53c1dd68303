"""Decides which environment variables a launch sees, and turns the user's into flags."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.llama.build import Build, Flag
from tuner.llama.options import SERVING, Option

# Never stored: the answer reads each from the environment, under the name given here.
SECRET_FLAGS = {"--api-key": "LLAMA_API_KEY", "--hf-token": "HF_TOKEN"}
_SETTING_PREFIX = "LLAMA_ARG_"
# These change speed or the order of devices, so the answer must carry them.
_RECORDED = re.compile(
    r"GGML_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|HSA_OVERRIDE\w+"
)
_NEGATION = re.compile(r"--?no-")
_ON = {"1", "on", "true", "enabled"}


@dataclass(frozen=True)
class Environment:
    assigned: Mapping[str, str]  # set for trials and for the answer
    unset: frozenset[str]  # removed for both
    withheld: frozenset[str]  # removed for trials alone: they concern serving

    def for_trials(self) -> dict[str, str]:
        removed = self.unset | self.withheld
        return {k: v for k, v in {**os.environ, **self.assigned}.items() if k not in removed}


def probing_environment(typed: Mapping[str, str]) -> dict[str, str]:
    """For `--help`, which a single stale setting is enough to break."""
    return {k: v for k, v in {**os.environ, **typed}.items() if not k.startswith(_SETTING_PREFIX)}


def read_environment(
    build: Build, typed: Mapping[str, str]
) -> tuple[Environment, list[Option], list[str]]:
    """The environment of launches, the options that `typed` variables stand for, and notes."""
    known = build.variables
    secrets = set(SECRET_FLAGS.values())
    serving = {name for name, flag in known.items() if set(flag.names) & set(SERVING)}
    settings = {
        name
        for name in {*os.environ, *typed} - secrets
        if name in known or name.startswith(_SETTING_PREFIX)
    }
    assigned = {name: value for name, value in os.environ.items() if _RECORDED.fullmatch(name)}
    options, notes = [], []
    for name, value in typed.items():
        affirmative = name.replace("_ARG_NO_", "_ARG_")
        if name in secrets:
            continue
        if name not in settings:
            assigned[name] = value
        elif name in known:
            options += _as_option(known[name], value)
        elif affirmative in known and not known[affirmative].arity:
            options += _as_option(known[affirmative], "off")
        else:
            notes.append(f"{name} means nothing to this llama-server, so it is left out.")
    if stale := sorted(settings - serving - set(typed)):
        notes.append(
            f"Ignoring {', '.join(stale)} from the environment, in trials and in the answer. "
            "To keep such a setting, give it as a flag."
        )
    unset = (settings - serving) | (settings & set(typed))
    withheld = serving | {SECRET_FLAGS["--api-key"]}
    return Environment(assigned, frozenset(unset), frozenset(withheld)), options, notes


def _as_option(flag: Flag, value: str) -> list[Option]:
    if flag.arity:
        name = flag.names[-1] if flag.is_removed else flag.names[0]
        return [Option(flag, name, (value,)).with_absolute_paths()]
    names = [name for name in flag.names if name.startswith("--")] or list(flag.names)
    negative = [name for name in names if _NEGATION.match(name)]
    positive = [name for name in names if name not in negative]
    if value.lower() in _ON:
        return [Option(flag, (positive or negative)[0])]
    return [Option(flag, negative[0])] if positive and negative else []
