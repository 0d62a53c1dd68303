"""The things that can happen in a search. A history is a list of them, in order.

The *baseline* is the command that the run starts from. The *leader* is the best config so far, and
the *finalist* is the one that races the baseline in the final *confirmation*.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from tuner.core.config import Config, LossyParts
from tuner.core.events import Estimated
from tuner.core.measurement import Batch, Measurement, Outcome, Quality, Sample, Stop
from tuner.core.profile import Cliff, Skipped, Step, Trial
from tuner.core.timing import Reference
from tuner.predict.forecast import Forecast
from tuner.predict.ladder import Lessons
from tuner.predict.replay import Replay
from tuner.search.budget import Pace
from tuner.search.space.choices import Choice


@dataclass(frozen=True)
class Launch:
    """A trial as it was measured, before any later entry amended it or ruled it out."""

    trial: Trial
    # At the length of whole replies. None unless the launch worked and timed a request.
    pace: Pace | None
    replies: Mapping[str, str] = field(default_factory=dict, repr=False)  # only those not cut short
    stops: Mapping[int, Sample] = field(default_factory=dict)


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


@dataclass(frozen=True, eq=False)
class Traced:
    """What the one untimed launch of the search gave. All empty if there was no time for it."""

    config: Config
    replays: Sequence[Replay] = ()
    batches: Sequence[Batch] = ()
    samples: Sequence[Sample] = ()  # for their counts of drafted and accepted tokens


@dataclass(frozen=True, eq=False)
class Fit:
    """The timing models, as fitted to the launches so far."""

    forecast: Forecast
    # By config: its measured time over the predicted one, less what launch noise can explain.
    excesses: Mapping[Config, float]
    # By trial number: the factor that turns its measured time into one for the whole workload,
    # without that launch's noise.
    corrections: Mapping[int, float]


@dataclass(frozen=True)
class Elsewhere:
    """A trial that was made by another machine, which shares this run's Optuna study."""

    choice: Choice
    rung: int
    # The logarithm of its time over that machine's baseline's. None unless it has finished.
    log_time: float | None
    is_sound: bool
    is_held: bool = True  # False once that machine has given it up, or died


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
        """Pairs two launches, leaving out the requests that either refused.

        Returns None if they have no request in common.
        """
        ours = tuple(s for s in finalist.samples if s.request not in baseline.refusals)
        lengths = {sample.request: sample.reply_tokens for sample in ours}
        theirs = tuple(
            # A reply that the baseline cut counts at the length of the finalist's.
            replace(s, natural_tokens=lengths[s.request]) if s.natural_tokens else s
            for s in baseline.samples
            if s.request in lengths
        )
        if not theirs:
            return None
        return cls(replace(baseline, samples=theirs), replace(finalist, samples=ours))


@dataclass(frozen=True)
class LastLook:
    """A race has run out of time or of prompts, and is judged on what it has."""

    finalist: Config


@dataclass(frozen=True)
class Itinerary:
    """The context depths at which the baseline and the recommended config are both timed."""

    stops: tuple[Stop, ...]


@dataclass(frozen=True)
class Note:
    text: str
    is_private: bool = False  # it names the user's files or database, so reports leave it out


class Mark(Enum):
    INTERRUPTED = auto()
    PROOFS_RAN_OUT = auto()  # a leader was ruled out late, so the next had no full-context test


Entry = (
    Launch | Fault | Yardstick | Seen | FreeVram | Score | Traced | Untried | Finalist | Pair
) | (LastLook | Itinerary | Note | Mark | Fit | Elsewhere | Estimated | Skipped | Cliff)


@dataclass(frozen=True)
class Finished:
    """A launch as it is saved for resuming, with what the search knew that no launch shows."""

    step: Step
    measurement: Measurement
    seen: int = 0  # how many of the requests the search had looked at
    scores: tuple[tuple[LossyParts, Quality], ...] = ()


Sitting = Sequence[Finished]  # the launches of one spectune process, in order


@dataclass(frozen=True)
class Sequel:
    """What a run takes over from an earlier one.

    The earlier run either ended with an unconfirmed verdict, or chose the context for `--ctx max`.
    """

    finalist: Config | None
    launches: Sitting = ()  # none if anything has changed since
    last_looks: int = 0
    entries: Sequence[Entry] = ()  # the history entries that hold for any context size
    lessons: Lessons = field(default_factory=dict)
