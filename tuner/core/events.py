"""Progress, as told to an `on_event` callback. Callbacks should ignore kinds they do not know."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tuner.core.command import Command
from tuner.core.config import Config
from tuner.core.profile import Overview, Step, Trial


@dataclass(frozen=True)
class Planned:
    overview: Overview
    budget_seconds: float | None


@dataclass(frozen=True)
class Estimated:
    """The baseline (the starting command) is measured, so the length of the run is estimated."""

    total_seconds: float
    remaining_seconds: float
    requests_per_trial: int


@dataclass(frozen=True)
class Working:
    """The run has begun work other than a trial, which may take minutes too."""

    what: str
    why: str


@dataclass(frozen=True)
class Proposed:
    """The search has chosen its next trial."""

    gain: float | None  # how many times as fast as the best so far it is predicted to be
    remaining_seconds: float  # a new estimate


@dataclass(frozen=True)
class Leading:
    """What would be recommended if the run ended now."""

    command: Command
    # The speed-up over the baseline. None for the baseline itself, or if the baseline fails.
    gain: float | None
    is_confirmed: bool


@dataclass(frozen=True)
class TrialStarted:
    step: Step
    config: Config


@dataclass(frozen=True)
class TrialFinished:
    trial: Trial


@dataclass(frozen=True)
class TrialAmended:
    """A later launch changed what an earlier one means, as when it shows that memory spilled."""

    trial: Trial


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Saved:
    path: Path
    known_as: str  # for other commands: its name, or its path if the name keeps an earlier answer


Event = (
    Planned
    | Estimated
    | Working
    | Proposed
    | Leading
    | TrialStarted
    | TrialFinished
    | TrialAmended
    | Noted
    | Saved
)
OnEvent = Callable[[Event], None]


Say = Callable[[str], None]
