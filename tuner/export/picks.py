"""Chooses a point of a profile's Pareto front, and finds the speed that was measured for it.

The front holds the fastest config for each amount of memory. A *pick* is the value of `--pick`:
fastest, balanced, smallest, or a point's number.
"""

from dataclasses import replace

from tuner.core.command import Changes, Command
from tuner.core.errors import InputError
from tuner.core.profile import ParetoPoint, Profile, Speed, Verdict
from tuner.export.document import caveats
from tuner.llama.flags import split_argv, with_argv

_NOT_RECOMMENDED = "This is not the recommended point: its speed is from one launch."


def pick_point(profile: Profile, pick: str) -> ParetoPoint:
    """Find the point that `pick` names, or that has that number on the front, counted from 1."""
    for place, point in enumerate(profile.pareto, 1):
        if pick in (*point.picks, str(place)):
            return point
    advice = f"Pick fastest, balanced, smallest, or a number from 1 to {len(profile.pareto)}."
    raise InputError(
        f"{profile.name} has no point {pick!r}. "
        + (advice if profile.pareto else "Its front is empty, so leave out --pick.")
    )


def command_of(profile: Profile, point: ParetoPoint) -> Command:
    return replace(with_argv(profile.recommended, point.argv), config=point.config)


def with_pick(profile: Profile, pick: str | None) -> tuple[Profile, list[str]]:
    """Return the profile as if it recommended the picked point, and warnings about its command."""
    point = None if pick is None else pick_point(profile, pick)
    if point and point.config != profile.recommended.config:
        depths = [t.depth for t in profile.trials if t.config == point.config and t.depth]
        picked = with_command(profile, command_of(profile, point), _NOT_RECOMMENDED)
        picked = replace(picked, proof=depths[-1] if depths else None, quality=point.quality)
        return picked, [_NOT_RECOMMENDED, *caveats(picked)]
    is_new = profile.recommended.config != profile.baseline.config
    is_unconfirmed = is_new and profile.verdict is Verdict.UNCONFIRMED
    doubts = [f"This command is unconfirmed. {profile.reason}"] if is_unconfirmed else []
    return profile, doubts + caveats(profile)


def with_command(profile: Profile, command: Command, reason: str) -> Profile:
    """Return the profile as if it recommended `command`, without the old winner's evidence."""
    return replace(
        profile,
        verdict=Verdict.UNCONFIRMED,
        reason=reason,
        speedup=None,
        recommended=command,
        changes=_changes(profile.baseline, command),
        confirmation=None,
        first_race=None,
        proof=None,
        quality=None,
        is_slower_at_depth=False,
        depths=[],
        contexts=[],
    )


def _changes(baseline: Command, command: Command) -> Changes:
    before, after = ([list(g.words) for g in split_argv(c)[1]] for c in (baseline, command))
    return Changes.between(before, after)


def recommended_speed(profile: Profile) -> Speed | None:
    """The recommended config's speed from its race, or else from its first timed launch."""
    config, race = profile.recommended.config, profile.first_race or profile.confirmation
    if race and profile.goes_back:
        return race.baseline_speed
    if race and config == race.finalist:
        return race.finalist_speed
    if race and config == profile.baseline.config:
        return race.baseline_speed
    return next((t.speed for t in profile.trials if t.config == config and t.speed), None)
