"""The workload model: predicts the rounds in which any drafters would generate the replies.

A *round* is one batch of the target model, which checks a draft or decodes a single token.

An n-gram drafter is replayed over known replies. A head or a draft model takes the tokens that are
left, with one chance of a right guess where a reply copies earlier text, and another elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from tuner.core.config import Config, Drafter, Learned
from tuner.core.machine import Setup
from tuner.core.settings import DFLASH, DRAFT_MODEL
from tuner.predict.beliefs import Beliefs, Draws
from tuner.predict.machine import Times, sized
from tuner.predict.memory import longest_draft
from tuner.predict.replay import Replay, Steps, can_replay, forgets, remembers, rule_of, together

# ngram-cache cannot be replayed, so this drafter, which drafts much like it, is replayed instead.
_STAND_IN = Drafter("ngram-mod", lookup=4, n_max=8, n_min=1)
_USUALLY_COPIED = 0.2
_TRUST = " replay"  # ends the name of the parameter that corrects a type's replays
_DEEPEST_GUESS, _UNFORESEEN_DRAFT = 32, 16
# A draft token that p-min drops would have been right with a chance of about this times p-min.
_MOSTLY_WRONG = 0.6


@dataclass(frozen=True, eq=False)
class Replies:
    """Known replies, each with the length that it was cut to, if any.

    With no replies, what a drafter would do is guessed from usual values.
    """

    parts: Sequence[tuple[Replay, int | None]] = ()
    _played: dict[Drafter, Steps] = field(default_factory=dict)

    @cached_property
    def tokens(self) -> int:
        return sum(min(each.tokens, cut - 1) if cut else each.tokens for each, cut in self.parts)

    @cached_property
    def copied_share(self) -> float:
        copied = sum(replay.copied_tokens(cut) for replay, cut in self.parts)
        return copied / self.tokens if self.tokens else _USUALLY_COPIED

    def steps(self, drafter: Drafter) -> Steps:
        like = drafter if can_replay(drafter) else _STAND_IN
        if like not in self._played:
            self._played[like] = together([replay.steps(like, cut) for replay, cut in self.parts])
        return self._played[like]


@dataclass(frozen=True)
class Rounds:
    """The cost of generating a reply. Each figure is an average for one of its tokens."""

    seconds: Draws
    rounds: Draws  # the batches that the target checks
    drafted: Draws


@dataclass(frozen=True)
class Luck:
    """How much easier one launch's replies were to draft than usual, as shifts of log-odds.

    `guesses` is for a head or a draft model, and `copies` for an n-gram drafter.
    """

    guesses: Draws | float = 0
    copies: Draws | float = 0


@dataclass(frozen=True)
class Generation:
    """Predicts the rounds of a config, with `streams` requests sharing each batch."""

    beliefs: Beliefs
    times: Times
    setup: Setup
    streams: float
    luck: Luck = field(default_factory=Luck)

    def of(self, config: Config, replies: Replies) -> Rounds:
        zero = np.zeros(self.beliefs.width)
        covered, looked_up = zero, Rounds(zero, zero, zero)
        if ngram := config.ngram:
            covered, looked_up = self._look_up(ngram, config, replies)
        left, guessed = 1 - covered, Rounds(self._batch(1), zero + 1, zero)
        if guesser := config.guesser:
            # An n-gram drafter leaves the first tokens of each copy to the model drafter.
            copied = np.maximum(replies.copied_share - covered, 0.05 * replies.copied_share)
            guessed = self._guess(guesser, config, np.minimum(copied / left, 1))
        rounds = looked_up.rounds + left * guessed.rounds
        snapshots = rounds * self.streams * self.times.snapshots(config.drafters)
        return Rounds(
            looked_up.seconds + left * guessed.seconds + snapshots,
            rounds,
            looked_up.drafted + left * guessed.drafted,
        )

    def _batch(self, tokens: float) -> Draws:
        """Returns the seconds of a batch in which every stream has this many tokens."""
        seconds = self.times.batches(_one_batch(tokens * self.streams))
        return seconds + self._other_streams if self.streams > 1 else seconds

    @cached_property
    def _other_streams(self) -> Draws:
        """The seconds that the other streams add to a batch, by their own caches and sampling."""
        return (self.streams - 1) * self.beliefs.factor("stream", 0.001, 1)

    def _look_up(self, drafter: Drafter, config: Config, replies: Replies) -> tuple[Draws, Rounds]:
        """Returns the share of the tokens that an n-gram drafter's rounds make, and their cost."""
        b, steps, tokens = self.beliefs, replies.steps(drafter), replies.tokens or 1
        # A real launch drafts about as the replay does, plus some drafts that the replay misses.
        usual, doubt = _trust_in(drafter)
        odds = b.factor(drafter.type + _TRUST, usual, doubt) * np.exp(self.luck.copies)
        replayed = min((steps.accepted + steps.drafts.total()) / tokens, 0.999)
        scale = odds / (1 + replayed * (odds - 1)) / tokens
        usual = 0.15 if not replies.tokens else 0.0005 if can_replay(drafter) else 0.01
        name = f"{drafter.type} {'unforeseen' if replies.tokens else 'unreplayed'}"
        more = (1 - replayed * tokens * scale) * b.share(name, usual, 1.3, self.luck.copies)
        length = min(
            rule_of(drafter if can_replay(drafter) else _STAND_IN).n_max, _UNFORESEEN_DRAFT
        )
        kept = length * b.share(f"{name} kept", 0.4, 1)
        others = more / (1 + kept)

        drafts = steps.drafts.total() * scale + others
        longer = sized([(n + self.streams, number) for n, number in steps.drafts.items()])
        seconds = scale * self.times.batches(longer)
        seconds = seconds + others * self.times.batches(_one_batch(length + self.streams))
        covered, rounds = replayed * tokens * scale + more, drafts
        longest = rule_of(drafter if can_replay(drafter) else _STAND_IN).n_max
        if (copying := self.times.checkpoint(config.drafters, longest)) is not None:
            misses = steps.misses * scale + others
            again = 1 + round(steps.accepted_in_misses / (steps.misses or 1))
            seconds = seconds + (drafts + misses) * copying
            seconds = seconds + misses * self.times.batches(_one_batch(self.streams + again))
            covered = covered + misses * (1 - covered)
            rounds = drafts + misses * self._counts_replays
        seconds = seconds + drafts * self._reshaping
        if guesser := config.guesser:  # a model drafter must process these tokens too
            seconds = seconds + drafts * self._round_cost(guesser)
        # The other streams wait for all that a draft adds to a batch.
        if self.streams > 1:
            seconds = seconds + drafts * self._other_streams
            seconds = seconds + (self.streams - 1) * (seconds - drafts * self._batch(1))
        seconds = seconds * b.factor(f"{drafter.type} cost", 1, 0.1 if replies.tokens else 0.4)
        drafted = steps.drafted * scale + others * length
        return covered, Rounds(seconds, rounds, drafted)

    def _guess(self, drafter: Drafter, config: Config, copied: Draws) -> Rounds:
        b, name = self.beliefs, drafter.name
        depth = min(max(longest_draft(drafter, self.setup), 1), _DEEPEST_GUESS)
        places = np.arange(depth)[:, None]
        shift = self.luck.guesses + b(f"{name} fading", 0, 0.1) * np.log2(1 + places)
        usual = 0.6 if drafter.type == DRAFT_MODEL else 0.72
        fresh = b.share(f"{name} fresh", usual, 0.6, shift)
        chances = np.array([fresh, b.share(f"{name} copied", 0.95, 0.7, shift)])
        stops = 0 * chances
        if p_min := self.setup.default_p_min if drafter.p_min is None else drafter.p_min:
            # Some builds ignore a head's p-min.
            caught = b.share(f"{name} p-min", 0.7 if drafter.type == DRAFT_MODEL else 0.4, 1.5)
            right = _MOSTLY_WRONG * p_min
            stops = np.minimum((1 - chances) * caught * p_min**0.7 / (1 - right), 0.95)
            chances = np.maximum(chances - right * stops, 0.01)
        # By kind of text, place in the draft, and draw: the chance that the draft gets so far.
        reached = np.cumprod(1 - stops, axis=1)
        batches = np.array([self._batch(1 + length) for length in range(depth + 1)])
        seconds = batches[0] + (reached * np.diff(batches, axis=0)).sum(axis=1)
        passes = 1 if drafter.type == DFLASH else 1 + reached[:, :-1].sum(axis=1)
        seconds = seconds + passes * self.times.guess(drafter) + self._round_cost(drafter)
        seconds = seconds + (1 - reached[:, -1] ** 2) * self._reshaping / 2
        kept = np.cumprod(chances, axis=1)
        made, counted = 1 + kept.sum(axis=1), 1.0 + 0 * seconds
        if (copying := self.times.checkpoint(config.drafters, depth)) is not None:
            before = np.concatenate([np.ones_like(kept[:, :1]), kept[:, :-1]], axis=1)
            misses = before * np.maximum(1 - stops - chances, 0)  # at each place
            missed = misses.sum(axis=1)
            seconds = seconds + (1 + missed) * copying + missed * self._reshaping
            seconds = seconds + (misses * (batches[1:] + self._round_cost(drafter))).sum(axis=1)
            made, counted = made + missed, counted + missed * self._counts_replays
        rounds, drafted = np.array([1 - copied, copied]) / made, reached.sum(axis=1)
        return Rounds(*((rounds * each).sum(axis=0) for each in (seconds, counted, drafted)))

    @property
    def _counts_replays(self) -> bool:
        """Whether the server's counts show the extra round that a hybrid model needs for a miss.

        After a miss, the model restores its state and decodes the kept part again. That gives one
        more token, which older builds count as drafted and accepted.
        """
        return self.setup.copies_state_in_stacks

    def _round_cost(self, drafter: Drafter) -> Draws:
        return self.times.guess(drafter) * self.beliefs.factor(f"{drafter.name} round", 0.6, 0.8)

    @property
    def _reshaping(self) -> Draws:
        """The extra seconds for a batch of another size than the last, and for changing back."""
        return self.beliefs.factor("reshaping", 0.003, 0.8)


def has_checked_replays(learned: Learned) -> bool:
    """Whether the run that learned these parameters launched an n-gram drafter."""
    return any(name.endswith(_TRUST) for name in learned)


def _trust_in(drafter: Drafter) -> tuple[float, float]:
    """Returns the prior odds of a real draft over those of a replayed one, and their spread."""
    if not can_replay(drafter):
        return 0.7, 0.5
    return (0.4, 0.5) if forgets(drafter) else (1.05, 0.1) if remembers(drafter) else (1, 0.05)


@cache
def _one_batch(tokens: float) -> Draws:
    return sized([(tokens, 1)])
