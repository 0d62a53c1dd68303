"""The last stage of a tune: builds the profile from what the earlier stages found and measured."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from tuner.core.command import Command
from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Cliff, ParetoPoint, Profile, Skipped, TradeOff, Verdict
from tuner.export.sharing import without_quotes
from tuner.run.plan import Plan
from tuner.run.saving import provenance_of
from tuner.run.session import Session
from tuner.run.survey import Survey
from tuner.search.decide.depths import loss_at_depth, speeds_by_depth
from tuner.search.decide.eligibility import judged_trials, why_refused
from tuner.search.decide.findings import findings
from tuner.search.decide.ranking import front_through, picks
from tuner.search.decide.verdict import decide
from tuner.search.entries import Note
from tuner.search.history import History

Spell = Callable[[Config], Command]


def make_answer(plan: Plan, survey: Survey, session: Session) -> Profile:
    """Raises MeasurementError if no launch worked."""
    history, notes = session.history, session.history.every(Note)
    spell = partial(plan.template.command, scenario=survey.scenario)
    decision, trade_offs = decide(history, plan.name), _trade_offs(history, spell)
    is_open = decision.verdict is Verdict.UNCONFIRMED and decision.config != history.baseline
    refused = [Skipped(each.config.model, each.why) for each in trade_offs if each.config.quant]
    profile = Profile(
        name=plan.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        verdict=decision.verdict,
        reason=decision.reason,
        interrupted=history.interrupted,
        speedup=decision.speedup,
        recommended=spell(decision.config),
        baseline=spell(plan.template.baseline),
        changes=plan.template.changes(decision.config, survey.scenario),
        confirmation=decision.confirmation,
        pareto=_front(history, decision.config, spell),
        cliffs=history.every(Cliff),
        proof=history.depth_of(decision.config),
        trials=list(judged_trials(history)),
        scenario=survey.scenario,
        gpus=list(survey.machine.gpus),
        workload=replace(plan.workload, requests=survey.requests).summary,
        quants=[replace(q, quality=history.quality_of(Config(q.path))) for q in plan.quants],
        drafters=plan.overview.drafters,
        skipped=[*plan.skipped, *survey.skipped, *history.every(Skipped), *refused],
        notes=[*plan.notes, *survey.notes, *survey.company, *(note.text for note in notes)],
        measuring_notes=[*survey.company, *(note.text for note in notes if not note.is_private)],
        study=session.study,
        budget_seconds=history.expected_seconds,
        elapsed_seconds=session.elapsed_seconds,
        findings=findings(history, decision.config),
        trade_offs=trade_offs,
        provenance=provenance_of(plan, survey.fingerprint),
        finalist=decision.config if is_open else None,
        quality=history.quality_of(decision.config),
        learned=history.fit.forecast.learned if history.fit else {},
        goal=plan.goal,
        load_seconds=survey.load_seconds,
        depths=speeds_by_depth(history, decision.config),
        is_slower_at_depth=bool(loss_at_depth(history, decision.config)),
    )
    return without_quotes(profile)


def _front(history: History, recommended: Config, spell: Spell) -> list[ParetoPoint]:
    trials = front_through(history, recommended)
    picked = picks(history, trials)
    return [
        ParetoPoint(
            trial=trial.number,
            config=trial.config,
            argv=spell(trial.config).argv,
            tokens_per_second=trial.speed.tokens_per_second,
            vram_bytes=trial.vram_bytes,
            ram_bytes=trial.ram_bytes,
            proved=bool((depth := history.depth_of(trial.config)) and depth.is_full),
            picks=[pick for pick, number in picked.items() if number == trial.number],
            quality=history.quality_of(trial.config),
        )
        for trial in trials
        if trial.speed
    ]


def _trade_offs(history: History, spell: Spell) -> list[TradeOff]:
    """The fastest trial of each quant or cache type that may not be recommended."""
    refused = {
        trial.config.lossy_parts: trial
        for trial in sorted(history.launches, key=history.seconds_of, reverse=True)
        if trial.outcome is Outcome.OK and why_refused(history, trial.config)
    }
    return [
        TradeOff(
            trial=trial.number,
            config=trial.config,
            argv=spell(trial.config).argv,
            tokens_per_second=trial.speed.tokens_per_second,
            vram_bytes=trial.vram_bytes,
            ram_bytes=trial.ram_bytes,
            quality=history.quality_of(trial.config),
            why=why_refused(history, trial.config) or "",
        )
        for trial in sorted(refused.values(), key=history.seconds_of)
        if trial.speed
    ]
