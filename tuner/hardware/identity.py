"""Names the processor and the GPU's driver, in words that identical machines share."""

import platform
from contextlib import suppress

import psutil
import pynvml

from tuner import system
from tuner.core.units import count


def describe_host() -> str:
    cores = count(psutil.cpu_count(logical=False) or psutil.cpu_count() or 1, "core")
    # In whole GiB, since the kernel keeps a little more or less from one boot to the next.
    ram = round(psutil.virtual_memory().total / (1 << 30))
    return (
        f"{platform.system()}, {' '.join(system.processor_name().split())}, {cores}, {ram} GiB RAM"
    )


def describe_driver() -> str:
    """NVIDIA's driver version, or else the system's release, since other drivers come with that."""
    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        pynvml.nvmlInit()
        return f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}"
    return system.release()
