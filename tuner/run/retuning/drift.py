"""Compares one command's speed in two runs, on the requests that both timed."""

from tuner.core.config import Config
from tuner.core.measurement import Outcome, Sample
from tuner.core.profile import Profile
from tuner.core.provenance import Drift
from tuner.core.timing import by_request, speed_of

# The runs did not alternate, so only a wide gap says anything.
_LEAST_SLOWDOWN, _NOISES = 0.1, 2.5


def measure_drift(old: Profile, new: Profile) -> Drift | None:
    """`new` has the command that `old` recommends as its baseline."""
    if old.workload.digest != new.workload.digest:
        return None  # a request's id may stand for another prompt now
    before, now = _launches(old, old.recommended.config), _launches(new, new.baseline.config)
    timed_now = {sample.request for samples in now for sample in samples}
    reference = by_request([s for samples in before for s in samples if s.request in timed_now])
    if not reference:
        return None
    was, has_become = (speed_of(each, reference).tokens_per_second for each in (before, now))
    noise = max((p.confirmation.launch_noise for p in (old, new) if p.confirmation), default=0)
    return Drift(was, has_become, has_become * (1 + max(_LEAST_SLOWDOWN, _NOISES * noise)) < was)


def _launches(profile: Profile, config: Config) -> list[list[Sample]]:
    return [t.samples for t in profile.trials if t.config == config and t.outcome is Outcome.OK]
