"""Step 5: gathers a run into a profile."""

from dataclasses import replace
from datetime import UTC, datetime

from tuner.core.config import Config
from tuner.core.measurement import Outcome, Quality
from tuner.core.profile import ParetoPoint, Profile, Skipped, TradeOff
from tuner.export.privacy import without_quotes
from tuner.run.plan import Plan
from tuner.search.decide.findings import findings
from tuner.search.decide.front import front_through, picks
from tuner.search.decide.ranking import contenders, seconds_of
from tuner.search.decide.verdict import decide
from tuner.search.proof import depth_of, loss_at_depth
from tuner.search.run import Run
from tuner.search.study.quality import why_refused


def answer(plan: Plan, run: Run, study_name: str | None) -> Profile:
    template, scenario, overview = plan.template, plan.scenario, plan.overview
    has_alternatives = plan.space.has_alternatives or bool(
        plan.space.choices and run.baseline.drafters
    )
    decision = decide(run, has_alternatives=has_alternatives)
    trials = front_through(contenders(run), decision.config)
    picked = picks(trials)
    front = [
        ParetoPoint(
            trial=trial.number,
            config=trial.config,
            argv=template.command(trial.config, scenario).argv,
            tokens_per_second=trial.speed.tokens_per_second,
            vram_bytes=trial.vram_bytes,
            ram_bytes=trial.ram_bytes,
            proved=bool((depth := depth_of(run, trial.config)) and depth.is_full),
            picks=[pick for pick, number in picked.items() if number == trial.number],
        )
        for trial in trials
        if trial.speed
    ]
    trade_offs = _trade_offs(plan, run)
    refused = [Skipped(each.config.model, each.why) for each in trade_offs if each.config.quant]
    profile = Profile(
        name=plan.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        verdict=decision.verdict,
        reason=decision.reason,
        interrupted=run.interrupted,
        speedup=decision.speedup,
        recommended=template.command(decision.config, scenario),
        baseline=overview.baseline,
        changes=template.changes(decision.config, scenario),
        confirmation=decision.confirmation,
        pareto=front,
        cliffs=run.cliffs,
        proof=depth_of(run, decision.config),
        trials=run.trials,
        scenario=scenario,
        gpus=overview.gpus,
        workload=overview.workload,
        quants=[replace(quant, quality=_quality(run, Config(quant.path))) for quant in plan.quants],
        drafters=overview.drafters,
        skipped=overview.skipped + run.skipped + refused,
        notes=overview.notes + run.notes,
        measuring_notes=run.measuring_notes,
        study=study_name,
        budget_seconds=run.budget.expected_seconds,
        elapsed_seconds=run.bench.now() - run.budget.started,
        findings=findings(run, plan.space, decision.config),
        trade_offs=trade_offs,
        is_slower_at_depth=bool(loss_at_depth(run, decision.config)),
    )
    return without_quotes(profile)


def _trade_offs(plan: Plan, run: Run) -> list[TradeOff]:
    """The fastest trial of each quant or cache type that may not be recommended."""
    refused = {
        trial.config.lossy_parts: trial
        for trial in sorted(run.trials, key=seconds_of, reverse=True)
        if trial.outcome is Outcome.OK and not run.is_faithful(trial.config)
    }
    return [
        TradeOff(
            trial=trial.number,
            config=trial.config,
            argv=plan.template.command(trial.config, plan.scenario).argv,
            tokens_per_second=trial.speed.tokens_per_second,
            vram_bytes=trial.vram_bytes,
            ram_bytes=trial.ram_bytes,
            quality=_quality(run, trial.config),
            why=why_refused(run, trial.config) or "",
        )
        for trial in sorted(refused.values(), key=seconds_of)
        if trial.speed
    ]


def _quality(run: Run, config: Config) -> Quality | None:
    quality = run.qualities.get(config.lossy_parts)
    return quality if isinstance(quality, Quality) else None
