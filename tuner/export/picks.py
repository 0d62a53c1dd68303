"""Chooses a point of a profile's Pareto front."""

from dataclasses import replace

from tuner.core.command import Changes, Command
from tuner.core.errors import InputError
from tuner.core.profile import ParetoPoint, Profile, Verdict
from tuner.llama.grouping import split_argv

_NOT_RECOMMENDED = "This is not the recommended point: its speed is from one launch."
_UNPROVED = "This point is unproved: it was not proved with a full context, and may fail there."


def pick_point(profile: Profile, pick: str) -> ParetoPoint:
    """By name, or by its place on the front, counted from 1."""
    for place, point in enumerate(profile.pareto, 1):
        if pick in (*point.picks, str(place)):
            return point
    advice = f"Pick fastest, balanced, smallest, or a number from 1 to {len(profile.pareto)}."
    raise InputError(
        f"{profile.name} has no point {pick!r}. "
        + (advice if profile.pareto else "Its front is empty, so leave out --pick.")
    )


def command_of(profile: Profile, point: ParetoPoint) -> Command:
    return replace(profile.recommended, argv=point.argv, config=point.config)


def with_pick(profile: Profile, pick: str | None) -> tuple[Profile, list[str]]:
    """The profile as if it recommended that point, and warnings about its command."""
    if pick is None:
        is_unconfirmed = profile.verdict is Verdict.UNCONFIRMED
        return profile, [f"This command is unconfirmed. {profile.reason}"] * is_unconfirmed
    point = pick_point(profile, pick)
    warnings = [] if point.proved else [_UNPROVED]
    if point.config == profile.recommended.config:
        return profile, with_pick(profile, None)[1] + warnings
    picked = with_command(profile, command_of(profile, point), _NOT_RECOMMENDED)
    depths = [t.depth for t in profile.trials if t.config == point.config and t.depth]
    return replace(picked, proof=depths[-1] if depths else None), [_NOT_RECOMMENDED, *warnings]


def with_command(profile: Profile, command: Command, reason: str) -> Profile:
    """The profile as if it recommended that command, with none of the winner's claims."""
    return replace(
        profile,
        verdict=Verdict.UNCONFIRMED,
        reason=reason,
        speedup=None,
        recommended=command,
        changes=_changes(profile.baseline, command),
        confirmation=None,
        proof=None,
    )


def _changes(baseline: Command, command: Command) -> Changes:
    before, after = ([list(g.words) for g in split_argv(c)[1]] for c in (baseline, command))
    return Changes.between(before, after)
