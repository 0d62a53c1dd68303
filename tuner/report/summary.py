"""What both reports say of a run: its headline, its two speeds and its setting."""

from dataclasses import dataclass
from pathlib import PurePath

from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Speed, Trial, Verdict
from tuner.core.units import count, duration, size
from tuner.core.wording import describe_quality, describe_race, memory_of


@dataclass(frozen=True)
class Side:
    """The baseline, or the config that it is compared with."""

    role: str
    config: Config
    speed: Speed | None
    memory_bytes: int | None
    is_recommended: bool


def headline(profile: Profile) -> str:
    if profile.verdict is Verdict.FASTER and profile.gain and profile.gain.low > 1:
        return f"{profile.gain.estimate:.2f}\N{MULTIPLICATION SIGN} as fast{profile.goal.qualifier}"
    if profile.verdict is Verdict.KEEP and profile.recommended != profile.baseline:
        return "Go back to your first command"
    return {
        Verdict.FASTER: "Faster",
        Verdict.KEEP: f"Keep the {_baseline_role(profile).lower()}",
        Verdict.FIXED: "A command that works",
        Verdict.UNCONFIRMED: "Not confirmed",
    }[profile.verdict]


def _baseline_role(profile: Profile) -> str:
    return "Previous answer" if profile.starts_from_an_answer else "Baseline"


def file_name(path: str) -> str:
    return PurePath(path).name


def searched_trial(profile: Profile, config: Config) -> Trial | None:
    """The latest launch that timed `config` on all of the search's requests."""
    trials = [
        trial
        for trial in profile.trials
        if trial.config == config and trial.step.is_ranked and trial.outcome is Outcome.OK
    ]
    return trials[-1] if trials else None


def sides(profile: Profile) -> list[Side]:
    """With the speeds of the race behind its gain if there was one, and otherwise the search's."""
    confirmation, recommended = profile.confirmation, profile.recommended.config

    def side(role: str, config: Config, confirmed: Speed | None) -> Side:
        trial = searched_trial(profile, config)
        speed = confirmed or (trial.speed if trial else None)
        memory = memory_of(profile, trial) if trial else None
        return Side(role, config, speed, memory, config == recommended)

    if (race := profile.first_race) and (retune := profile.provenance.retune):
        first = Side("Your first command", retune.original.config, race.baseline_speed, None, False)
        return [first, side("Tuned", recommended, race.finalist_speed)]
    baseline_speed = confirmation.baseline_speed if confirmation else None
    other_speed = confirmation.finalist_speed if confirmation else None
    baseline = side(_baseline_role(profile), profile.baseline.config, baseline_speed)
    other = confirmation.finalist if confirmation else recommended
    if other == baseline.config:
        return [baseline]
    role = "Tuned" if other == recommended else "Finalist"
    if profile.verdict is Verdict.UNCONFIRMED:
        role = "Best so far"
    return [baseline, side(role, other, other_speed)]


def evidence(profile: Profile) -> str:
    """Where the speeds of `sides` come from."""
    if not (race := profile.first_race or profile.confirmation):
        return "From one launch each, on the search's requests."
    text = f"{describe_race(race)}."
    if race.replies_differed:
        text += f" The text differed from the baseline's in {race.replies_differed} of them."
    return text


def own_file(profile: Profile) -> str:
    """The one that quality is scored against. A retune's baseline may be another quant."""
    retune = profile.provenance.retune
    return (retune.original if retune else profile.baseline).config.model


def quality_cost(profile: Profile) -> str:
    """Empty unless the recommended command's predictions can differ from those of the user's."""
    config, sentences = profile.recommended.config, []
    if config.model != own_file(profile):
        sentences.append(
            f"It runs {file_name(config.model)} in place of {file_name(own_file(profile))}."
        )
    if kv_type := config.runtime.kv_type:
        sentences.append(f"Its KV cache is {kv_type}, which can change the text.")
    scores = (quant.quality for quant in profile.quants if quant.path == config.model)
    quality = profile.quality or next(scores, None)
    if quality and describe_quality(quality) not in profile.reason:
        sentences.append(f"The cost: {describe_quality(quality)}.")
    return " ".join(sentences)


def setting(profile: Profile) -> list[tuple[str, str]]:
    scenario, workload, provenance = profile.scenario, profile.workload, profile.provenance
    context = f"{scenario.context_tokens} tokens" if scenario.context_tokens else "the server's"
    slots = f", {count(scenario.slots, 'slot')}" if scenario.slots else ""
    depth = f", after {scenario.depth_tokens} tokens" * bool(scenario.depth_tokens)
    gpus = [f"{gpu.description or gpu.name}, {size(gpu.total_bytes)}" for gpu in profile.gpus]
    return [
        ("Model", file_name(own_file(profile))),
        ("Machine", provenance.machine),
        ("GPU", "; ".join(gpus) or "none"),
        ("Build", provenance.build),
        ("Goal", f"{profile.goal}; plots show {profile.goal.rate_name} speed"),
        ("Workload", f"{file_name(workload.source)}, {count(workload.records, 'record')}"),
        ("Context", f"{context}{slots}, {count(scenario.concurrency, 'request')} at a time{depth}"),
        (
            "Run",
            f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)} "
            f"on {profile.created[:10]}, seed {scenario.seed}",
        ),
    ]
