"""Which environment variables a llama-server is launched with."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from tuner.core.command import LIBRARY_PATHS

API_KEY = "LLAMA_API_KEY"
# The values of these flags are never stored. The recommended command reads each from the
# environment variable named here.
SECRET_FLAGS = {"--api-key": API_KEY, "--hf-token": "HF_TOKEN"}
LOOKS_SECRET = re.compile(r"(\w*_)?((API|AUTH)?KEY|TOKEN|SECRET|PASS(WORD|WD)?)", re.IGNORECASE)
SETTING_PREFIX = "LLAMA_ARG_"
# These choose the server's libraries or devices, or change its speed, so the recommended command
# sets them too.
_CARRIED = re.compile(
    "|".join(LIBRARY_PATHS) + r"|LD_PRELOAD|(GGML|MTMD)_\w+|LLAMA_(\w+_DISABLE|SET_ROWS)"
    r"|\w+_VISIBLE_DEVICES|CUDA_(DEVICE_ORDER|LAUNCH_BLOCKING|MODULE_LOADING|SCALE_LAUNCH_QUEUES)"
    r"|(HSA|ROCBLAS|RADV|SYCL|ZE|ZES|UR_L0|OCL_ICD|MESA_VK)_\w+|GPU_MAX_HW_QUEUES|AMD_VULKAN_ICD"
    r"|VK_(ICD_FILENAMES|(ADD_)?DRIVER_FILES|LOADER_DRIVERS_\w+)|DRI_PRIME|ONEAPI_DEVICE_SELECTOR"
    r"|G?OMP_\w+|KMP_(AFFINITY|BLOCKTIME)|(MKL|OPENBLAS|BLIS)_NUM_THREADS",
    re.ASCII,
)
_READ_BY_THE_SERVER = re.compile(
    r"LLAMA_\w+|HF_(HOME|HUB_CACHE|ENDPOINT|TOKEN)|MODEL_ENDPOINT|NVIDIA_DRIVER_CAPABILITIES"
)


@dataclass(frozen=True)
class Environment:
    assigned: Mapping[str, str]  # set for trials and for the recommended command
    unset: frozenset[str]  # removed for both
    withheld: frozenset[str]  # removed for trials only, such as those that concern serving

    def for_trials(self) -> dict[str, str]:
        removed = self.unset | self.withheld
        return {k: v for k, v in {**os.environ, **self.assigned}.items() if k not in removed}


def probing_environment(typed: Mapping[str, str], unset: Collection[str] = ()) -> dict[str, str]:
    """The environment for `--help`, without LLAMA_ARG_* variables: one stale one can break it."""
    return {
        name: value
        for name, value in {**os.environ, **typed}.items()
        if not name.startswith(SETTING_PREFIX) and name not in unset
    }


def is_carried(name: str) -> bool:
    return bool(_CARRIED.fullmatch(name)) and not LOOKS_SECRET.fullmatch(name)


def matters(name: str) -> bool:
    """Whether llama-server or one of its libraries reads this variable."""
    return is_carried(name) or bool(_READ_BY_THE_SERVER.fullmatch(name))


def notes_on_others(names: Iterable[str]) -> tuple[str, ...]:
    """A note that names the variables which llama-server does not read, and which are left out.

    A file of variables often serves other programs too, and holds their passwords.
    """
    others = ", ".join(name for name in names if not matters(name))
    return (
        f"These variables mean nothing to llama-server, so they are left out: {others}.",
    ) * bool(others)
