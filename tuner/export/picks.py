"""Chooses a point of a profile's Pareto front."""

from dataclasses import replace

from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.core.profile import ParetoPoint, Profile


def pick_point(profile: Profile, pick: str) -> ParetoPoint:
    """By name, or by its place on the front, counted from 1."""
    for place, point in enumerate(profile.pareto, 1):
        if pick in (*point.picks, str(place)):
            return point
    raise InputError(
        f"{profile.name} has no point {pick!r}. "
        f"Pick fastest, balanced, smallest, or a number from 1 to {len(profile.pareto)}."
    )


def command_of(profile: Profile, point: ParetoPoint) -> Command:
    return replace(profile.recommended, argv=point.argv, config=point.config)
