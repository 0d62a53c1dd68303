"""Asks llama-fit-params for the sizes of a model's buffers, which it gives without a load."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from tuner.core.machine import Setup
from tuner.core.units import MIB
from tuner.llama.locating import find_helper
from tuner.llama.template import Template

_ANSWER_SECONDS = 8
_ROW = re.compile(r"^\S+ \d+ (\d+) (\d+)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Sizes:
    cache_bytes: int  # the KV cache and the recurrent state together
    scratch_bytes: int  # on the device that has most


def ask_for_sizes(template: Template, setup: Setup) -> Sizes | None:
    """Asks for the sizes with one slot, no drafter and a full offload. None if it cannot tell."""
    if not (program := find_helper(template.build, "fit-params", on_path=False)):
        return None
    keys, values = setup.kv_types
    flags = [
        *("-m", template.baseline.model, "-c", str(setup.context_tokens), "-np", "1"),
        *("-b", str(setup.batch_tokens), "-ub", str(setup.micro_batch_tokens), "-ngl", "999"),
        *("-ctk", keys, "-ctv", values, "--fit-print", "on"),
        *(("-fa", "off") if setup.runtime.flash_attention is False else ()),
        *(("--swa-full",) if setup.keeps_whole_windows else ()),
    ]
    with suppress(OSError, subprocess.TimeoutExpired):
        child = program.output(flags, template.environment.for_trials(), _ANSWER_SECONDS)
        if rows := [tuple(map(int, row)) for row in _ROW.findall(child.output)]:
            return Sizes(sum(row[0] for row in rows) * MIB, max(row[1] for row in rows) * MIB)
    return None
