"""Downloads a SmolLM2 checkpoint from Hugging Face and caches it as a Q8_0 GGUF."""

import os
import subprocess
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tuner.core.events import Say
from tuner.demo.cache import cached
from tuner.demo.conversion import convert_checkpoint

_DOWNLOAD_MEGABYTES = {"135M": 271, "360M": 726}
_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def fetch_model(say: Say, server: Path, size: str = "135M") -> Path:
    """The model's path, alone in its folder. llama-quantize is taken from beside `server`."""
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
    token = os.environ.get("HF_TOKEN") or False  # a saved login's is not for a mirror
    folder = Path(hf_hub_download(repository, _FILES[0], token=token)).parent
    for name in _FILES[1:]:
        hf_hub_download(repository, name, revision=folder.name, token=token)
    return folder
