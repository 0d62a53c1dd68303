"""The chance that a config which has not been launched will work, and pass the quality limit."""

import math
from functools import cached_property

from tuner.core.config import Config, LossyParts
from tuner.core.measurement import Outcome, Quality
from tuner.core.profile import Step, Trial
from tuner.predict.quality import QualityModel
from tuner.search.decide.eligibility import IDLE, is_lossy, judged_trials, why_refused
from tuner.search.faults import Feature, features_of, suspects_in
from tuner.search.history import History
from tuner.search.room import Room

# The factors on a config's chance if it has every feature that a failure is blamed on. A config
# with only some of them loses less.
_AFTER_A_FAULT, _AFTER_A_SURE_FAULT, _AFTER_IDLING, _AFTER_A_FLUKE = 0.12, 0, 0.3, 0.5


class Chances:
    def __init__(self, history: History, room: Room) -> None:
        self._history, self._room = history, room
        self._of_quality: dict[LossyParts, float] = {}

    def of(self, config: Config) -> float:
        features = features_of(config)
        shares = (
            (len(features & suspects) / len(suspects), left) for suspects, left in self._blames
        )
        working = math.prod(1 - share * (1 - left) for share, left in shares)
        return working * self.of_quality(config)

    def of_quality(self, config: Config) -> float:
        history, parts = self._history, config.lossy_parts
        if not is_lossy(history, config):
            return 1
        if parts in history.qualities:
            return float(not why_refused(history, config))
        if parts not in self._of_quality:
            chance = self._quality.chance_within(parts, history.brief.max_kld)
            # What could not be scored once will hardly be scored the next time.
            has_failed = not all(isinstance(each, Quality) for each in history.qualities.values())
            self._of_quality[parts] = chance * (_AFTER_A_FAULT**2 if has_failed else 1)
        return self._of_quality[parts]

    @cached_property
    def _quality(self) -> QualityModel:
        brief, scores = self._history.brief, self._history.qualities.items()
        scored = {parts: q.most_divergence for parts, q in scores if isinstance(q, Quality)}
        own_type = brief.machine.setup.kv_types[0]
        return QualityModel(brief.space.own_quant, own_type, brief.space.quants, scored)

    @cached_property
    def _blames(self) -> list[tuple[frozenset[Feature], float]]:
        """For each failed config, the features that are blamed, and the factor on their chance.

        A lack of memory is left out where fewer GPU layers can cure it.
        """
        room = self._room
        cured = {p.trial.number for p in room.points if p.cliff and room.is_active}
        trials = (trial for trial in judged_trials(self._history) if trial.number not in cured)
        return list({t.config: blame for t in trials if (blame := self._blame(t))}.values())

    def _blame(self, trial: Trial) -> tuple[frozenset[Feature], float] | None:
        config, outcome = trial.config, trial.outcome
        if trial.excluded == IDLE:
            return frozenset(config.sources), _AFTER_IDLING
        is_cured = outcome is Outcome.OUT_OF_MEMORY and self._room.is_active
        if not outcome.is_failure or is_cured:
            return None
        is_late = trial.step in (Step.PROOF, Step.CONFIRM)
        if outcome is Outcome.BAD_OUTPUT and is_late and config.sources:
            return frozenset(config.sources[-1:]), _AFTER_A_SURE_FAULT
        suspects = suspects_in(self._history, trial)
        if not suspects:
            is_the_drafters = config.sources and config != self._history.baseline
            return (frozenset(config.sources), _AFTER_A_FLUKE) if is_the_drafters else None
        # No other draft length cures a drafter that does not load, or does not draft.
        is_sure = outcome is Outcome.DID_NOT_DRAFT or (
            outcome is Outcome.CRASHED and not (trial.gpus or trial.samples or trial.ram_bytes)
        )
        return suspects, _AFTER_A_SURE_FAULT if is_sure else _AFTER_A_FAULT
