"""Predicts each drafter's time, as a share of the time without one. Every trial refines it."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.config import Config, Drafter
from tuner.core.measurement import Sample, Trace
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE, comparable_seconds, relative_time, seconds_per_token
from tuner.predict.curves import Curve, fit_curve
from tuner.predict.replay import Replay, Steps, can_replay, forgets, remembers, together
from tuner.search.run import RETAKEN, Run

Drafters = tuple[Drafter, ...]

# Checking a draft needs logits for every token, which the timed batches of prompt did not.
_FIRST_CHECKING_COST, _LEAST_CHECKING_COST, _MOST_CHECKING_COST = 1.2, 0.4, 4
_WEIGHT_OF_FIRST = 0.1  # as a share of the tokens replayed
_ALIKE = 0.2  # a live reply whose counts differ from the replay's by more had other text
_BELIED_AT = 2
_LEAST_BATCHES = 5
# A measurement is moved half way to its prediction, but no further than launches vary.
_MOST_SMOOTHING = 1.04
# For an n-gram drafter that cannot be replayed, this shows how far the timed prompts flatter it.
_STAND_IN = Drafter("ngram-mod", lookup=4, n_max=8, n_min=1)


class Forecast:
    """For the quant and the runtime of `plain`, a trial without a drafter."""

    def __init__(self, run: Run, plain: Trial, trace: Trace) -> None:
        self._run, self._plain = run, plain
        self._token_seconds = seconds_per_token(plain.samples) or 1
        seconds = comparable_seconds(plain.samples, run.reference)
        self._decoding_share = 1 - min(_outside_decoding(plain.samples) / sum(seconds.values()), 1)
        limits = {request.id: request.max_tokens for request in run.requests}
        self._replays = [
            Replay(each, limits[each.request], run.cutter.natural_tokens, before)
            for before, each in zip([None, *trace.transcripts], trace.transcripts, strict=False)
            if len(each.reply) > 1
        ]
        self._batches = sorted(trace.batch_seconds.items())
        if len(self._batches) < _LEAST_BATCHES:  # then each further token costs one of prefill
            rate = (plain.speed and plain.speed.prefill_tokens_per_second) or math.inf
            self._batches = [(1, self._token_seconds), (1025, self._token_seconds + 1024 / rate)]
        self._checking_cost = _FIRST_CHECKING_COST
        self._curves: dict[object, Curve] = {}
        self._prefill: dict[object, float] = {}
        self._played: dict[tuple[Drafter, bool], Steps] = {}
        self._shares: dict[tuple[Drafters, bool], float | None] = {}

    @property
    def can_tell(self) -> bool:
        return bool(self._replays or self._curves)

    def share(self, drafters: Drafters, *, timed_only: bool = False) -> float | None:
        """Over every traced request, or over what trials time. None if it cannot be told."""
        if (key := (drafters, timed_only)) not in self._shares:
            is_known = all(drafter.is_ngram or _has_fixed_depth(drafter) for drafter in drafters)
            self._shares[key] = self._share(drafters, Curve.cost, timed_only) if is_known else None
        return self._shares[key]

    def hoped_share(self, drafters: Drafters, *, timed_only: bool = False) -> float | None:
        """As `share`, but a p-min is taken to save half of what it possibly could."""
        known = self.share(drafters, timed_only=timed_only)
        return known or self._share(drafters, Curve.hoped_cost, timed_only)

    def _share(
        self, drafters: Drafters, cost_of: Callable[[Curve, int], float | None], timed_only: bool
    ) -> float | None:
        cost, prefill = 1.0, 1.0
        for drafter in (each for each in drafters if not each.is_ngram):
            curve = self._curves.get(drafter.source)
            if curve is None or (modelled := cost_of(curve, drafter.n_max or 1)) is None:
                return None
            cost, prefill = modelled, self._prefill[drafter.source]
        for drafter in (each for each in drafters if each.is_ngram):
            if not (self._replays and can_replay(drafter)):
                return None
            if not (steps := self._play(drafter, timed_only)).tokens:
                return None
            cost = (steps.undrafted * cost + self._drafts_cost(steps)) / steps.tokens
        return self._decoding_share * cost + (1 - self._decoding_share) * prefill

    def _play(self, drafter: Drafter, timed_only: bool) -> Steps:
        if (key := (drafter, timed_only)) not in self._played:
            reference = self._run.reference
            replays = [r for r in self._replays if r.request in reference or not timed_only]
            self._played[key] = together([r.steps(drafter, whole=not timed_only) for r in replays])
        return self._played[key]

    def measured_share(self, trial: Trial) -> float | None:
        ours, plain = (relative_time(t.samples, self._run.reference) for t in (trial, self._plain))
        return ours / plain if ours and plain else None

    @property
    def trials(self) -> list[Trial]:
        """Those that differ from the plain one only in their drafters and placement."""
        return [
            trial
            for trial in self._run.trials
            if trial.step in (Step.BASELINE, Step.SEARCH)
            and trial.samples
            and trial.config.drafters
            if not trial.outcome.is_failure and trial.excluded != RETAKEN
            if bare(trial.config) == bare(self._plain.config)
        ]

    def learn(self) -> None:
        """Fit the trials so far, and set the corrections by which the run ranks them."""
        trials = self.trials
        self._check_replays(trials)
        self._fit_curves(trials)
        self._shares.clear()
        self._run.corrections.clear()
        for trial in trials:
            drafting, measured = trial.config.drafting, self.measured_share(trial)
            like = tuple(d if can_replay(d) or not d.is_ngram else _STAND_IN for d in drafting)
            everywhere, timed = (self.hoped_share(like, timed_only=t) for t in (False, True))
            if measured and everywhere and timed:
                halfway = (timed / measured) ** 0.5 if self.share(drafting) else 1
                smoothing = min(max(halfway, 1 / _MOST_SMOOTHING), _MOST_SMOOTHING)
                least = 1 if like != drafting or any(map(forgets, drafting)) else 0
                self._run.corrections[drafting] = max(everywhere / timed * smoothing, least)

    def _drafts_cost(self, steps: Steps) -> float:
        return steps.drafts.total() + self._checking_cost * self._extra_cost(steps)

    def _extra_cost(self, steps: Steps) -> float:
        """What the drafts add to the single tokens that their steps would have cost anyway."""
        one = self._batches[0][1]
        extra = sum((self._batch_seconds(k + 1) - one) * times for k, times in steps.drafts.items())
        return max(extra, 0) / self._token_seconds

    def _batch_seconds(self, tokens: int) -> float:
        batches = self._batches
        if tokens >= batches[-1][0]:
            return batches[-1][1] * tokens / batches[-1][0]
        above = max(bisect.bisect_right(batches, tokens, key=lambda batch: batch[0]), 1)
        (low, quick), (high, slow) = batches[above - 1 : above + 1]
        return quick + (slow - quick) * (tokens - low) / (high - low)

    def _check_replays(self, trials: Sequence[Trial]) -> None:
        """Drop replays that the launches belie; otherwise fit the cost of checking a draft."""
        replays = {replay.request: replay for replay in self._replays}
        pairs = [
            (sample, replays[sample.request].steps(drafter))
            for trial in trials
            if can_replay(drafter := trial.config.drafters[-1]) and not remembers(drafter)
            for sample in trial.samples
            if sample.request in replays
        ]
        unforeseen = sum(s.accepted_tokens - _BELIED_AT * steps.accepted for s, steps in pairs)
        if unforeseen > (TIE - 1) * sum(sample.generated_tokens for sample, _ in pairs):
            self._replays = []
        predicted = _WEIGHT_OF_FIRST * sum(replay.tokens for replay in self._replays)
        measured = predicted * _FIRST_CHECKING_COST
        for sample, steps in (pair for pair in pairs if _is_alike(*pair)):
            rounds = sample.generated_tokens - 1 - sample.accepted_tokens
            measured += sample.decode_seconds / self._token_seconds - rounds
            predicted += self._extra_cost(steps)
        if predicted:
            cost = measured / predicted
            self._checking_cost = min(max(cost, _LEAST_CHECKING_COST), _MOST_CHECKING_COST)

    def _fit_curves(self, trials: Sequence[Trial]) -> None:
        """Of a drafter that was placed in two ways, the faster launch counts."""
        by_source: dict[object, dict[int, Trial]] = {}
        for trial in sorted(trials, key=lambda t: self.measured_share(t) or 0, reverse=True):
            drafter, *others = trial.config.drafters
            if not others and not drafter.is_ngram and _has_fixed_depth(drafter):
                by_source.setdefault(drafter.source, {})[drafter.n_max or 1] = trial
        for source, launches in by_source.items():
            samples = {depth: trial.samples for depth, trial in launches.items()}
            if curve := fit_curve(samples, self._token_seconds):
                self._curves[source] = curve
                self._prefill[source] = fmean(map(self._prefill_share, samples.values()))

    def _prefill_share(self, samples: Sequence[Sample]) -> float:
        shared = {s.request for s in samples} & {s.request for s in self._plain.samples}
        ours, plain = (
            _outside_decoding([sample for sample in each if sample.request in shared])
            for each in (samples, self._plain.samples)
        )
        return ours / plain if plain else 1


def bare(config: Config) -> Config:
    """Its quant and runtime alone."""
    return replace(config, drafters=(), placement=None)


def _has_fixed_depth(drafter: Drafter) -> bool:
    return drafter.n_max is not None and drafter.p_min == 0


def _outside_decoding(samples: Sequence[Sample]) -> float:
    return sum(max(sample.seconds - sample.decode_seconds, 0) for sample in samples)


def _is_alike(sample: Sample, steps: Steps) -> bool:
    pairs = ((sample.drafted_tokens, steps.drafted), (sample.accepted_tokens, steps.accepted))
    return all(abs(live - played) <= _ALIKE * played + 1 for live, played in pairs)
