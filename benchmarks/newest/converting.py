"""Converts real checkpoints from Hugging Face with llama.cpp's own converter, into the cache."""

import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.newest.build import source_of
from tuner.demo.downloads import cached

MIXTURE = "ibm-granite/granite-3.1-1b-a400m-instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Each file is fetched by name, since some mirrors list none.
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_VISION_FILES = ("preprocessor_config.json", "processor_config.json", "chat_template.json")


def convert(repository: str, server: Path, python: str) -> Path:
    """A Q8_0 file, with any projector beside it as mmproj.gguf."""
    name = repository.partition("/")[2]
    model = f"{name}-Q8_0.gguf"

    def fill(folder: Path) -> None:
        if subprocess.run([python, "-c", "import torch, transformers, sentencepiece"]).returncode:
            raise SystemExit(
                f"Converting {name} needs torch, transformers and sentencepiece. Install them, or "
                "name a Python that has them with --converter."
            )
        for file in _FILES + (_VISION_FILES if repository == VISION else ()):
            checkpoint = Path(hf_hub_download(repository, file, token=False)).parent
        script = source_of(server) / "convert_hf_to_gguf.py"
        command = [python, str(script), str(checkpoint), "--outtype", "q8_0", "--outfile"]
        subprocess.run([*command, folder / model], check=True)
        if repository == VISION:
            subprocess.run([*command, folder / "mmproj.gguf", "--mmproj"], check=True)

    return cached(name, fill) / model
