"""Installs llama.cpp from conda-forge into the cache."""

import asyncio
import sys
from pathlib import Path

import rattler

from tuner.core.events import Say
from tuner.demo.cache import cached

DEMO_BUILD = 9222


def fetch_server(say: Say, build: int = DEMO_BUILD) -> Path:
    """The path of llama-server. llama.cpp's other programs lie beside it."""

    async def install(folder: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"llama.cpp =={build} cpu*"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        say(
            f"Downloading llama.cpp build {build} and its libraries from conda-forge "
            f"({megabytes:.0f} MB) into {folder}"
        )
        await rattler.install(records, folder, show_progress=False)

    folder = cached(f"llama.cpp-{build}", lambda folder: asyncio.run(install(folder)))
    if sys.platform == "win32":
        return folder / "Library" / "bin" / "llama-server.exe"
    return folder / "bin" / "llama-server"
