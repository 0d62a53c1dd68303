"""Predicts each drafter's time on the workload, as a share of the time without a drafter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from tuner.core.config import Drafter, Drafters
from tuner.core.measurement import Sample
from tuner.core.profile import Trial
from tuner.core.timing import TIE, Reference, comparable_seconds, relative_time, seconds_per_token
from tuner.predict.curves import Curve, fit_curve
from tuner.predict.machine import BatchTimes
from tuner.predict.replay import Replay, Steps, can_replay, forgets, remembers, together

# Checking a draft needs logits for every token, which the timed batches of prompt did not.
_FIRST_CHECKING_COST, _LEAST_CHECKING_COST, _MOST_CHECKING_COST = 1.2, 0.4, 4
_WEIGHT_OF_FIRST = 0.1  # as a share of the tokens replayed
_ALIKE = 0.2  # a live reply whose counts differ from the replay's by more had other text
_BELIED_AT = 2
_COPIED_BYTES_A_SECOND = 15e9  # a usual bus; the checking cost, which is fitted, corrects it
# A measurement is moved half way to its prediction, but no further than launches vary.
_MOST_SMOOTHING = 1.04
# For an n-gram drafter that cannot be replayed, this shows how far the timed prompts flatter it.
_STAND_IN = Drafter("ngram-mod", lookup=4, n_max=8, n_min=1)


@dataclass(frozen=True, eq=False)
class Forecast:
    """It holds for the quant and the runtime settings of `plain`, a trial without a drafter."""

    plain: Trial
    reference: Reference
    replays: Sequence[Replay]
    batches: BatchTimes
    state_bytes: float = 0  # a hybrid model's recurrent state, for one slot
    trials: Sequence[Trial] = ()  # those with a drafter that it was fitted to
    checking_cost: float = _FIRST_CHECKING_COST
    # For each model drafter, by its source: its curve, and its prefill time over the plain one's.
    curves: Mapping[object, tuple[Curve, float]] = field(default_factory=dict)
    _played: dict[tuple[Drafter, bool], Steps] = field(default_factory=dict)
    _shares: dict[tuple[Drafters, bool], float | None] = field(default_factory=dict, init=False)

    def fitted_to(self, trials: Sequence[Trial]) -> "Forecast":
        """`trials` differ from the plain one only in their drafters and placement."""
        replays, checking_cost = self._check_replays(trials)
        curves = {**self.curves, **self._fit_curves(trials)}
        return replace(
            self, trials=trials, replays=replays, checking_cost=checking_cost, curves=curves
        )

    @property
    def can_tell(self) -> bool:
        return bool(self.replays or self.curves)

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

    def measured_share(self, trial: Trial) -> float | None:
        ours, plain = (relative_time(t.samples, self.reference) for t in (trial, self.plain))
        return ours / plain if ours and plain else None

    @cached_property
    def corrections(self) -> Mapping[Drafters, float]:
        """What a trial's time is multiplied by, to stand for more prompts than were timed."""
        corrections = {}
        for trial in self.trials:
            drafting, measured = trial.config.drafting, self.measured_share(trial)
            like = tuple(d if can_replay(d) or not d.is_ngram else _STAND_IN for d in drafting)
            everywhere, timed = (self.hoped_share(like, timed_only=t) for t in (False, True))
            if measured and everywhere and timed:
                halfway = (timed / measured) ** 0.5 if self.share(drafting) else 1
                smoothing = min(max(halfway, 1 / _MOST_SMOOTHING), _MOST_SMOOTHING)
                least = 1 if like != drafting or any(map(forgets, drafting)) else 0
                corrections[drafting] = max(everywhere / timed * smoothing, least)
        return corrections

    @cached_property
    def _token_seconds(self) -> float:
        return seconds_per_token(self.plain.samples) or 1

    @cached_property
    def _decoding_share(self) -> float:
        seconds = sum(comparable_seconds(self.plain.samples, self.reference).values())
        return 1 - min(_outside_decoding(self.plain.samples) / seconds, 1)

    def _share(
        self, drafters: Drafters, cost_of: Callable[[Curve, int], float | None], timed_only: bool
    ) -> float | None:
        cost, prefill = 1.0, 1.0
        for drafter in (each for each in drafters if not each.is_ngram):
            curve, prefill = self.curves.get(drafter.source, (None, 1))
            if curve is None or (modelled := cost_of(curve, drafter.n_max or 1)) is None:
                return None
            cost = modelled
        for drafter in (each for each in drafters if each.is_ngram):
            if not (self.replays and can_replay(drafter)):
                return None
            if not (steps := self._play(drafter, timed_only)).tokens:
                return None
            drafts = steps.drafts.total() + self.checking_cost * self._extra_cost(steps)
            cost = (steps.undrafted * cost + drafts) / steps.tokens
        return self._decoding_share * cost + (1 - self._decoding_share) * prefill

    def _play(self, drafter: Drafter, timed_only: bool) -> Steps:
        if (key := (drafter, timed_only)) not in self._played:
            replays = [r for r in self.replays if r.request in self.reference or not timed_only]
            self._played[key] = together([r.steps(drafter, whole=not timed_only) for r in replays])
        return self._played[key]

    def _extra_cost(self, steps: Steps) -> float:
        """What the drafts add to the single tokens that their steps would have cost anyway."""
        extra = sum(self.batches.extra_seconds(k + 1) * times for k, times in steps.drafts.items())
        return max(extra + self._rewinding_seconds(steps), 0) / self._token_seconds

    def _rewinding_seconds(self, steps: Steps) -> float:
        """A hybrid model saves its state before each draft.

        After a miss it restores that, and decodes the accepted part again.
        """
        if not self.state_bytes:
            return 0
        copying = (steps.drafts.total() + steps.misses) * self.state_bytes / _COPIED_BYTES_A_SECOND
        again = 1 + round(steps.accepted_in_misses / max(steps.misses, 1))
        return copying + steps.misses * (self._token_seconds + self.batches.extra_seconds(again))

    def _check_replays(self, trials: Sequence[Trial]) -> tuple[Sequence[Replay], float]:
        """The replays, unless the launches drafted far more; and the cost of checking a draft."""
        replays = {replay.request: replay for replay in self.replays}
        pairs = [
            (sample, replays[sample.request].steps(drafter))
            for trial in trials
            if can_replay(drafter := trial.config.drafters[-1]) and not remembers(drafter)
            for sample in trial.samples
            if sample.request in replays
        ]
        unforeseen = sum(s.accepted_tokens - _BELIED_AT * steps.accepted for s, steps in pairs)
        if not replays or unforeseen > (TIE - 1) * sum(s.generated_tokens for s, _ in pairs):
            return (), self.checking_cost
        predicted = _WEIGHT_OF_FIRST * sum(replay.tokens for replay in self.replays)
        measured = predicted * _FIRST_CHECKING_COST
        for sample, steps in (pair for pair in pairs if _is_alike(*pair)):
            rounds = sample.generated_tokens - 1 - sample.accepted_tokens
            measured += sample.decode_seconds / self._token_seconds - rounds
            predicted += self._extra_cost(steps)
        cost = min(max(measured / predicted, _LEAST_CHECKING_COST), _MOST_CHECKING_COST)
        return self.replays, cost

    def _fit_curves(self, trials: Sequence[Trial]) -> dict[object, tuple[Curve, float]]:
        """Of a drafter that was placed in two ways, the faster launch counts."""
        by_source: dict[object, dict[int, Sequence[Sample]]] = {}
        for trial in sorted(trials, key=lambda t: self.measured_share(t) or 0, reverse=True):
            drafter, *others = trial.config.drafters
            if not others and not drafter.is_ngram and _has_fixed_depth(drafter):
                by_source.setdefault(drafter.source, {})[drafter.n_max or 1] = trial.samples
        return {
            source: (curve, fmean(map(self._prefill_share, launches.values())))
            for source, launches in by_source.items()
            if (curve := fit_curve(launches, self._token_seconds))
        }

    def _prefill_share(self, samples: Sequence[Sample]) -> float:
        shared = {s.request for s in samples} & {s.request for s in self.plain.samples}
        ours, plain = (
            _outside_decoding([sample for sample in each if sample.request in shared])
            for each in (samples, self.plain.samples)
        )
        return ours / plain if plain else 1


def _has_fixed_depth(drafter: Drafter) -> bool:
    return drafter.n_max is not None and drafter.p_min == 0


def _outside_decoding(samples: Sequence[Sample]) -> float:
    return sum(max(sample.seconds - sample.decode_seconds, 0) for sample in samples)


def _is_alike(sample: Sample, steps: Steps) -> bool:
    pairs = ((sample.drafted_tokens, steps.drafted), (sample.accepted_tokens, steps.accepted))
    return all(abs(live - played) <= _ALIKE * played + 1 for live, played in pairs)
