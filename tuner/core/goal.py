"""The goal of a run: which part of a request's time it tries to shorten.

The search, the verdict, the Pareto front and a retune all measure time by it.
"""

from enum import StrEnum
from typing import Any

from tuner.core.errors import InputError

_LEAST_SECONDS = 1e-6  # a reply of one token takes no time to generate, and has no logarithm


class Goal(StrEnum):
    """Which time counts: the wait for the first token, the generation of the rest, or both."""

    TIME = "time"
    FIRST_TOKEN = "first-token"
    GENERATION = "generation"

    @classmethod
    def named(cls, name: str) -> "Goal":
        if name not in list(cls):
            raise InputError(f"--goal is {name!r}. Choose from {', '.join(cls)}.")
        return cls(name)

    @property
    def counts_the_wait(self) -> bool:
        return self is not Goal.GENERATION

    @property
    def counts_generation(self) -> bool:
        return self is not Goal.FIRST_TOKEN

    def seconds(self, waiting: Any, generating: Any) -> Any:
        """Returns the part of a request's time that counts. The arguments may be arrays."""
        if self is Goal.TIME:
            return waiting + generating
        return (waiting if self.counts_the_wait else generating) + _LEAST_SECONDS

    @property
    def qualifier(self) -> str:
        """The words that follow "as fast as the baseline"."""
        return {"time": "", "first-token": " to the first token", "generation": " at generating"}[
            self
        ]

    @property
    def rate_name(self) -> str:
        """The name of the tokens-per-second figure that a plot shows for this goal."""
        return {"time": "overall", "first-token": "prefill", "generation": "generation"}[self]
