"""Attaches the simulated GPU (simgpu.c) to a real llama-server. Needs Linux and a C compiler."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SimulatedGpu:
    """Sizes are in MiB, and bandwidths in MiB a second, which must be under the CPU's real one."""

    memory: float
    device_bandwidth: float
    host_bandwidth: float
    spill: float = 0
    late_scratch: float = 0

    def attach(self, server: Path, folder: Path) -> Path:
        """Write a script in `folder` that stands in for `server`."""
        library, script = folder / "libsimgpu.so", folder / "sim-llama-server"
        source, headers = Path(__file__).with_suffix(".c"), server.parent.parent / "include"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True
        )
        variables = {
            "LD_PRELOAD": library,
            "GGML_BACKEND_PATH": library,
            "SIMGPU_MIB": self.memory,
            "SIMGPU_SPILL_MIB": self.spill,
            "SIMGPU_LATE_MIB": self.late_scratch,
            "SIMGPU_DEV_MIBS": self.device_bandwidth,
            "SIMGPU_HOST_MIBS": self.host_bandwidth,
        }
        words = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
        script.write_text(f'#!/bin/sh\n{" ".join(words)} exec {shlex.quote(str(server))} "$@"\n')
        script.chmod(0o755)
        return script
