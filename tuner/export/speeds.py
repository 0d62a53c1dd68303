"""Finds what was measured of the command that a profile recommends."""

from tuner.core.profile import Profile, Speed


def recommended_speed(profile: Profile) -> Speed | None:
    """From the confirmation if it was raced there, and otherwise from its first timed launch."""
    config, race = profile.recommended.config, profile.confirmation
    if race and config == race.finalist:
        return race.finalist_speed
    if race and config == profile.baseline.config:
        return race.baseline_speed
    return next((t.speed for t in profile.trials if t.config == config and t.speed), None)
