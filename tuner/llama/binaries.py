"""Finds the files that a llama-server really runs, behind any link or wrapper script.

glibc's loader tells what it loads. Elsewhere, the libraries are sought beside the program.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tuner.llama.build import Build
from tuner.llama.process import run_child

_ANSWER_SECONDS = 60
_VERSION = re.compile(r"^version: *(.*\S)", re.MULTILINE)
_LOGGED = re.compile(r"^ *(\d+):\t(.*\n)", re.MULTILINE)
_LOADED = re.compile(r"calling init: (.+)")
_STARTED = re.compile(r"transferring control: (.+)")
_OURS = re.compile(r"(lib)?(ggml|llama|mtmd)")
# These do a build's arithmetic. An update of any other, such as OpenSSL, is no reason to retune.
_ARITHMETIC = re.compile(r"lib(\w*blas|blis|mkl|[gi]?omp\d?\.|cudart|amdhip|sycl|dnnl)")
_DRIVER = re.compile(r"lib(vulkan_|amdvlk|hsa-runtime|ze_intel_gpu)")
_SHARED = re.compile(r"\.(so|dylib|dll|metallib|metal)\b")


@dataclass
class Trace:
    """A build's version and the files that it runs. All paths have their links resolved."""

    version: str | None = None
    package_number: int | None = None
    script: str | None = None
    files: set[str] = field(default_factory=set)
    driver_files: set[str] = field(default_factory=set)


def trace_build(build: Build, env: Mapping[str, str], *, has_gpu: bool) -> Trace:
    trace, server = Trace(), os.path.realpath(build.server)
    if build.container:  # the image's digest stands for all of a container's files
        with suppress(OSError, subprocess.TimeoutExpired):
            said = _VERSION.search(build.program.output(["--version"], env, _ANSWER_SECONDS).output)
            trace.version = said and said[1]
        return trace
    # Listing the devices makes the server load their drivers.
    for flag in filter(build.accepts, ["--version", *["--list-devices"] * has_gpu]):
        output, logs = _ask([*build.argv, flag], env)
        if version := _VERSION.search(output):
            trace.version = version[1]
        for log in logs:
            _take_in(trace, log, env, os.path.dirname(server))
    for prefix in [*Path(server).parents][1:3]:
        for path in prefix.glob("conda-meta/llama.cpp-*.json"):
            number = path.name.split("-")[1]
            trace.package_number = int(number) if number.isdecimal() else None
    if not trace.files:
        trace.files = _libraries_beside(Path(server))
    if _is_script(server):
        trace.script = server
        trace.files.discard(server)
    else:
        trace.files.add(server)
    return trace


def _ask(argv: list[str], env: Mapping[str, str]) -> tuple[str, list[str]]:
    """The server's output, and the loader's log of each process."""
    env = {**env, "LD_DEBUG": "files"}
    with suppress(OSError), TemporaryDirectory() as folder:
        # The loader logs to files, since a wrapper script may send stderr elsewhere.
        output = _output_of(argv, {**env, "LD_DEBUG_OUTPUT": os.path.join(folder, "log")})
        logs = [os.fsdecode(log.read_bytes()) for log in Path(folder).iterdir()]
        if all(logs):
            return output, logs
    output = _output_of(argv, env)  # the files could not be written, so log to stderr
    by_process: dict[str, str] = {}
    for process, line in _LOGGED.findall(output):
        by_process[process] = by_process.get(process, "") + line
    return output, list(by_process.values())


def _output_of(argv: list[str], env: Mapping[str, str]) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        with run_child(argv, env) as child:
            child.process.wait(_ANSWER_SECONDS)
        return child.output
    return ""


def _take_in(trace: Trace, log: str, env: Mapping[str, str], beside: str) -> None:
    libraries = {path: os.path.basename(path) for path in _LOADED.findall(log)}
    programs = _STARTED.findall(log)[-1:]  # after any `exec`
    if not any(map(_OURS.match, [*libraries.values(), *map(os.path.basename, programs)])):
        return  # something else that the script ran
    # A script may have changed folder, so a relative path is resolved against the build's folders,
    # never against spectune's working folder.
    ours = [Path(path).parent for path, name in libraries.items() if _OURS.match(name)]
    folders = [
        beside,
        *(str(f / step) for f in ours if f.is_absolute() for step in (".", "../bin")),
    ]

    def real(paths: Iterable[str]) -> set[str]:
        found = (filter(os.path.isfile, (os.path.join(f, p) for f in folders)) for p in paths)
        return {os.path.realpath(path) for each in found if (path := next(each, None))}

    trace.files |= real(
        p if "/" in p else shutil.which(p, path=env.get("PATH")) or p for p in programs
    )
    trace.files |= real(p for p, n in libraries.items() if _OURS.match(n) or _ARITHMETIC.match(n))
    trace.driver_files |= real(path for path, name in libraries.items() if _DRIVER.match(name))


def _libraries_beside(program: Path) -> set[str]:
    return {
        os.path.realpath(path)
        for folder in (program.parent, program.parent.parent / "lib")
        for path in folder.glob("*")
        if _OURS.match(path.name) and _SHARED.search(path.name)
    }


def _is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!" or path.lower().endswith((".bat", ".cmd"))
    return False
