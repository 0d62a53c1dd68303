"""Downloads llama.cpp from conda-forge, and SmolLM2 from Hugging Face, into the cache."""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from huggingface_hub import hf_hub_download

from tuner import system
from tuner.core.cache import cache_folder
from tuner.core.errors import FetchError, SpectuneError
from tuner.core.events import Say
from tuner.demo.conversion import convert_checkpoint

DEMO_BUILD = 9222
_RATTLER = "py-rattler>=0.30,<0.31"
_DOWNLOAD_MEGABYTES = {"135M": 271, "360M": 726}
_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def fetch_server(say: Say, build: int = DEMO_BUILD) -> Path:
    """The path of llama-server. llama.cpp's other programs lie beside it."""

    async def install(folder: Path) -> None:
        _get_rattler(say)
        import rattler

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
    return folder / system.CONDA_PROGRAMS / system.program_names("llama-server")[0]


def _get_rattler(say: Say) -> None:
    """Make py-rattler, which installs conda packages, importable.

    Only the demo needs its 86 MB, so it is installed into the cache on first use.
    """

    def fill(folder: Path) -> None:
        say(f"Installing {_RATTLER}, which fetches conda packages, into {folder}")
        pip = [sys.executable, "-m", "pip", "install", "--upgrade"]
        uv = [os.environ.get("UV", "uv"), "pip", "install", "--python", sys.executable]
        words = [*(pip if find_spec("pip") else uv), "--quiet", "--target", str(folder), _RATTLER]
        subprocess.run(words, check=True, capture_output=True)

    if not find_spec("rattler"):
        sys.path.append(str(cached("py-rattler", fill)))


def fetch_model(say: Say, server: Path, size: str = "135M") -> Path:
    """Download SmolLM2, convert it to Q8_0, and return its path, alone in its folder.

    llama-quantize is taken from beside `server`.
    """
    name = f"SmolLM2-{size}-Instruct"
    file_name = f"{name}-Q8_0.gguf"

    def fill(folder: Path) -> None:
        say(
            f"Downloading HuggingFaceTB/{name} from Hugging Face ({_DOWNLOAD_MEGABYTES[size]} MB, "
            f"Apache-2.0), and converting it to {folder / file_name}"
        )
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            unquantised = convert_model(size, Path(scratch, "f16.gguf"))
            quantise = server.with_stem("llama-quantize")
            subprocess.run(
                [quantise, unquantised, folder / file_name, "Q8_0"], check=True, capture_output=True
            )

    return cached(name, fill) / file_name


def convert_model(size: str, destination: Path) -> Path:
    """Download the checkpoint, and write it to `destination` as an F16 GGUF."""
    convert_checkpoint(_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct"), size, destination)
    return destination


def _download(repository: str) -> Path:
    """The folder with one commit's files. Each is fetched by name: some mirrors list none."""
    token = os.environ.get("HF_TOKEN") or False  # a saved login must not go to a mirror
    folder = Path(hf_hub_download(repository, _FILES[0], token=token)).parent
    for name in _FILES[1:]:
        hf_hub_download(repository, name, revision=folder.name, token=token)
    return folder


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, running `fill` on it unless an earlier run finished."""
    root = cache_folder()
    folder, finished = root / name, root / f"{name}.done"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):
            if not (finished.exists() and folder.is_dir()):
                finished.unlink(missing_ok=True)
                folder.mkdir(exist_ok=True)
                fill(folder)
                finished.touch()
    except SpectuneError:
        raise
    except Exception as error:  # the download libraries share no base class
        raise FetchError(
            f"Cannot get {name}: {str(error).partition(chr(10))[0]}\n"
            f"Check the network and the free space in {root}, then try again."
        ) from error
    return folder
