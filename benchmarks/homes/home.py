"""A home is a machine, the model files on it, its owner's command and their prompts."""

import shlex
from dataclasses import dataclass, replace

from benchmarks.homes.prompts import Body, after_notes, make_prompts
from benchmarks.twin.machine import LAPTOP, RTX_3060, RTX_3090, RTX_5060_TI, Card, Machine

_OWN_PROMPTS, _UNSEEN_PROMPTS = 30, 30


@dataclass(frozen=True)
class Home:
    name: str
    machine: Machine
    quants: tuple[str, ...]  # of one model; the owner runs the first
    serving: str  # the flags for context and slots, which no answer may change
    flags: str  # the owner's other flags
    prompts: str
    draft: str | None = None  # a draft model that lies beside the quants
    max_kld: float = 0.08
    max_vram_gib: float | None = None
    concurrency: int = 1  # 1, or equal to -np
    goal: str = "time"
    depth_tokens: int = 0  # of other text before each prompt

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.quants, self.draft) if self.draft else self.quants

    @property
    def command(self) -> list[str]:
        """The owner's flags. As in every command of a home, files are named from its folder."""
        return shlex.split(f"-m {self.quants[0]}.gguf {self.serving} {self.flags}")

    @property
    def own_prompts(self) -> list[Body]:
        return make_prompts(self.prompts, _OWN_PROMPTS, f"{self.name} own")

    @property
    def unseen_prompts(self) -> list[Body]:
        """With whatever the home's depth and goal make of them."""
        prompts = make_prompts(self.prompts, _UNSEEN_PROMPTS, f"{self.name} unseen")
        if self.goal == "first-token":
            prompts = [body | {"max_tokens": 1} for body in prompts]
        return [after_notes(body, self.depth_tokens) for body in prompts]


def _mtp(depth: int) -> str:
    return f"--spec-type draft-mtp --spec-draft-n-max {depth}"


_Q8_CACHE, _MIXED = "-ctk q8_0 -ctv q8_0", "edits and questions"
_9B, _27B = ("qwen-9b-Q4_K_M",), ("qwen-27b-Q4_K_M",)
_TEN = (
    Home("agent", Machine((RTX_3090,), 1), _27B, "-c 32768", "-ngl 99", "agent"),
    Home(
        "forum",
        Machine((RTX_3090,), 2),
        ("qwen-27b-Q5_K_M",),
        "-c 49152 -np 1",
        f"-ngl 99 {_Q8_CACHE} {_mtp(6)}",
        _MIXED,
    ),
    Home(
        "cache",
        Machine((RTX_3090._replace(mib=12288),), 3),
        ("llama-14b-Q4_K_M",),
        "-c 24576 -np 1",
        "",
        "questions",
        draft="llama-1b-Q8_0",
    ),
    Home("experts", Machine((RTX_3060,), 4), ("qwen-35b-a3b-Q4_K_M",), "-c 65536", "", "documents"),
    Home(
        "slow-disk",
        Machine((RTX_3090,), 5, disk_gb_per_second=0.5),
        _27B,
        "-c 16384 -np 1",
        "-ngl 99",
        _MIXED,
    ),
    Home(
        "tight",
        Machine((RTX_5060_TI,), 6),
        ("gemma-27b-Q4_K_M", "gemma-27b-IQ4_XS", "gemma-27b-Q3_K_M"),
        "-c 16384 -np 1",
        "",
        "edits",
        draft="gemma-1b-Q8_0",
        max_kld=0.1,
    ),
    Home(
        "laptop",
        Machine((LAPTOP,), 7, desktop_mib=1500, desktop_swing_mib=100, spill_mib=16000),
        _9B,
        "-c 32768 -np 1",
        f"-ngl 99 {_mtp(4)}",
        "questions",
    ),
    Home(
        "uneven",
        Machine((RTX_3090, Card(12288, 200, 12)), 8),
        _9B,
        "-c 8192 -np 1",
        "-ngl 99",
        "questions",
    ),
    Home(
        "capped",
        Machine((RTX_3060,), 9),
        _9B,
        "-c 16384",
        f"-ngl 99 -ub 2048 {_Q8_CACHE} {_mtp(2)}",
        _MIXED,
        max_vram_gib=7,
    ),
    Home(
        "team",
        Machine((RTX_3090,), 10),
        ("qwen-9b-Q8_0",),
        "-c 32768 -np 4",
        "-ngl 99",
        _MIXED,
        concurrency=4,
    ),
)
HOMES = {home.name: home for home in _TEN}
# For other questions, and another kind of machine. Their references are stored with the ten's.
_DEEP = Home(
    "deep",
    Machine((RTX_3090,), 11),
    ("llama-14b-Q4_K_M",),
    "-c 36864 -np 1",
    "-ngl 99",
    _MIXED,
    draft="llama-1b-Q8_0",
    depth_tokens=32768,
)
_PROMPT = replace(HOMES["experts"], name="experts-first-token", goal="first-token")
_UNIFIED = Home(
    "unified",
    Machine(
        (Card(16384, 220, 12),),
        12,
        desktop_mib=0,
        pool_mib=24576,
        ram_gb_per_second=110,
        pcie_gb_per_second=110,
    ),
    ("llama-14b-Q4_K_M",),
    "-c 40960 -np 1",
    "",
    _MIXED,
    draft="llama-1b-Q8_0",
)
OTHER_HOMES = {home.name: home for home in (_DEEP, _PROMPT, _UNIFIED)}
