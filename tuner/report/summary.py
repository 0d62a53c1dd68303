"""What the screen and the reports say first: the verdict, before and after, and the changes."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from tuner.core.config import Config
from tuner.core.goal import Goal
from tuner.core.measurement import Outcome
from tuner.core.profile import Finding, Profile, Speed, Trial, Verdict
from tuner.core.units import count, duration, size
from tuner.core.wording import (
    UNKNOWN,
    describe_proof,
    describe_quality,
    describe_race,
    listed,
    mebibytes,
    memory_name,
    memory_of,
    speed_cells,
    wait,
)

_LEAST_GAIN = 1.005
_GOALS = {
    Goal.TIME: "the time of whole requests; plots show generated tokens over that time",
    Goal.FIRST_TOKEN: "the time to the first token; plots show prefill speed",
    Goal.GENERATION: "generation speed, which the plots show too",
}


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
    if profile.goes_back:
        return "Go back to your first command"
    return {
        Verdict.FASTER: "Faster",
        Verdict.KEEP: "Keep what you have",
        Verdict.FIXED: "A command that works",
        Verdict.UNCONFIRMED: "Not confirmed",
    }[profile.verdict]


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
    """The rows of the before-and-after table: the baseline, and any config compared with it.

    Their speeds are from the race between the two if there was one, and otherwise from the search.
    """
    confirmation, recommended = profile.confirmation, profile.recommended.config

    def side(role: str, config: Config, confirmed: Speed | None) -> Side:
        trial = searched_trial(profile, config)
        speed = confirmed or (trial.speed if trial else None)
        memory = memory_of(profile, trial) if trial else None
        return Side(role, config, speed, memory, config == recommended)

    if (race := profile.first_race) and (retune := profile.provenance.retune):
        back = profile.goes_back
        first = Side("First command", retune.original.config, race.baseline_speed, None, back)
        tuned = side("Tuned", race.finalist, race.finalist_speed)
        return [first, replace(tuned, is_recommended=not back)]
    baseline_speed = confirmation.baseline_speed if confirmation else None
    other_speed = confirmation.finalist_speed if confirmation else None
    other = confirmation.finalist if confirmation else recommended
    is_open = profile.verdict is Verdict.UNCONFIRMED
    role = "Yours" if is_open or recommended == profile.baseline.config else "Before"
    baseline = side(role, profile.baseline.config, baseline_speed)
    if other == baseline.config:
        return [baseline]
    role = "Best other" if other != recommended else "New" if is_open else "After"
    return [baseline, side(role, other, other_speed)]


def figures(profile: Profile, side: Side) -> dict[str, str]:
    """The figures of one side of the before-and-after table, with their units, by heading."""
    generation, prefill, first_token, _ = speed_cells(side.speed)
    cells = {
        "Generation": (generation, "tok/s"),
        "Prefill": (prefill, "tok/s"),
        "First token": (first_token, "s"),
        "Per request": (wait(side.speed.seconds_per_request if side.speed else None), "s"),
        memory_name(profile): (mebibytes(side.memory_bytes), "MiB"),
    }
    texts = {name: v if v == UNKNOWN else f"{v} {unit}" for name, (v, unit) in cells.items()}
    has_failed = not side.speed and any(t.config == side.config for t in profile.trials)
    return texts | {"Generation": "failed"} if has_failed else texts


def changes(profile: Profile) -> list[tuple[str, str]]:
    """List each change from the baseline to the recommended config, and its gain, largest first."""
    config, before = profile.recommended.config, profile.baseline.config
    if config == before or profile.verdict is Verdict.KEEP:
        return []
    kinds = {drafter.name: "drafter " for drafter in config.drafters}
    kinds |= {config.quant or "": "quant "}
    had = {drafter.name for drafter in before.drafters}
    won = [each for each in profile.findings if each.won and each.what not in had]
    won.sort(key=lambda each: -(each.gain or 0))
    rows = [(kinds.get(each.what, "") + each.what, _worth(each)) for each in won]
    is_raced = profile.confirmation and profile.confirmation.finalist == config
    if not rows:
        drafters = config.drafter_label if config.drafters != before.drafters else ""
        rows = [(each, "") for each in (config.quant, drafters, config.runtime.label) if each]
    placed = config.placement.label if config.placement else ""
    if is_raced and len(rows or [placed]) == 1:  # its own figure would be a second, rougher one
        share = "all of the gain" if profile.verdict is Verdict.FASTER else "the only change"
        rows = [(rows[0][0] if rows else placed, share)]
    if placed and placed not in dict(rows):
        rows.insert(len(rows) * (profile.verdict is not Verdict.FIXED), (placed, "to fit the VRAM"))
    return [(what + _old_value(profile, what), gain) for what, gain in rows]


def _old_value(profile: Profile, change: str) -> str:
    """What the user's command had for the flag or the quant that the change starts with."""
    olds = {words[0]: " ".join(words[1:]) for words in profile.changes.removed}
    olds["quant"] = next((q.name or "" for q in profile.quants if q.path == own_file(profile)), "")
    old = olds.get(change.split()[0])
    return f" (was {old})" if old else ""


def _worth(finding: Finding) -> str:
    if finding.gain is None:
        return finding.why
    if finding.gain < _LEAST_GAIN:
        return "no gain by itself"
    return f"{finding.gain:.2f}x, {'measured' if finding.is_measured else 'predicted'}"


def front_shares(profile: Profile) -> list[float]:
    """Each Pareto point's speed as a share of the recommended point's, or else of the fastest's.

    In tokens a second, the recommended point would show another figure than its race gave.
    """
    speeds = {trial.number: trial.speed for trial in profile.trials}  # a shared file may lack some
    rates = [
        speed.rate_for(profile.goal) if (speed := speeds.get(p.trial)) else p.tokens_per_second
        for p in profile.pareto
    ]
    pairs = zip(rates, profile.pareto, strict=True)
    own = (rate for rate, point in pairs if point.config == profile.recommended.config)
    whole = next(own, None) or max(rates, default=0) or 1
    return [rate / whole for rate in rates]


def command_heading(profile: Profile) -> str:
    if profile.goes_back:
        return "Your first command"
    if profile.recommended.config == profile.baseline.config:
        return "Command (the settings that you had)"
    is_open = profile.verdict is Verdict.UNCONFIRMED
    return "Command (not yet confirmed as faster)" if is_open else "Command"


def evidence(profile: Profile) -> str:
    """A sentence or two on how the speeds in the before-and-after table were measured."""
    if not (race := profile.first_race or profile.confirmation):
        return "The figures are from one launch of each command."
    text = describe_race(race)
    if race.replies_differed:
        text += f" The two sides wrote different text in {race.replies_differed} of the replies."
    return text


def own_file(profile: Profile) -> str:
    """The model file that the user first gave, against which quality is scored.

    A retune's baseline may be another quant.
    """
    retune = profile.provenance.retune
    return (retune.original if retune else profile.baseline).config.model


def quality_cost(profile: Profile) -> str:
    """A sentence on what the recommended quant and KV cache type cost in quality.

    It is empty where the user's own command is recommended.
    """
    config, causes = profile.recommended.config, []
    if config.model != own_file(profile):
        causes.append(f"quant {config.quant or file_name(config.model)}")
    if kv_type := config.runtime.kv_type:
        causes.append(f"KV cache {kv_type}")
    scores = (quant.quality for quant in profile.quants if quant.path == config.model)
    if quality := profile.quality or next(scores, None):
        cause = f" ({', '.join(causes)})" * bool(causes)
        limit = profile.provenance.settings.max_kld
        return f"Quality loss{cause}: {describe_quality(quality, limit)}."
    if causes:
        return f"It uses {listed(causes)}, which can change the text."
    is_own = config == profile.baseline.config and not profile.starts_from_an_answer
    return "" if is_own else "No quality is lost: it has the same model file and KV cache type."


def at_depth(profile: Profile) -> str:
    """How generation holds up as the context fills, or else how far it was filled."""
    if len(profile.depths) < 2:
        return "" if "not tested with a full context" in profile.reason else describe_proof(profile)
    parts = []
    for depth in profile.depths[1:][-2:]:
        has_two = depth.baseline and profile.recommended != profile.baseline
        speeds = [depth.baseline] * bool(has_two) + [depth.recommended]
        rates = " -> ".join(speed_cells(each)[0] for each in speeds)
        parts.append(f"{depth.tokens / 1024:.{depth.tokens < 10240:d}f}k: {rates}")
    return f"Generation at a depth of {'; '.join(parts)} tok/s."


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
        ("Build", provenance.build_name),
        ("Goal", _GOALS[profile.goal]),
        ("Workload", f"{file_name(workload.source)}, {count(workload.records, 'record')}"),
        ("Context", f"{context}{slots}, {count(scenario.concurrency, 'request')} at a time{depth}"),
        (
            "Run",
            f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)} "
            f"on {profile.created[:10]}, seed {scenario.seed}",
        ),
    ]
