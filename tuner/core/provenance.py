"""What a profile was tuned on and with, so that it can be checked and tuned again.

Nothing here holds a prompt, a secret, a storage URL, or a `--before` or `--after` command.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass

from tuner.core.command import Command


def digest_of(value: object) -> str:
    """Returns the SHA-256 of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class BuildPrint:
    version: str | None  # as the server reports it, which may be wrong
    flags: str  # a digest of the flags that the server's --help lists
    files: dict[str, str]  # the program and its libraries: name -> a digest of the content
    script: str | None = None  # a digest of the wrapper script, if the server is one
    package_number: int | None = None  # conda-forge's builds all report themselves as number 1

    @property
    def digest(self) -> str:
        """Identifies the build. File names and the wrapper script hold paths, and are left out."""
        return digest_of([self.version, self.flags, sorted(self.files.values())])

    @property
    def label(self) -> str:
        """A short name, such as b9222. Two builds may share one; only `digest` tells them apart."""
        said = re.search(r"(?:^|build )(\d+)(?![\d.])", self.version or "")
        commit = re.search(r"\b[0-9a-f]{7,}\b", self.version or "")
        if number := (int(said[1]) if said and int(said[1]) > 1 else self.package_number):
            return f"b{number}"
        return f"commit {commit[0]}" if commit else self.version or "a build with no number"


@dataclass(frozen=True)
class ModelPrint:
    path: str
    size_bytes: int
    modified_ns: int
    header: str  # a digest of the file's two ends


@dataclass(frozen=True)
class Fingerprint:
    """Everything outside the command's own flags whose change can make a tuned result stale."""

    build: BuildPrint
    host: str  # the system, the processor and the RAM
    gpus: list[str]
    driver: str | None
    models: list[ModelPrint]  # the target first
    drafter_types: list[str]
    workload: str
    space: str

    @property
    def digest(self) -> str:
        values = asdict(self)
        del values["build"]["package_number"]  # it is only a name, which format 1 may lack
        return digest_of(values)

    @property
    def portable_digest(self) -> str:
        """A digest that is equal on identical machines, whatever their paths and file times."""
        models = [(model.size_bytes, model.header) for model in self.models]
        portable = {"build": self.build.digest, "models": [models[:1], sorted(models[1:])]}
        return digest_of(asdict(self) | portable)


@dataclass(frozen=True)
class Settings:
    """The arguments of a run that its commands and scenario do not show. Paths are absolute."""

    workload: str | None
    workload_copy: str | None  # the digest that names a private copy in the state folder
    space: str | None
    space_copy: str | None
    reserve_bytes: int | None
    max_vram_bytes: int | None
    models_dirs: list[str]
    max_kld: float
    keep_quant: bool
    has_default_context: bool = False
    reply_tokens: int | None = None


@dataclass(frozen=True)
class Drift:
    """The previous answer's speed when it was tuned and now, on the same requests."""

    tokens_per_second_before: float
    tokens_per_second_now: float
    is_slowdown: bool


@dataclass(frozen=True)
class Retune:
    """How a revision follows from the one before."""

    changes: list[str]
    previous_build: str | None
    drift: Drift | None  # None if the two runs timed nothing in common
    original: Command  # the baseline of the first tune
    starts_from_the_original: bool = False  # whether `original` is this revision's baseline too


@dataclass(frozen=True)
class Provenance:
    build: str  # for people to read; never compared
    machine: str
    fingerprint: Fingerprint
    settings: Settings
    retune: Retune | None = None

    @property
    def build_name(self) -> str:
        """The build's name for people.

        Early profiles stored a raw version and digest in `build`.
        """
        return self.fingerprint.build.label if " #" in self.build else self.build
