"""Launches configs on a bench, and is the only thing that adds to a search's history.

The *bench* starts the server and times its requests, and the *brief* says what the search is asked
to do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tuner.core.command import Command
from tuner.core.config import Config
from tuner.core.events import (
    Leading,
    Noted,
    OnEvent,
    TrialAmended,
    TrialFinished,
    TrialStarted,
    Working,
)
from tuner.core.machine import GpuUse
from tuner.core.measurement import DepthGoal, Measurement, Outcome, Quality, Sample
from tuner.core.profile import Skipped, Step, Trial
from tuner.core.protocols import Bench, Judge, Limits, Tracer
from tuner.core.request import Request
from tuner.core.timing import Reference, speed_of, speed_over_all
from tuner.core.units import size
from tuner.search.budget import Pace
from tuner.search.cutting import marked
from tuner.search.decide.eligibility import judged_trials
from tuner.search.decide.ranking import leader
from tuner.search.decide.verdict import Lead, lead_in
from tuner.search.entries import Entry, Finished, FreeVram, Launch, Note
from tuner.search.headroom import WAVERING_BYTES
from tuner.search.history import Brief, History
from tuner.search.learning import predicted_seconds


class Runner:
    """Holds a search's history, and reports what happens to `on_event`.

    `on_launch` gets each new launch, to save it for resuming.

    `spell` gives a config's command. With it, the best one so far is announced as it changes.
    """

    def __init__(
        self,
        brief: Brief,
        bench: Bench,
        tracer: Tracer | None = None,
        judge: Judge | None = None,
        on_event: OnEvent = lambda event: None,
        on_launch: Callable[[Finished], None] = lambda finished: None,
        spell: Callable[[Config], Command] | None = None,
    ) -> None:
        self.brief, self.space, self.history = brief, brief.space, History(brief)
        self.baseline, self.budget, self.machine = brief.baseline, brief.budget, brief.machine
        self.bench, self.tracer, self.judge = bench, tracer, judge
        self.on_event, self.on_launch, self._spell = on_event, on_launch, spell
        self._announced: Lead | None = None

    @property
    def reference(self) -> Reference:
        return self.history.reference

    @property
    def trials(self) -> Sequence[Trial]:
        return judged_trials(self.history)

    def add(self, *entries: Entry) -> None:
        """Lengthen the history, and tell of each trial that is new or now reads differently."""
        before, self.history = self.trials, self.history.plus(*entries)
        for trial in self.trials[len(before) :]:
            self.on_event(TrialFinished(trial))
        for old, new in zip(before, self.trials, strict=False):
            if old != new:
                self.on_event(TrialAmended(new))

    def begin(self, work: TrialStarted | Working) -> None:
        """Announces the work, after first announcing the best config if that has changed."""
        if self._spell and (lead := lead_in(self.history)) and lead != self._announced:
            self._announced = lead
            self.on_event(Leading(self._spell(lead.config), lead.gain, lead.is_confirmed))
        self.on_event(work)

    def launch(
        self,
        step: Step,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool] = lambda samples: True,
        depth: DepthGoal | None = None,
    ) -> Measurement:
        """Launches a config, but adds no trial to the history.

        The caller checks the replies, and then passes the measurement to `record`.
        """
        self.begin(TrialStarted(step, config))
        allowed: dict[str, int] = {}

        def shorten(request: Request) -> Request:
            allowed[request.id] = (sent := limits.shorten(request)).max_tokens
            return sent

        watched = replace(limits, shorten=shorten)
        measured = self.bench.measure(config, requests, watched, keep_going, depth)
        self._notice_other_programs(measured.gpus)
        measured = marked(measured, requests, allowed, self.history.whole_tokens)
        usual = self.history.yardstick.measurement.abilities
        lost = [each for each, works in measured.abilities.items() if usual.get(each) and not works]
        if lost and config != self.baseline and measured.outcome is Outcome.OK:
            return replace(measured, outcome=Outcome.BAD_OUTPUT, reason=f"it breaks {lost[0]}")
        return measured

    def record(
        self, step: Step, measured: Measurement, reference: Reference, *, is_new: bool = True
    ) -> Trial:
        """Adds a trial, timed against `reference`. `is_new` is False for a resumed launch."""
        history, samples, gpus = self.history, measured.samples, measured.gpus
        is_comparable = any(sample.request in reference for sample in samples)
        speed = speed_of([samples], reference) if is_comparable else None
        if speed and step is Step.FRONT:
            speed = speed_over_all(speed, samples, reference, self._most_alike(measured))
        trial = Trial(
            number=len(history.launches) + 1,
            step=step,
            config=measured.config,
            argv=list(measured.argv),
            outcome=measured.outcome,
            reason=measured.reason,
            speed=speed,
            ram_bytes=measured.peak_ram_bytes,
            vram_bytes=sum(use.peak_bytes for use in gpus) if gpus else None,
            elapsed_seconds=measured.elapsed_seconds,
            samples=list(samples),
            gpus=list(gpus),
            depth=measured.depth,
            excluded=None,
            log=measured.log,
            predicted_seconds=predicted_seconds(history, measured) if is_new else None,
        )
        if is_new:
            scores = [(of, q) for of, q in history.qualities.items() if isinstance(q, Quality)]
            self.on_launch(Finished(step, measured, history.seen, tuple(scores)))
        has_worked = measured.outcome is Outcome.OK and samples
        whole = {sample.request for sample in samples if not sample.natural_tokens}
        replies = {request: text for request, text in measured.replies.items() if request in whole}
        pace = Pace.of(measured, whole=True) if has_worked else None
        self.add(Launch(trial, pace, replies, measured.stops))
        return self.trials[-1]

    def note(self, text: str, *, is_private: bool = False) -> None:
        self.add(Note(text, is_private))
        self.on_event(Noted(text))

    def skip(self, what: str, why: str) -> None:
        """Records that `what` was skipped.

        The user gets a note only for the first of each `why`.
        """
        skipped = self.history.every(Skipped)
        if why not in (each.why for each in skipped):
            self.note(f"Skipping {what}: {why}.", is_private=True)
        if what not in (each.what for each in skipped):
            self.add(Skipped(what, why))

    def leave_out(self, refusals: Mapping[str, str]) -> None:
        for request, error in refusals.items():
            self.skip(f"workload {request}", f"the server refused it ({error})")

    def _most_alike(self, measured: Measurement) -> Sequence[Sample]:
        """Returns the samples of a whole trial whose drafters gain on the same requests.

        A reply that is cut short shows little of a drafter's gain, so it is set against the
        baseline's.
        """
        best = leader(self.history)
        is_whole = not any(sample.natural_tokens for sample in measured.samples)
        sorts = [drafter.is_ngram for drafter in measured.config.drafters]
        if best and is_whole and [drafter.is_ngram for drafter in best.config.drafters] == sorts:
            return best.samples
        return list(self.reference.values())

    def _notice_other_programs(self, uses: Sequence[GpuUse]) -> None:
        for gpu, use in zip(self.machine.gpus, uses, strict=False):
            if (free := use.free_before_bytes) is None:
                continue
            taken = self.history.headroom.free_now.get(gpu.name, gpu.free_bytes) - free
            # What a desktop gives back in small amounts, it will soon take again.
            has_wavered = gpu.name in self.history.headroom.free_now
            is_news = taken >= WAVERING_BYTES or -taken >= max(WAVERING_BYTES, gpu.reserve_bytes)
            if is_news:
                self.note(
                    f"Other programs now hold {size(abs(taken))} {'more' if taken > 0 else 'less'} "
                    f"of {gpu.name}, which changes what fits. Tune with them as they are in daily "
                    f"use."
                )
            if is_news or taken > (0 if has_wavered else gpu.reserve_bytes):
                self.add(FreeVram(gpu.name, free))
