"""Sets up a twin machine in a folder, around a real build of llama.cpp."""

import json
import os
import shlex
import shutil
import struct
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.twin.machine import TAKEN_RAM_MIB, Machine
from benchmarks.twin.traits import Traits
from benchmarks.twin.vocabulary import MARKS

Clock = Literal["real", "quick", "exact"]

_HERE = Path(__file__).parent
_PROGRAMS = ("llama-server", "llama-perplexity", "llama-fit-params")
_STATE_BYTES = 4096
_USUAL_RAM_MIB = 65536
_STATE = struct.Struct("7d")  # the start of `Machine` in c/machine.h
# Checkpoints and the prompt cache take real RAM: 14 GB for a 27B at 64K. Flags override these.
_LEAN = {"LLAMA_ARG_CACHE_RAM": "512", "LLAMA_ARG_CTX_CHECKPOINTS": "4"}
# Asking the kernel for each checkpoint's memory anew would take longer than all the rest.
_KEEP_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**34}:glibc.malloc.hugetlb=1"


@dataclass(frozen=True)
class Twin:
    machine: Machine
    build: Path  # the real llama-server
    folder: Path

    @property
    def server(self) -> Path:
        return self.folder / "llama-server"

    @property
    def spectune(self) -> list[str]:
        """The installed command line, as it runs on this machine."""
        installed = Path(sys.executable).with_name("spectune")
        return [str(self.folder / "on"), str(installed)]

    @property
    def state_of_spectune(self) -> Path:
        return self.folder / "spectune"

    def environment(self, clock: Clock) -> dict[str, str]:
        return {**os.environ, "TWIN_CLOCK": clock}

    def skipped_seconds(self) -> float:
        """On the exact clock, this is all the time that has passed."""
        return self._state()[0]

    def peak_bytes(self) -> tuple[float, ...]:
        """The most that the latest program has held on each card, and then of any one pool."""
        state = self._state()
        return state[1 : 1 + len(self.machine.cards)] + state[5:6] * bool(self.machine.pool_mib)

    def has_swapped(self) -> bool:
        """Whether any program so far has taken more of the one pool than was free."""
        pool_mib = self.machine.pool_mib
        return bool(pool_mib) and self._state()[6] > (pool_mib - TAKEN_RAM_MIB) * 2**20

    def _state(self) -> tuple[float, ...]:
        return _STATE.unpack_from((self.folder / "state").read_bytes())


def install(machine: Machine, server: Path, folder: Path, traits: Traits | None = None) -> Twin:
    """`server` needs its headers in an `include` folder beside its `bin`."""
    if sys.platform != "linux" or not shutil.which("cc"):
        raise SystemExit("The twin needs Linux and a C compiler.")
    folder.mkdir(parents=True, exist_ok=True)
    state, library, headers = folder / "state", folder / "libtwin.so", server.parents[1] / "include"
    state.write_bytes(bytes(_STATE_BYTES))
    settings = vars(machine) | vars(traits or machine.traits) | MARKS
    settings["state_file"] = str(state)
    settings["has_opaque_batches"] = int("llama_process(" in (headers / "llama.h").read_text())
    lines = (f"#define {name.upper()} {_in_c(value)}\n" for name, value in settings.items())
    (folder / "settings.h").write_text("".join(lines))

    sensor = _HERE / "c" / "nvml.c"
    _compile([sensor, sensor.with_stem("machine")], headers, folder / "libnvidia-ml.so.1")
    _compile(sorted(set(sensor.parent.glob("*.c")) - {sensor}), headers, library)

    preloaded = _LEAN | {
        "LLAMA_ARG_THREADS": str(machine.cores),
        "GLIBC_TUNABLES": _KEEP_MEMORY,
        "LD_PRELOAD": str(library),
        "GGML_BACKEND_PATH": str(library),
    }
    for program in _PROGRAMS:
        _write_script(folder / program, preloaded, [str(server.with_name(program))])
    inside = [sys.executable, "-P", str(_HERE / "inside.py"), str(state), str(machine.cores)]
    ram_mib = machine.pool_mib or _USUAL_RAM_MIB
    inside += [str(ram_mib), str(ram_mib - TAKEN_RAM_MIB)]
    _write_script(folder / "on", {"LD_LIBRARY_PATH": str(folder)}, inside)
    return Twin(machine, server, folder)


def _in_c(value: object) -> str:
    if isinstance(value, Mapping):
        entries = (f"[GGML_TYPE_{name.upper()}] = {each}" for name, each in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_in_c, value))}}}"
    return json.dumps(value, ensure_ascii=False)


def _compile(sources: list[Path], headers: Path, library: Path) -> None:
    flags = [
        "-O1",
        "-Wall",
        "-Wno-deprecated-declarations",
        "-shared",
        "-fPIC",
        "-D_GNU_SOURCE",
        "-U_FORTIFY_SOURCE",
    ]
    folders = [f"-I{library.parent}", "-isystem", str(headers)]
    subprocess.run(["cc", *flags, *folders, *sources, "-lm", "-ldl", "-o", library], check=True)


def _write_script(path: Path, variables: Mapping[str, str], argv: list[str]) -> None:
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    path.write_text(f'#!/bin/sh\n{assignments} exec {shlex.join(argv)} "$@"\n')
    path.chmod(0o755)
