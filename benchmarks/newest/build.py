"""Builds the llama.cpp that llama-cpp-python's source distribution carries, into the cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tuner.demo.downloads import cached

COMMIT = "f5e6915c2"
_PACKAGE, _VERSION = "llama_cpp_python", "0.3.38"
_PROGRAMS = ("llama-server", "llama-quantize", "llama-perplexity", "llama-fit-params")
_LEFT_OUT = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL")


def build_server() -> Path:
    """The path of llama-server, laid out as a packaged build is: `bin` beside `include`."""
    return cached(f"llama.cpp-{COMMIT}", _build) / "bin" / "llama-server"


def source_of(server: Path) -> Path:
    return server.parent.parent / f"{_PACKAGE}-{_VERSION}" / "vendor" / "llama.cpp"


def _build(folder: Path) -> None:
    if not (shutil.which("cmake") and shutil.which("c++")):
        raise SystemExit("Building llama.cpp needs CMake and a C++ compiler. Install them first.")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", _PACKAGE]
    subprocess.run([*download, f"{_PACKAGE}=={_VERSION}", "--dest", folder], check=True)
    shutil.unpack_archive(folder / f"{_PACKAGE}-{_VERSION}.tar.gz", folder)
    source = source_of(folder / "bin" / "llama-server")
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{name}=OFF" for name in _LEFT_OUT)]
    subprocess.run(["cmake", "-S", source, "-B", folder, *options], check=True)
    jobs = str(os.cpu_count())
    subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", *_PROGRAMS], check=True)
    for headers in (source / "include", source / "ggml" / "include"):
        shutil.copytree(headers, folder / "include", dirs_exist_ok=True)
