"""What a profile was tuned on and with, so that it can be checked and tuned again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provenance:
    build: str  # for people to read; never compared
    machine: str
