"""The result of `compare`. Field names are those of its JSON: see docs/reference.md."""

from dataclasses import dataclass

from tuner.core.profile import Speed, Speedup


@dataclass(frozen=True)
class Entrant:
    """One command of a comparison. One that did not run has an `error`, and no figures."""

    argv: list[str]
    env: dict[str, str]
    build: str | None = None
    differences: tuple[str, ...] = ()  # from the other commands, without what may be private
    error: str | None = None
    speedup: Speedup | None = None  # against the first command that ran
    speed: Speed | None = None
    first_token_seconds: float | None = None
    vram_bytes: int | None = None
    ram_bytes: int | None = None
    context_tokens: int | None = None
    slots: int | None = None


@dataclass(frozen=True)
class Comparison:
    commands: list[Entrant]  # in the order given
    fastest: int | None  # an index into `commands`; None for a tie
    verdict: str
    warnings: list[str]  # where the commands do not do the same job
    goal: str
    model: str
    machine: str
    workload: str
    depth_tokens: int
    rounds: int
    requests: int
    elapsed_seconds: float
