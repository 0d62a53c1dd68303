"""All talk with Hugging Face."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from tuner.core.errors import FetchError, InputError, SpectuneError
from tuner.core.events import Say
from tuner.core.units import MIB, size
from tuner.fetch.repository import Contents, Entry, join_shards, sort_entries
from tuner.fetch.stores import Environment
from tuner.models.header import MAX_HEADER_BYTES, Header, UnreadableModel, parse_header
from tuner.models.layouts import hub_cache_folder, shard_names

_TIMEOUT_SECONDS = 30
_HUGGING_FACE = "https://huggingface.co"
_PROGRESS_STEPS = 10
_QUIET_BYTES = 200 * MIB  # a smaller file needs no progress lines


@dataclass(frozen=True)
class Remote:
    repository: str
    env: Environment
    say: Say

    def contents(self) -> Contents:
        sizes = {file.rfilename: file.size or 0 for file in self._listing.siblings or ()}
        if not (contents := sort_entries(join_shards(sizes))).entries:
            raise InputError(
                f"The repository {self.repository} holds no GGUF file. Name one that does, as "
                "OWNER/REPO; such names mostly end in -GGUF."
            )
        return contents

    def header(self, entry: Entry) -> Header | None:
        """Only the start of the file is transferred. None if that cannot be done."""
        headers = build_hf_headers(token=self._access["token"])
        headers["Range"] = f"bytes=0-{MAX_HEADER_BYTES - 1}"
        try:
            with (
                self._explained(f"read {entry.name}"),
                hub.get_session().stream(
                    "GET", self._url(entry.name), headers=headers, timeout=_TIMEOUT_SECONDS
                ) as reply,
            ):
                hub.hf_raise_for_status(reply)
                return parse_header(reply.iter_bytes(MIB), entry.size_bytes)
        except (SpectuneError, UnreadableModel):
            return None

    def into_cache(self, entry: Entry, cache: Path) -> Path:
        with self._downloading(entry, cache):
            first = self._get(entry, cache_dir=cache)[0]
            # The library says which commit is current only where it was asked for a branch.
            if (commit := self._listing.sha) and (folder := hub_cache_folder(first)):
                (folder / "refs").mkdir(exist_ok=True)
                (folder / "refs" / "main").write_text(commit)
            return first

    def into_folder(self, entry: Entry, folder: Path) -> Path:
        """Without the repository's subfolders, and only once every shard has arrived."""
        places = [folder / PurePosixPath(name).name for name in shard_names(entry.name)]
        if taken := [place for place in places if os.path.lexists(place)]:
            raise InputError(
                f"{taken[0]} exists, but is not the repository's whole {entry.name}. "
                "Move it away, then try again."
            )
        with (
            self._downloading(entry, folder),
            tempfile.TemporaryDirectory(prefix=".spectune-", dir=folder) as scratch,
        ):
            for path, place in zip(self._get(entry, local_dir=scratch), places, strict=True):
                path.rename(place)
        return places[0]

    @cached_property
    def _listing(self) -> hub.ModelInfo:
        """Every file comes from its commit, so that a new one cannot split a model's shards."""
        with self._explained(f"list {self.repository}"):
            return hub.HfApi(**self._access).model_info(
                self.repository, files_metadata=True, timeout=_TIMEOUT_SECONDS
            )

    @property
    def _access(self) -> dict[str, Any]:
        """The token of `hf auth login`, which None stands for, is for Hugging Face alone."""
        named = self.env.get("MODEL_ENDPOINT") or self.env.get("HF_ENDPOINT")
        endpoint = (named or hub.constants.ENDPOINT).rstrip("/")
        saved = None if endpoint == _HUGGING_FACE else False
        return {"endpoint": endpoint, "token": self.env.get("HF_TOKEN") or saved}

    def _url(self, name: str) -> str:
        endpoint, commit = self._access["endpoint"], self._listing.sha
        return hub.hf_hub_url(self.repository, name, revision=commit, endpoint=endpoint)

    def _get(self, entry: Entry, **where: Any) -> list[Path]:
        paths, options = [], {**where, **self._access, "revision": self._listing.sha}
        for name in shard_names(entry.name):
            expected, progress = self._digest_of(name), _progress(name, self.say)
            paths.append(
                Path(hub.hf_hub_download(self.repository, name, tqdm_class=progress, **options))
            )
            if expected:
                _verify(paths[-1], expected)
        return paths

    def _digest_of(self, name: str) -> str | None:
        """The file's SHA-256, which some mirrors give only as its ETag."""
        listed = [
            f.lfs.sha256 for f in self._listing.siblings or () if f.rfilename == name and f.lfs
        ]
        tag = (
            listed[0] if listed else hub.get_hf_file_metadata(self._url(name), **self._access).etag
        )
        return tag if tag and re.fullmatch("[0-9a-f]{64}", tag) else None

    @contextmanager
    def _downloading(self, entry: Entry, folder: Path) -> Iterator[None]:
        with self._explained(f"download {entry.name} into {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            if (free := shutil.disk_usage(folder).free) < entry.size_bytes:
                raise FetchError(
                    f"{entry.name} takes {size(entry.size_bytes)}, and {folder} has only "
                    f"{size(free)} free. Make room, then try again."
                )
            self.say(
                f"Downloading {entry.name} ({size(entry.size_bytes)}) from {self.repository} "
                f"into {folder}"
            )
            yield

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except SpectuneError:
            raise
        except GatedRepoError as error:
            raise InputError(
                f"The repository {self.repository} is gated. Accept its terms on Hugging Face, "
                "and set HF_TOKEN to a token of that account."
            ) from error
        except (RepositoryNotFoundError, HFValidationError) as error:
            raise InputError(
                f"{self.repository} is neither a file here nor a repository on Hugging Face. "
                "Check the name; for a private repository, set HF_TOKEN."
            ) from error
        except Exception as error:  # the library's HTTP, Xet and file errors share no base class
            # The library words any failed look-up as a lost connection, and chains the real cause.
            is_vague = isinstance(error, LocalEntryNotFoundError) and error.__cause__
            cause = str(error.__cause__ if is_vague else error).strip().partition("\n")[0]
            raise FetchError(
                f"Cannot {action}: {cause.rstrip('.') or type(error).__name__}. "
                "Check the network and the disk, then try again."
            ) from error


def _verify(path: Path, expected: str) -> None:
    """The file has another name meanwhile, so that a run that is killed leaves none unchecked."""
    unchecked = path.replace(f"{path}.unchecked")
    with unchecked.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != expected:
        unchecked.resolve().unlink()  # in the cache, it is a link to the bytes
        unchecked.unlink(missing_ok=True)
        raise FetchError(
            f"{path.name} arrived damaged: its SHA-256 is not the repository's. It is deleted. "
            "Try again, and if it happens again, check your mirror or proxy."
        )
    unchecked.replace(path)


def _progress(name: str, say: Say) -> type[tqdm]:
    """The library would draw on stderr itself. It may open several bars for one file."""
    said = {0}

    class Progress(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]
            self._size_bytes = options.get("total") or 0

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._size_bytes >= _QUIET_BYTES:
                step = int(self.n * _PROGRESS_STEPS / self._size_bytes)
                if max(said) < step < _PROGRESS_STEPS:
                    said.add(step)
                    say(f"{name}: {step / _PROGRESS_STEPS:.0%}")

    return Progress
