"""Step 5: gathers a run into a profile."""

from datetime import UTC, datetime

from tuner.core.profile import ParetoPoint, Profile
from tuner.planning import Plan
from tuner.search.pareto import pareto_front, picks
from tuner.search.proof import depth_of
from tuner.search.ranking import contenders
from tuner.search.run import Run
from tuner.search.verdict import decide


def answer(plan: Plan, run: Run, study_name: str | None) -> Profile:
    template, scenario, overview = plan.template, plan.scenario, plan.overview
    has_alternatives = bool(plan.space.kinds or (plan.space.choices and run.baseline.drafters))
    decision = decide(run, has_alternatives=has_alternatives)
    trials = pareto_front(contenders(run))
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
    return Profile(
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
        quants=overview.quants,
        drafters=overview.drafters,
        skipped=overview.skipped + run.skipped,
        notes=overview.notes + run.notes,
        study=study_name,
        budget_seconds=run.budget.expected_seconds,
        elapsed_seconds=run.bench.now() - run.budget.started,
    )
