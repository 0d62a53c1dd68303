"""Chooses which drafters to launch next, likely wins first."""

import itertools
import math
from collections.abc import Iterable, Iterator, Set

from tuner.core.config import Drafter, Drafters
from tuner.core.measurement import Outcome
from tuner.core.settings import DRAFT_MODEL
from tuner.core.timing import TIE, relative_time
from tuner.predict.forecast import Forecast
from tuner.predict.replay import forgets, remembers
from tuner.search.decide.ranking import leader
from tuner.search.runner import Runner
from tuner.search.space.choices import Kind
from tuner.search.study.tracing import drafted_trials

# A prediction this far behind the best may still be wrong enough to win.
_WITHIN_REACH = 1.08
_SURE, _DEEPER_WHEN_SURE = 0.6, 2  # a p-min that works for most drafters, and the depth it allows
_STEP = 1.4
_DOUBT = _WITHIN_REACH * TIE


class Ideas:
    """Each method yields drafters that are to be measured before it is asked for more.

    Without a forecast, or where it cannot tell, the space's starting points stand in.
    """

    def __init__(self, run: Runner, asked: Set[Drafters]) -> None:
        self._run, self._space, self._asked = run, run.space, asked
        self._grids = {kind.type: kind.grid() for kind in run.space.kinds if kind.is_ngram}

    @property
    def _forecast(self) -> Forecast | None:
        return self._run.history.forecast

    def openings(self) -> Iterator[Drafters]:
        """Every kind that needs a launch to be predicted, and the best that does not.

        The best prediction comes between them, since a short budget may end there.
        """
        replayed = [kind for kind in self._space.kinds if self._is_replayed(kind)]
        for kind in self._space.kinds:
            if not (replayed and kind.is_ngram):
                files = kind.files[:1] if kind.type == DRAFT_MODEL else kind.files
                yield from ((kind.starting_points(file)[0],) for file in files)
        if replayed:
            yield from itertools.islice(self.predicted_wins(), 1)
        bests = list(map(self._best_of, replayed))
        checks = [each for each in bests if not remembers(each)] or bests  # it may outdo its replay
        if checks and not any(map(self._was_run, checks)):
            yield (min(checks, key=lambda drafter: self._share((drafter,))),)

    def predicted_wins(self) -> Iterator[Drafters]:
        """The best prediction, for as long as it is 2% better than anything that was tried."""
        while candidates := [each for each in self._predictable() if each not in self._tried()]:
            best = min(candidates, key=self._share)
            if self._share(best) * TIE >= self._to_beat():
                return
            yield best

    def hunches(self) -> Iterator[Drafters]:
        """What cannot be predicted, or is predicted to come close."""
        kinds = sorted(self._space.kinds, key=self._best_time)
        for kind in kinds:
            if self._is_replayed(kind):
                if self._is_within_reach(best := self._best_of(kind)) and not self._was_run(best):
                    yield (best,)
            elif not kind.is_ngram or not any(map(self._is_replayed, kinds)):
                for file in kind.files:
                    yield from self._for_file(kind, file)
        yield from self._unpredicted_stack()

    def leftovers(self) -> Iterator[Drafters]:
        """One trial for each kind that has had none, unless its replay shows it cannot win."""
        for kind in self._space.kinds:
            is_replayed = self._is_replayed(kind)
            for file in kind.files:
                drafter = self._best_of(kind) if is_replayed else kind.starting_points(file)[0]
                if self._was_run(drafter):
                    continue
                if not is_replayed or remembers(drafter) or self._is_within_reach(drafter):
                    yield (drafter,)
                    continue
                gain = 1 / self._predicted((drafter,))
                found = f"it gains {gain:.2f} times at best, and is unlikely to win"
                found = found if gain > TIE else "no setting of it gains 2%"
                why = f"replayed over the baseline's replies, {found}"
                self._run.pass_over(drafter.name, why)

    def replayed_where_possible(self, starts: Iterable[Drafters]) -> Iterator[Drafters]:
        """These, but each n-gram drafter at its best prediction, and only if that comes close."""
        for drafters in starts:
            kind = self._space.kind_of(drafters[0])
            if not (kind and self._is_replayed(kind)):
                yield drafters
            elif self._is_within_reach(best := self._best_of(kind)):
                yield (best,)

    def neighbours(self, drafters: Drafters) -> Iterator[Drafters]:
        """The last drafter a step deeper, and a step shallower."""
        if drafters and (kind := self._space.kind_of(last := drafters[-1])) and last.n_max:
            deeper = max(last.n_max * _STEP, last.n_max + 1)
            for n_max in (deeper, min(last.n_max / _STEP, last.n_max - 1)):
                yield (*drafters[:-1], kind.nearest(last, n_max=n_max))

    def around_the_leader(self) -> Iterator[Drafters]:
        """Climbs by depth, where the leader is on a quant that nothing was predicted for."""
        drafters: Drafters = ()
        while (best := leader(self._run.history)) and best.config.drafting != drafters:
            drafters = best.config.drafting
            if best.config.quant and self._share(drafters) == math.inf:
                yield from self.neighbours(drafters)

    def best_ngram(self) -> Drafters:
        """The fastest that was measured alone, if it beat the plain trial."""
        forecast = self._forecast
        shares = {
            trial.config.drafting: share
            for trial in drafted_trials(self._run)
            if trial.is_sound and [each.is_ngram for each in trial.config.drafters] == [True]
            if forecast and (share := forecast.measured_share(trial)) and share * TIE < 1
        }
        return min(shares, key=shares.__getitem__, default=())

    def shortfall(self, drafters: Drafters) -> float | None:
        """How many times the best time these are likely to take, if they cannot gain 2%."""
        if not (self._forecast and self._forecast.can_tell):
            return None
        if (share := self._forecast.hoped_share(drafters)) is None:
            # What cannot be predicted is worth another launch only if a like one leads.
            best = leader(self._run.history)
            leading = {drafter.source for drafter in best.config.drafters} if best else set()
            return (
                1 if any(self._was_run(d) and d.source not in leading for d in drafters) else None
            )
        beneath = len(drafters) > 1 and self._forecast.hoped_share(drafters[1:])
        to_beat = min(self._to_beat(), beneath or 1)
        return share / self._to_beat() if share * TIE > to_beat else None

    def _for_file(self, kind: Kind, file: str | None) -> Iterator[Drafters]:
        """One bad depth does not rule a drafter out."""
        first, *others = kind.starting_points(file)
        yield (first,)
        if not (depths := self._depths(kind, file)):
            if not self._cannot_run(first):
                yield from ((other,) for other in others)
            return
        times = self._times()
        has_lost = times.get((first,), math.inf) * TIE > times.get((), 1)
        if has_lost and sum(d.source == first.source for each in times for d in each) == 1:
            # One point cannot show a cost that jumps with the size of the batch.
            yield (kind.nearest(first, n_max=min(each.n_max or 1 for each in [first, *others])),)
        best = min(self._depths(kind, file) or depths, key=lambda drafter: self._share((drafter,)))
        if self._is_within_reach(best):
            yield (best,)
        sure = kind.nearest(best, p_min=_SURE, n_max=(best.n_max or 1) * _DEEPER_WHEN_SURE)
        leading = (top := leader(self._run.history)) and top.config.drafting
        above = leading[:-1] if leading and leading[-1].source == sure.source else ()
        hopeful = (each for each in ((*above, sure), (sure,)) if self.shortfall(each) is None)
        yield from itertools.islice(hopeful, 1)

    def _unpredicted_stack(self) -> Iterator[Drafters]:
        """The best n-gram drafter on a leading model drafter, if it helps by itself."""
        best = leader(self._run.history)
        if not best or [drafter.is_ngram for drafter in best.config.drafters] != [False]:
            return
        times = self._times()
        alone = [each for each in times if len(each) == 1 and each[0].is_ngram]
        if alone and times[ngram := min(alone, key=times.__getitem__)] * TIE < times.get((), 1):
            stack = (*ngram, *best.config.drafting)
            if self._share(stack) == math.inf:
                yield stack

    def _predictable(self) -> list[Drafters]:
        kinds = self._space.kinds
        replayed = list(filter(self._is_replayed, kinds))
        ngrams = [(self._climb(kind),) for kind in replayed]
        models = [(d,) for kind in kinds for file in kind.files for d in self._depths(kind, file)]
        stacks = []
        if self._space.allows_stacks and models:
            model = min(models, key=self._share)
            stacks = [(self._climb(kind, model), *model) for kind in replayed]
            stacks = [each for each in stacks if self._share(each) * TIE < self._share(model)]
        return [*ngrams, *models, *stacks]

    def _climb(self, kind: Kind, beneath: Drafters = ()) -> Drafter:
        """An n-gram kind's best prediction: from the best of its grid, a setting at a time.

        Once the kind has failed, only its grid is left, since a near neighbour would fail too.
        """
        failed = {t.config.drafting for t in self._run.trials if t.outcome.is_failure}

        def share(drafter: Drafter) -> float:
            return math.inf if (drafter, *beneath) in failed else self._share((drafter, *beneath))

        best = min(self._grids[kind.type], key=share)
        if any(each[0].type == kind.type for each in failed if each):
            return best
        while share(move := min(kind.moves(best), key=share)) < share(best):
            best = move
        return best

    def _depths(self, kind: Kind, file: str | None) -> list[Drafter]:
        """A model drafter at each depth that its curve can tell."""
        start = kind.starting_points(file)[0]
        depths = [] if kind.is_ngram else kind.values.get("n_max", [])
        drafters = [kind.nearest(start, n_max=depth, n_min=0, p_min=0) for depth in depths]
        return [drafter for drafter in drafters if self._share((drafter,)) < math.inf]

    def _predicted(self, drafters: Drafters) -> float:
        return (self._forecast and self._forecast.share(drafters)) or math.inf

    def _share(self, drafters: Drafters) -> float:
        """One that may fall short of its replay has to promise more."""
        return self._predicted(drafters) * (_DOUBT if any(map(forgets, drafters)) else 1)

    def _to_beat(self) -> float:
        """The least share of the plain time, measured or predicted, among what was tried."""
        shares = [1.0, *(self._share(each) for each in self._times())]
        for trial in drafted_trials(self._run):
            if self._forecast and trial.outcome is Outcome.OK and not trial.excluded:
                correction = self._forecast.corrections.get(trial.config.drafting, 1)
                shares.append((self._forecast.measured_share(trial) or 1) * correction)
        return min(shares)

    def _is_within_reach(self, drafter: Drafter) -> bool:
        return self._share((drafter,)) < min(self._to_beat() * _WITHIN_REACH, 1 / TIE)

    def _is_replayed(self, kind: Kind) -> bool:
        grid = self._grids.get(kind.type)
        return bool(grid and self._share((grid[0],)) < math.inf)

    def _best_of(self, kind: Kind) -> Drafter:
        """With no gain to be had, the best is one that never drafts, which would test nothing."""
        best = self._climb(kind)
        return best if self._predicted((best,)) * TIE < 1 else kind.starting_points(None)[0]

    def _tried(self) -> set[Drafters]:
        return {trial.config.drafting for trial in self._run.trials} | self._asked

    def _was_run(self, drafter: Drafter) -> bool:
        trials = (t for t in self._run.trials if t.config != self._run.baseline)
        return any([d.source for d in t.config.drafters] == [drafter.source] for t in trials)

    def _cannot_run(self, drafter: Drafter) -> bool:
        """Whether it failed in a way that no other length would cure."""
        trials = [trial for trial in self._run.trials if trial.config.drafting == (drafter,)]
        return any(
            trial.outcome is Outcome.DID_NOT_DRAFT
            or (trial.outcome is Outcome.CRASHED and not (trial.gpus or trial.samples))
            for trial in trials
        )

    def _times(self) -> dict[Drafters, float]:
        """Each working drafter's best time, against the reference's."""
        times: dict[Drafters, float] = {}
        for trial in self._run.trials:
            time = relative_time(trial.samples, self._run.reference)
            if time and trial.is_sound:
                times[trial.config.drafting] = min(time, times.get(trial.config.drafting, time))
        return times

    def _best_time(self, kind: Kind) -> float:
        times = self._times().items()
        return min((t for each, t in times if each and each[-1].type == kind.type), default=1)
