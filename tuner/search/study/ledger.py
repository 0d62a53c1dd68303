"""The Optuna study, as the search uses it: ask for a point, and tell what its launch measured.

The sampler works on a study in memory, which no fault of a database can stop. Each trial is also
posted to the stored study, where other machines may have posted theirs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import optuna
from optuna.trial import TrialState

from tuner.search.study.stored import Entry, StoredStudy


@dataclass(frozen=True)
class Result:
    state: TrialState
    value: float | None  # the logarithm of its time over the baseline's, if it timed a request
    constraints: Mapping[str, float]  # each is met at 0 or less
    details: Mapping[str, Any]


@dataclass(frozen=True)
class Ledger:
    """Records each trial in the study in memory, and in the stored study if there is one.

    `is_comparable` says whether the baseline works. Values are relative to it, so without it they
    cannot be compared between machines.
    """

    study: optuna.Study
    seed: int
    stored: StoredStudy | None = None
    is_comparable: Callable[[], bool] = lambda: True

    def elsewhere(self) -> list[Entry]:
        """The points that other machines have measured, or are measuring."""
        if not (self.stored and self.stored.is_shared):
            return []
        self.stored.refresh()
        return list(filter(self._is_peer, self.stored.entries))

    def step(
        self, asked: optuna.Trial, measure: Callable[[], None], read: Callable[[], Result | None]
    ) -> bool:
        """Claims the asked point, calls `measure`, and tells the study the result.

        Returns False if another machine has just taken the point, so that it was not measured.
        `read` gives the result, if there is one, even when Ctrl-C has ended `measure`.
        """
        entry = self._entry(asked)
        try:
            if self.stored and entry and not self._claim(self.stored, entry):
                return False
            measure()
        finally:
            self._tell(asked, result := read())
            if self.stored and entry and result:
                details = {**entry.details, **result.details}
                done = replace(entry, state=result.state, value=result.value, details=details)
                self.stored.post(replace(done, constraints=result.constraints))
            elif self.stored:
                self.stored.release()
        return True

    def _entry(self, asked: optuna.Trial) -> Entry | None:
        if not self.stored:
            return None
        others = (each for each in self.stored.entries if self._is_peer(each))
        is_recheck = any(each.point == asked.params and each.is_sound for each in others)
        return Entry(
            self.stored.run,
            asked.params,
            self.is_comparable(),
            details={"rechecks": True} if is_recheck else {},
            distributions=asked.distributions,
        )

    def _claim(self, stored: StoredStudy, entry: Entry) -> bool:
        def is_rival(other: Entry) -> bool:
            return not entry.details and other.point == entry.point and self._is_peer(other)

        return not (stored.is_shared and stored.claim(entry, is_rival))

    def _tell(self, asked: optuna.Trial, result: Result | None) -> None:
        for key, detail in result.details.items() if result else ():
            asked.set_user_attr(key, detail)
        for key, excess in result.constraints.items() if result else ():
            asked.set_constraint(key, excess)
        if result and result.state is TrialState.COMPLETE:
            self.study.tell(asked, result.value)
        else:
            self.study.tell(asked, state=result.state if result else TrialState.FAIL)

    def _is_peer(self, entry: Entry) -> bool:
        assert self.stored
        return entry.run != self.stored.run and entry.is_comparable and self.is_comparable()
