"""Spells llama-perplexity's commands, and reads its output. It exits with 0 even when it fails."""

import re
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Quality
from tuner.core.settings import RUNTIME, Cost, values_set
from tuner.llama.logs import first_error, out_of_memory_error
from tuner.llama.options import having
from tuner.llama.template import Template

# The user's flags that change what the model predicts, or where it runs.
_CARRIED = (
    *("-t", "-dev", "-fa", "-ctk", "-ctv", "--lora", "--lora-scaled", "--override-kv"),
    *("--rope-scaling", "--rope-scale", "--rope-freq-base", "--rope-freq-scale"),
)
_BATCH_TOKENS = 512
_FIGURES = (r"Mean\s+KLD", "Same top p", r"Mean PPL\(Q\)", r"Mean PPL\(base\)")


def scoring_flags(template: Template, config: Config, logits: str, window: int) -> list[str]:
    """The flags for both the pass that saves the baseline's logits and the one that compares.

    There is no `-ngl`: llama-perplexity fits the layers itself, for its own small context.
    """
    flags = [word for option in having(template.given, _CARRIED) for word in option.words]
    for setting, value in values_set(RUNTIME, config.runtime):
        if setting.cost is Cost.QUALITY:
            flags += [word for each in template.options_for(setting, value) for word in each.words]
    sizes = ["-c", str(window), "-b", str(min(window, _BATCH_TOKENS))]
    return ["-m", config.model, *flags, *sizes, "--kl-divergence-base", logits]


def tokens_in_text(output: str) -> int | None:
    """The text's length in tokens, which llama-perplexity prints only when it is too short."""
    match = re.search(r"tokenizes to only (\d+) tokens", output)
    return int(match[1]) if match else None


def windows_done(output: str) -> int:
    match = re.search(r"calculating perplexity over (\d+) chunks", output)
    return int(match[1]) if match and "Final estimate" in output else 0


def read_quality(output: str, tokens: int) -> Quality | None:
    matches = [re.search(rf"{name}\s*:\s+(-?\d+\.\d+)", output) for name in _FIGURES]
    figures = [float(match[1]) for match in matches if match]
    if len(figures) < len(_FIGURES):
        return None
    divergence, agreement, perplexity, reference = figures
    quality = Quality(max(divergence, 0), agreement / 100, perplexity, reference, tokens)
    error = re.search(r"Mean\s+KLD\s*:\s+\S+\s+\S+\s+(\d+\.\d+)", output)
    return replace(quality, kl_error=float(error[1])) if error else quality


def why_it_failed(output: str) -> str:
    """Describes the failure. There may be no error line: on a busy machine it can exit too soon."""
    said = out_of_memory_error(output) or first_error(output) or "it gave no figures, and no error"
    return f"llama-perplexity failed ({said})"
