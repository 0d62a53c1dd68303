"""Fits the timing models to a history, and says what they predict for a config."""

import math
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tuner.core.config import Config
from tuner.core.measurement import Measurement, Outcome
from tuner.core.profile import Step
from tuner.predict.beliefs import Draws
from tuner.predict.forecast import Evidence, Forecast, Timed
from tuner.search.entries import Elsewhere, Fit, Traced
from tuner.search.history import History
from tuner.search.room import Room, room_in


def fit_to(history: History) -> Fit:
    room, brief = room_in(history), history.brief
    launches = _timed(history, room)
    traced = history.latest(Traced) or Traced(history.baseline)
    usual, untimed = room.spelled_out(history.baseline), room.spelled_out(traced.config)
    counted = [Timed(0, untimed, traced.samples, has_true_times=False)]
    has_guessed = untimed.guesser and any(sample.drafted_tokens for sample in traced.samples)
    evidence = Evidence(
        machine=brief.machine,
        streams=brief.concurrency,
        goal=brief.goal,
        prompts=list(history.reference.values()),
        launches=launches + counted if has_guessed else launches,
        replays=traced.replays,
        batches=[(untimed, each) for each in traced.batches],
        ratios=[
            (room.spelled_out(room.at(each.choice, each.rung)), usual, each.log_time)
            for each in history.every(Elsewhere)
            if each.is_sound and each.log_time is not None
        ],
    )
    forecast = Forecast.fit(evidence, brief.learned, history.fit.forecast if history.fit else None)
    excesses, corrections = {}, {}
    for launch in launches:
        trial, slowness = history.launches[launch.number - 1], forecast.slowness_of(launch)
        excess = slowness / min(max(slowness, 1 / evidence.most_luck), evidence.most_luck)
        excesses[trial.config] = excess
        if trial.speed and history.relative_time(trial.samples):
            expected = float(forecast.goal_seconds(launch.config)[0]) * excess
            corrections[trial.number] = expected / history.seconds_of(trial)
    # Corrections are relative to the first, so that 1 serves for a trial that has none yet.
    scale = next(iter(corrections.values()), 1)
    return Fit(forecast, excesses, {number: each / scale for number, each in corrections.items()})


def expected_log_seconds(fit: Fit, room: Room, config: Config, baseline: Config) -> Draws:
    """Returns draws of the logarithm of the config's time for the mean request.

    If its launch ran far off the prediction, that factor is included. A config with no launch takes
    the factor nearest to 1 among those with the same file and drafters.
    """
    if (excess := fit.excesses.get(config)) is None:
        # The baseline's factor may come of its placement, so it serves only configs that keep that.
        is_own = not config.placement
        alike = [
            each
            for other, each in fit.excesses.items()
            if (other.model, other.drafters) == (config.model, config.drafters)
            if other != baseline or is_own
        ]
        excess = min(alike, key=lambda each: abs(math.log(each)), default=1)
    return np.log(fit.forecast.goal_seconds(room.spelled_out(config)) * excess)


def predicted_seconds(history: History, measured: Measurement) -> list[float] | None:
    """Predicts the time of each measured request. None if the config was launched before."""
    if not history.fit or history.launches_of(measured.config):
        return None
    config = room_in(history).spelled_out(measured.config)
    return [history.fit.forecast.request_seconds(config, each) for each in measured.samples]


def _timed(history: History, room: Room) -> list[Timed]:
    starts = accumulate((trial.elapsed_seconds for trial in history.launches), initial=0)
    fallen = {point.trial.number for point in room.points if point.cliff}
    return [
        Timed(
            number=trial.number,
            config=replace(trial.config, placement=room.held_in(trial)),
            samples=trial.samples,
            depth=trial.depth,
            started_seconds=started,
            has_true_times=not (
                trial.number in fallen or any(use.may_have_spilled for use in trial.gpus)
            ),
        )
        for trial, started in zip(history.launches, starts, strict=False)
        if trial.samples and trial.step is not Step.CONFIRM
        if trial.outcome is not Outcome.DID_NOT_DRAFT
    ]
