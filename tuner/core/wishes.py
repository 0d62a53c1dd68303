"""What the user asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.core.command import Command
from tuner.core.goal import Goal
from tuner.core.units import parse_tokens

StrPath = str | os.PathLike[str]
DEFAULT_MAX_KLD = 0.08


@dataclass(frozen=True)
class Wishes:
    """The arguments of `tuner.tune`, which documents them.

    The last three fields are not among those arguments, and are set internally.
    """

    model: StrPath | None = None
    workload: StrPath | None = None
    budget: str | float | None = "auto"
    server: StrPath | None = None
    from_command: str | None = None
    ctx: int | str | None = None
    concurrency: int = 1
    space: StrPath | None = None
    pinned: Sequence[str] = ()
    name: str | None = None
    seed: int = 0
    storage: str | None = field(default=None, repr=False)  # it may hold a password
    vram_reserve: str | int | None = None
    max_vram: str | int | None = None
    before: str | None = None
    after: str | None = None
    models_dirs: Sequence[StrPath] = ()
    max_kld: float = DEFAULT_MAX_KLD
    keep_quant: bool = False
    reply_tokens: int | None = None
    depth: int | str | None = None
    goal: str = Goal.TIME
    saved: Command | None = None  # in a retune, the saved command that `from_command` was made from
    is_unattended: bool = False
    dry_run: bool = False

    @property
    def wants_the_longest_context(self) -> bool:
        return str(self.ctx).lower() == "max"

    @property
    def context_tokens(self) -> int | None:
        stated = None if self.wants_the_longest_context else self.ctx
        return parse_tokens("--ctx", stated, ", or max")

    @property
    def depth_tokens(self) -> int:
        return 0 if self.depth in (0, "0") else parse_tokens("--depth", self.depth) or 0


def path_text(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)
