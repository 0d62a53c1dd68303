"""Names the processor and the GPU's driver, in words that identical machines share."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pynvml

from tuner.core.units import count

_MODEL = re.compile(r"^(?:model name|CPU part|uarch|cpu)\s*: *(.+)", re.MULTILINE)
_ANSWER_SECONDS = 10


def describe_host() -> str:
    cores = count(psutil.cpu_count(logical=False) or psutil.cpu_count() or 1, "core")
    # In whole GiB, since the kernel keeps a little more or less from one boot to the next.
    ram = round(psutil.virtual_memory().total / (1 << 30))
    return f"{platform.system()}, {' '.join(_processor().split())}, {cores}, {ram} GiB RAM"


def describe_driver() -> str:
    """NVIDIA's has a version of its own. The others come with the system."""
    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        pynvml.nvmlInit()
        return f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}"
    release = platform.version() if sys.platform == "win32" else platform.release()
    return f"{platform.system()} {release}"


def _processor() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            argv = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(argv, text=True, timeout=_ANSWER_SECONDS)
        if models := _MODEL.findall(Path("/proc/cpuinfo").read_text()):
            return " + ".join(sorted(set(models)))
    return platform.processor() or platform.machine()
