"""Everything that an expert may change in a home's command, and how build 9222 spells it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.homes.home import Home
from benchmarks.twin.models import model_of

MTP = "draft-mtp"
_CACHES = [(kind, kind) for kind in ("f16", "q8_0", "q5_0", "q4_0")]
_CACHES += [("q8_0", "q4_0"), ("q5_0", "q4_0")]


@dataclass(frozen=True)
class Setting:
    """The defaults are lean, so that a climb starts with room for its drafters."""

    quant: str
    drafter: str | None  # MTP, or a draft model's file
    threads: int
    cache: tuple[str, str] = ("q8_0", "q8_0")
    has_flash_attention: bool = True
    micro_batch: int = 256
    is_mapped: bool = True
    depth: int = 3
    p_min: float = 0
    is_draft_on_gpu: bool = True
    draft_cache: str = "q8_0"
    ngram: str | None = "ngram-mod"
    lookup: int = 16
    length: int = 31
    least: int = 4  # of ngram-mod's drafts


class Lever(NamedTuple):
    field: str
    values: Sequence[Any]
    patience: int = 99  # how many values in a row may gain nothing, going either way
    changes_drafts: bool = False


def levers_of(home: Home) -> list[Lever]:
    """The n-gram drafter's settings come before the choice to drop it."""
    kinds = ("ngram-simple", "ngram-mod", "ngram-map-k", "ngram-map-k4v", "ngram-cache", None)
    levers = [
        Lever("quant", home.quants),
        Lever("cache", _CACHES),
        Lever("micro_batch", (32, 64, 128, 256, 512, 1024, 2048, 4096), 2),
        Lever("threads", range(1, home.machine.cores + 1), 1),
        Lever("is_mapped", (True, False)),
        Lever("has_flash_attention", (True, False)),
        Lever("depth", (1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 23), 2, changes_drafts=True),
        Lever("p_min", (0, 0.4, 0.6, 0.75, 0.9), 2, changes_drafts=True),
        Lever("is_draft_on_gpu", (True, False)),
        Lever("draft_cache", ("f16", "q8_0")),
        Lever("lookup", (3, 4, 6, 8, 12, 16, 24, 32), 1, changes_drafts=True),
        # With the token before it, each of the longer ones fills whole tiles.
        Lever("length", (2, 4, 7, 15, 23, 31, 47, 63, 95, 127), 2, changes_drafts=True),
        Lever("least", (1, 4, 12, 24, 48), 1, changes_drafts=True),
        Lever("ngram", kinds, changes_drafts=True),
    ]
    return [each for each in levers if home.goal != "first-token" or not each.changes_drafts]


def drafters_of(home: Home) -> list[str | None]:
    if home.goal == "first-token":
        return [None]
    has_head = model_of(home.quants[0]).is_hybrid
    return [*([MTP] if has_head else []), *([home.draft] if home.draft else []), None]


def top_rung(home: Home) -> int:
    """Rung n puts n layers, or n layers' experts, on the first card."""
    model = model_of(home.quants[0])
    return model.blocks + model.is_hybrid + (not model.experts)


def flags_of(home: Home, setting: Setting, rung: int) -> list[str]:
    """What the first card does not take goes to the second, or else to RAM."""
    top, words = top_rung(home), [f"-m {setting.quant}.gguf {home.serving} -fit off"]
    is_alone = len(home.machine.cards) == 1
    if rung == top:
        words.append("-ngl 99" if is_alone else "-ngl 99 -dev CUDA0")
    elif not is_alone:
        words.append(f"-ngl 99 -ts {rung},{top - rung}")
    elif model_of(setting.quant).experts:
        words.append(f"-ngl 99 -ncmoe {top - rung}")
    else:
        words.append(f"-ngl {rung}")
    is_draft_in_ram = setting.drafter not in (None, MTP) and not setting.is_draft_on_gpu
    if (rung < top and is_alone) or is_draft_in_ram:
        words.append(f"-t {setting.threads} -tb {home.machine.cores}")
        words.append("" if setting.is_mapped else "--no-mmap")
    cache = setting.cache if setting.has_flash_attention else (setting.cache[0], "f16")
    words.append(f"-fa {'on' if setting.has_flash_attention else 'off'}")
    words.append("-ctk {} -ctv {}".format(*cache))
    words.append(f"-ub {setting.micro_batch} -b {max(setting.micro_batch, 2048)}")
    return shlex.split(" ".join([*words, *_drafting(setting, is_alone)]))


def _drafting(setting: Setting, is_alone: bool) -> list[str]:
    kinds, words = [], []
    if ngram := setting.ngram:
        kinds.append(ngram)
        if ngram == "ngram-mod":
            words += [f"--spec-{ngram}-n-match {setting.lookup}"]
            words += [f"--spec-{ngram}-n-max {setting.length}"]
            words += [f"--spec-{ngram}-n-min {min(setting.least, setting.length)}"]
        elif ngram != "ngram-cache":
            words += [f"--spec-{ngram}-size-n {setting.lookup}"]
            words += [f"--spec-{ngram}-size-m {setting.length}"]
    if setting.drafter == MTP:  # which this build drafts to its full depth, whatever the p-min
        kinds.append(MTP)
        words.append(f"--spec-draft-n-max {setting.depth} --spec-draft-p-min 0")
    elif setting.drafter:
        kinds.append("draft-simple")
        words.append(f"-md {setting.drafter}.gguf -ngld {99 if setting.is_draft_on_gpu else 0}")
        words.append("" if is_alone else "-devd CUDA0")
        words.append(f"--spec-draft-n-max {setting.depth} --spec-draft-p-min {setting.p_min}")
    if setting.drafter and setting.has_flash_attention:
        words.append(f"-ctkd {setting.draft_cache} -ctvd {setting.draft_cache}")
    return [f"--spec-type {','.join(kinds)}", *words] if kinds else []
