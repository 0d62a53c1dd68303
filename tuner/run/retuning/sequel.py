"""Builds a `Sequel`: the results that a retune takes over from a run that ended unconfirmed."""

from tuner.core.config import Config
from tuner.core.measurement import Measurement
from tuner.core.profile import Profile, Step, Trial, Verdict
from tuner.search.budget import most_traced
from tuner.search.entries import Finished, Sequel
from tuner.workload.loading import Workload


def sequel_to(old: Profile, workload: Workload, *, is_unchanged: bool) -> Sequel | None:
    """What a retune takes over from `old`, or None unless `old` finished as unconfirmed.

    The launches are reused only if nothing has changed. The finalist, the config that was to be
    confirmed, is tried again in any case.
    """
    if old.verdict is not Verdict.UNCONFIRMED or old.interrupted:
        return None
    race = old.confirmation
    finalist = old.recommended.config if old.recommended != old.baseline else old.finalist
    if not is_unchanged:
        return Sequel(finalist)
    raced = {s.request for t in old.trials if t.step is Step.CONFIRM for s in t.samples}
    places = [place for place, request in enumerate(workload.requests) if request.id in raced]
    seen = min([*places, most_traced(workload.requests)])
    scores = tuple((Config(q.path).lossy_parts, q.quality) for q in old.quants if q.quality)
    scores += ((old.recommended.config.lossy_parts, old.quality),) if old.quality else ()
    launches = [Finished(t.step, _measurement(t, old), seen, scores) for t in old.trials]
    return Sequel(finalist, launches, race.last_looks if race else 0)


def _measurement(trial: Trial, profile: Profile) -> Measurement:
    return Measurement(
        config=trial.config,
        outcome=trial.outcome,
        reason=trial.reason,
        argv=tuple(trial.argv),
        samples=tuple(trial.samples),
        elapsed_seconds=trial.elapsed_seconds,
        serving_seconds=sum(s.seconds for s in trial.samples) / profile.scenario.concurrency,
        peak_ram_bytes=trial.ram_bytes,
        gpus=tuple(trial.gpus),
        depth=trial.depth,
        log=trial.log,
    )
