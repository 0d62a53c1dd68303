"""The things that can happen in a search. A history is a list of them, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tuner.core.config import Config, LossyParts
from tuner.core.events import Estimated
from tuner.core.measurement import Measurement, Outcome, Quality
from tuner.core.profile import Cliff, Skipped, Step, Trial
from tuner.core.timing import Reference, by_request
from tuner.predict.forecast import Forecast
from tuner.search.budget import Cut, Pace


@dataclass(frozen=True)
class Launch:
    """A trial as it was measured, before anything was held against it."""

    trial: Trial
    pace: Pace | None  # None unless it worked, and timed a request


@dataclass(frozen=True)
class Fault:
    """A launch seemed to work, and a comparison with another one shows that it did not."""

    trial: int
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Yardstick:
    """The launch that trials are timed against: the baseline's, unless that does not work."""

    measurement: Measurement
    reference: Reference  # its samples of the requests that every trial times
    searched: int  # how many requests a trial sends, from the front of the workload


@dataclass(frozen=True)
class Seen:
    """The search has looked at this many requests, so the confirmation must use later ones."""

    requests: int


@dataclass(frozen=True)
class FreeVram:
    """Other programs have taken or given back memory."""

    gpu: str
    free_bytes: int


@dataclass(frozen=True)
class Score:
    parts: LossyParts
    quality: Quality | str  # or why it could not be scored


@dataclass(frozen=True)
class PassedOver:
    """Why a drafter, by its name, or a quant, by its path, was not launched."""

    what: str
    why: str


@dataclass(frozen=True)
class Untried:
    """A promising config for which there was no time."""

    config: Config


@dataclass(frozen=True)
class Finalist:
    """The confirmation begins to race this config against the baseline."""

    config: Config


@dataclass(frozen=True)
class Pair:
    """Two launches of the confirmation, of which the finalist's may have more requests."""

    baseline: Measurement
    finalist: Measurement

    @classmethod
    def of(cls, baseline: Measurement, finalist: Measurement) -> "Pair | None":
        """Less the requests that one of them refused. None if they have none in common."""
        ours = tuple(s for s in finalist.samples if s.request not in baseline.refusals)
        theirs = tuple(s for s in baseline.samples if s.request in by_request(ours))
        if not theirs:
            return None
        return cls(replace(baseline, samples=theirs), replace(finalist, samples=ours))


@dataclass(frozen=True)
class LastLook:
    """A race has run out of time or of prompts, and is judged on what it has."""

    finalist: Config


@dataclass(frozen=True)
class Note:
    text: str
    is_private: bool = False  # it names the user's files or database, so reports leave it out


class Mark(Enum):
    INTERRUPTED = auto()
    PROOFS_RAN_OUT = auto()  # a leader was ruled out late, and its successor is not proved


Entry = (
    Launch | Fault | Yardstick | Seen | FreeVram | Score | PassedOver | Untried | Finalist | Pair
) | (LastLook | Note | Mark | Cut | Forecast | Estimated | Skipped | Cliff)


@dataclass(frozen=True)
class Finished:
    """What is saved of a launch for resuming: it, and what was known then that no launch shows."""

    step: Step
    measurement: Measurement
    seen: int = 0  # how many of the requests the search had looked at
    scores: tuple[tuple[LossyParts, Quality], ...] = ()


Sitting = Sequence[Finished]  # what one process measured, in order


@dataclass(frozen=True)
class Sequel:
    """What is taken over from a run that ended unconfirmed."""

    finalist: Config | None
    launches: Sitting = ()  # none if anything has changed since
    last_looks: int = 0
