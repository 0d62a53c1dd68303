"""Every hollow model's tokenizer: SmolLM2's, with a few marks added, padded to the real size."""

import json
from functools import cache
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download

from tuner.demo.downloads import cached

_REPOSITORY, _FILE, _OWN_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", 49152
_ADDED = {
    **{"think": "<think>", "think_end": "</think>"},
    **{"call": "<tool_call>", "call_end": "</tool_call>", "blank": "<|blank|>"},
}
# The tokens that c/replies.c looks for and says.
MARKS = {"turn_start": 1, "turn_end": 2} | {name: _OWN_TOKENS + n for n, name in enumerate(_ADDED)}


def add_vocabulary(writer: gguf.GGUFWriter, size: int, *, thinks: bool) -> None:
    own, special, merges = _tokenizer()
    padding = [f"[PAD{n}]" for n in range(len(own) + len(_ADDED), size)]
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in own]
    kinds += [gguf.TokenType.USER_DEFINED] * len(_ADDED) + [gguf.TokenType.UNUSED] * len(padding)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([*own, *_ADDED.values(), *padding])
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(MARKS["turn_start"])
    writer.add_eos_token_id(MARKS["turn_end"])
    writer.add_mask_token_id(MARKS["blank"])
    template = Path(__file__).with_name("template.jinja").read_text()
    writer.add_chat_template(f"{{%- set thinks = {json.dumps(thinks)} -%}}{template}")


@cache
def _tokenizer() -> tuple[list[str], set[str], list[str]]:
    def download(folder: Path) -> None:
        hf_hub_download(_REPOSITORY, _FILE, local_dir=folder, token=False)

    tokenizer = json.loads((cached("twin-tokenizer", download) / _FILE).read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    return sorted(ids, key=ids.get), special, tokenizer["model"]["merges"]
