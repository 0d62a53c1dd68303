"""Fits the timing models to every launch, and predicts the time of any config with them.

The machine model (`machine`) gives the time of a batch, and the workload model (`rounds`) the
batches that a reply needs. Every config that is passed in must have its placement set, even if its
command leaves that to llama.cpp.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from tuner.core.config import Config, Learned
from tuner.core.goal import Goal
from tuner.core.machine import Machine
from tuner.core.measurement import Batch, Depth, Sample
from tuner.predict.beliefs import Beliefs, Draws, fit
from tuner.predict.machine import Rates, sized
from tuner.predict.replay import Replay
from tuner.predict.rounds import Generation, Luck, Replies, Rounds

# Standard deviations, as logarithms: of a whole launch's speed, and of what the models leave
# unexplained in each kind of measurement.
LAUNCH_NOISE, _DECODE_NOISE, _PREFILL_NOISE, _DEPTH_NOISE = 0.025, 0.01, 0.05, 0.15
_GPU_BATCH_NOISE, _CPU_BATCH_NOISE = 0.015, 0.06
_EASE_SPREAD = 0.5  # between prompts, in the log-odds that a model drafter guesses right
_WARMING_SECONDS = 300
_DEEP_TOKENS = 4096
_MOST_LUCK = 2.7  # in spreads
# Begins the name of a parameter that describes a single launch or request, and so is not saved for
# later runs.
_OF_ONE_LAUNCH = "launch "


@dataclass(frozen=True)
class Timed:
    """A launch that the models are fitted to."""

    number: int
    config: Config
    samples: Sequence[Sample]
    depth: Depth | None = None
    started_seconds: float = 0  # since the first launch
    # False for the untimed launch, and for one that may have spilled. Only its counts are used.
    has_true_times: bool = True


@dataclass(frozen=True, eq=False)
class Evidence:
    machine: Machine
    streams: int
    prompts: Sequence[Sample]  # the requests that stand for the workload's prompt and reply lengths
    launches: Sequence[Timed] = ()
    replays: Sequence[Replay] = ()
    batches: Sequence[tuple[Config, Batch]] = ()  # all timed in the same launch
    # Results from other machines: a config, the one that it was timed against there, and the
    # logarithm of the ratio of their times.
    ratios: Sequence[tuple[Config, Config, float]] = ()
    goal: Goal = Goal.TIME

    @property
    def noise(self) -> float:
        """The standard deviation of the logarithm of a launch's time.

        It grows with concurrency, since requests that share batches also vary with the order in
        which they arrive.
        """
        return LAUNCH_NOISE * math.sqrt(self.streams)

    @property
    def most_luck(self) -> float:
        """The largest factor by which noise is taken to change a launch's time.

        Any difference from the prediction beyond it is put down to the config.
        """
        return math.exp(_MOST_LUCK * self.noise)

    @cached_property
    def replies(self) -> Replies:
        return Replies([(replay, None) for replay in self.replays])

    @cached_property
    def reply_tokens(self) -> float:
        lengths = {sample.request: sample.reply_tokens - 1 for sample in self.prompts}
        return fmean((lengths | {r.request: r.tokens for r in self.replays}).values())

    @cached_property
    def replies_of(self) -> Mapping[int, Replies]:
        """By launch number, the known replies to that launch's requests."""
        return {launch.number: self.replies_like(launch.samples) for launch in self.launches}

    def replies_like(self, samples: Sequence[Sample]) -> Replies:
        """Returns the known replies to the samples' requests, cut where those were cut.

        If none is known, all the others stand in.
        """
        known = {replay.request: replay for replay in self.replays}
        cuts = {s.request: s.natural_tokens and s.generated_tokens for s in samples}
        parts = [(known[request], cut) for request, cut in cuts.items() if request in known]
        return Replies(parts) if parts else self.replies


@dataclass(frozen=True, eq=False)
class Forecast:
    evidence: Evidence
    beliefs: Beliefs
    _prefills: dict[object, Draws] = field(default_factory=dict)

    @classmethod
    def fit(cls, evidence: Evidence, earlier: Learned, last: "Forecast | None") -> "Forecast":
        """Fits the models.

        `earlier` holds another run's parameters, which serve as priors. `last` is the previous fit
        of this run, and is only a starting point that makes this one quicker.
        """
        start = last.beliefs.learned if last else {}
        if last:  # a history keeps every fit, and their cached predictions would fill the RAM
            last._prefills.clear()
            last._rates.forget()
        return cls(evidence, fit(lambda b: cls(evidence, b).misfits(), earlier, start))

    @property
    def learned(self) -> dict[str, tuple[float, float]]:
        kept = (each for each in self.beliefs.learned.items() if _OF_ONE_LAUNCH not in each[0])
        return {name: (round(mean, 4), round(spread, 4)) for name, (mean, spread) in kept}

    def seconds(self, config: Config) -> Draws:
        """Predicts the time of the workload's mean request."""
        waiting, generating = self._parts(config)
        return waiting + generating

    def goal_seconds(self, config: Config) -> Draws:
        """Predicts the part of the mean request's time that the goal counts."""
        seconds: Draws = self.evidence.goal.seconds(*self._parts(config))
        return seconds

    def _parts(self, config: Config) -> tuple[Draws, Draws]:
        evidence = self.evidence
        generating = self._generation(config, self._usual_depth, evidence.replies).seconds
        key = (config.model, config.runtime, config.placement)
        if key not in self._prefills:
            self._prefills[key] = self._prefill(replace(config, drafters=()), evidence.prompts)
        prefill = self._prefills[key] * self._prefill_factor(config)
        return self._fixed_seconds + prefill, evidence.reply_tokens * generating

    def token_seconds(self, config: Config, depth: int | None = None) -> Draws:
        """Predicts the time to generate one token of the workload's replies.

        With `depth`, it is for a single request with no drafter and that many tokens in the
        context.
        """
        if depth is None:
            return self._generation(config, self._usual_depth, self.evidence.replies).seconds
        return self._generation(replace(config, drafters=()), depth, Replies(), streams=1).seconds

    def prefill_seconds(self, config: Config, tokens: int) -> float:
        return float(self._rates.times(config, self._usual_depth).prefill(tokens, 0)[0])

    def request_seconds(self, config: Config, sample: Sample) -> float:
        """Predicts the time of a request with the sample's prompt, and as long a reply."""
        replies, luck = self.evidence.replies_like([sample]), Luck(self._ease(config, [sample]))
        rounds = self._generation(config, _depth_of([sample]), replies, luck)
        decoding = rounds.seconds * (sample.generated_tokens - 1)
        return float((self._fixed_seconds + self._prefill(config, [sample]) + decoding)[0])

    def slowness_of(self, launch: Timed) -> float:
        """Returns a launch's measured time over the time predicted for the same work.

        The prediction allows for how warm the machine was. It allows for replies that were easier
        or harder to draft than usual only if there are replays, since nothing else can show that.
        """
        prefill, rounds = self._work(launch, is_lucky=bool(self.evidence.replays))
        samples, goal = launch.samples, self.evidence.goal
        expected = goal.seconds(prefill * len(samples), rounds.seconds * _tokens(samples))
        measured = sum(goal.seconds(s.prefill_seconds, s.decode_seconds) for s in samples)
        return float(measured / (expected * self._warmth(launch))[0]) or 1

    def misfits(self) -> Iterator[Draws]:
        b, evidence = self.beliefs, self.evidence
        for launch in evidence.launches:
            yield from self._misfits_of(launch)
        noise = _GPU_BATCH_NOISE if evidence.machine.gpus else _CPU_BATCH_NOISE
        for config, batch in evidence.batches:
            depth = _rounded(batch.depth_tokens + batch.tokens / 2)
            times = self._rates.times(config, depth)
            seconds = times.batches(sized([(batch.tokens, 1)])) + times.snapshots(config.drafters)
            speed = b.factor(f"{_OF_ONE_LAUNCH}of batches", 1, 4 * LAUNCH_NOISE)
            yield np.log(seconds * speed / batch.seconds) / noise
        for config, other, log_ratio in evidence.ratios:
            ratio = self.goal_seconds(config) / self.goal_seconds(other)
            yield (np.log(ratio) - log_ratio) / (2 * LAUNCH_NOISE)

    def _misfits_of(self, launch: Timed) -> Iterator[Draws]:
        samples, tokens = launch.samples, _tokens(launch.samples)
        prefill, rounds = self._work(launch)
        if launch.config.drafters and tokens:
            # Counts are offset, so that a few drafts more or less make little difference.
            counted = max(tokens - sum(sample.accepted_tokens for sample in samples), 0)
            yield np.log((rounds.rounds * tokens + 5) / (counted + 5)) / 0.01
            drafted, few = sum(sample.drafted_tokens for sample in samples), 30 + 0.05 * tokens
            noise = 0.15 if launch.config.ngram else 0.03
            yield np.log((rounds.drafted * tokens + few) / (drafted + few)) / noise
        if not launch.has_true_times:
            return
        speed = self.beliefs.factor(f"{_OF_ONE_LAUNCH}{launch.number}", 1, self.evidence.noise)
        speed = speed * self._warmth(launch)
        if seconds := fmean(sample.prefill_seconds for sample in samples):
            yield np.log(prefill * speed / seconds) / (_PREFILL_NOISE * self.evidence.streams)
        if tokens and (seconds := sum(sample.decode_seconds for sample in samples)):
            yield np.log(rounds.seconds * tokens * speed / seconds) / _DECODE_NOISE
        depth = launch.depth
        if depth and depth.tokens_per_second and not launch.config.drafters:
            deep = self.token_seconds(launch.config, depth.tokens)
            yield np.log(deep * speed * depth.tokens_per_second) / _DEPTH_NOISE

    def _work(self, launch: Timed, *, is_lucky: bool = True) -> tuple[Draws, Rounds]:
        """Predicts the mean prefill time of a launch's requests, and their generation.

        With `is_lucky`, it allows for how easy this launch's own replies were to draft.
        """
        b, config, name = self.beliefs, launch.config, f"{_OF_ONE_LAUNCH}{launch.number}"
        doubt = 0.03 + 3 / math.sqrt(_tokens(launch.samples) + 1)
        ease = self._ease(config, launch.samples)
        luck = Luck(
            ease + b(f"{name} guesses", 0, doubt / 2) if config.guesser and is_lucky else 0,
            b(f"{name} copies", 0, 0.2 + doubt) if config.ngram and is_lucky else 0,
        )
        replies, depth = self.evidence.replies_of[launch.number], _depth_of(launch.samples)
        rounds = self._generation(config, depth, replies, luck, self._streams_in(launch.samples))
        return self._prefill(config, launch.samples), rounds

    def _ease(self, config: Config, samples: Sequence[Sample]) -> Draws | float:
        """How much easier than usual a model drafter finds these prompts, in log-odds.

        Every trial has the same few prompts, so more launches do not average this out.
        """
        names = [f"{_OF_ONE_LAUNCH}with {each.request}" for each in samples if config.guesser]
        return sum(self.beliefs(name, 0, _EASE_SPREAD) for name in names) / len(samples)

    def _streams_in(self, samples: Sequence[Sample]) -> float:
        """Returns how many requests were generating at once, on average.

        Requests are sent in groups of `streams`, whose replies end one by one.
        """
        width, seconds = self.evidence.streams, [sample.decode_seconds for sample in samples]
        waves = (seconds[first : first + width] for first in range(0, len(seconds), width))
        together = sum(min(a, b) for wave in waves for a in wave for b in wave)
        return max(round(together / (sum(seconds) or 1), 1), 1)

    def _generation(
        self,
        config: Config,
        depth: int,
        replies: Replies,
        luck: Luck | None = None,
        streams: float = 0,
    ) -> Rounds:
        times, evidence = self._rates.times(config, depth), self.evidence
        setup, streams = evidence.machine.setup, streams or evidence.streams
        return Generation(self.beliefs, times, setup, streams, luck or Luck()).of(config, replies)

    def _prefill(self, config: Config, samples: Sequence[Sample]) -> Draws:
        """Predicts the samples' mean prefill time, from that of their shorter and longer halves."""
        times = self._rates.times(config, self._usual_depth)
        ranked = sorted(samples, key=lambda sample: sample.prefill_tokens)
        halves = filter(None, (ranked[: len(ranked) // 2], ranked[len(ranked) // 2 :]))
        seconds = [
            len(half)
            * times.prefill(
                fmean(s.prefill_tokens for s in half), fmean(s.cached_tokens for s in half)
            )
            for half in halves
        ]
        mean: Draws = np.sum(seconds, axis=0) / len(samples)
        each = self.beliefs.factor("request", 0.01, 1.2)  # checkpoints and the prompt cache
        return (mean + each) * self._prefill_factor(config)

    def _prefill_factor(self, config: Config) -> Draws | float:
        times, guesser = self._rates.times(config, self._usual_depth), config.guesser
        return times.prefill_factor(guesser) if guesser else 1

    def _warmth(self, launch: Timed) -> Draws:
        warmed = 1 - math.exp(-launch.started_seconds / _WARMING_SECONDS)
        return np.exp(self.beliefs("warming", 0.02, 0.03) * warmed)

    @cached_property
    def _rates(self) -> Rates:
        return Rates(self.evidence.machine, self.beliefs)

    @cached_property
    def _usual_depth(self) -> int:
        prompts = fmean(s.prompt_tokens for s in self.evidence.prompts)
        return round(prompts + self.evidence.reply_tokens / 2)

    @cached_property
    def _fixed_seconds(self) -> float:
        prompts = self.evidence.prompts
        return max(fmean(s.seconds - s.prefill_seconds - s.decode_seconds for s in prompts), 0)


def _rounded(depth: float) -> int:
    """Rounds a context depth, so that times are worked out for only a few.

    Large depths are rounded more finely, since only they bear much on the time.
    """
    steps = 1 if depth < _DEEP_TOKENS else 16  # in each doubling
    return round(2 ** (round(steps * math.log2(depth)) / steps))


def _tokens(samples: Sequence[Sample]) -> int:
    """Counts the decoded tokens, without each reply's first, which comes with the prefill."""
    return sum(max(sample.generated_tokens - 1, 0) for sample in samples)


def _depth_of(samples: Sequence[Sample]) -> int:
    return round(fmean(s.prompt_tokens + s.generated_tokens / 2 for s in samples))
