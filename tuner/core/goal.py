"""What a run makes fast. The search, the verdict, the front and a retune all ask its goal."""

from enum import StrEnum
from typing import Any

from tuner.core.errors import InputError

_LEAST_SECONDS = 1e-6  # a reply of one token takes no time to generate, and has no logarithm


class Goal(StrEnum):
    """A request is a wait for its first token, and then the generation of the rest."""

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
        """The part of a request's time that counts. Both may be numbers or arrays."""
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
        """Which figure in tokens a second stands for it in a plot."""
        return {"time": "overall", "first-token": "prefill", "generation": "generation"}[self]
