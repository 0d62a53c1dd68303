"""Lists a Hugging Face repository, and reads or downloads its files."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from tuner.core.errors import FetchError, InputError, SpectuneError
from tuner.core.events import Say
from tuner.core.units import MIB, duration, size
from tuner.fetch.repository import Contents, Entry, join_shards, sort_entries
from tuner.fetch.stores import Environment
from tuner.models.header import MAX_HEADER_BYTES, Header, UnreadableModel, parse_header
from tuner.models.layouts import shard_names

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
        """Read a GGUF's header by fetching only the start of the file.

        None if that cannot be done.
        """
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
        """Download an entry into a Hugging Face cache, and return the path of its first shard.

        The files are fetched as blobs first; huggingface_hub then finds them there, and lays out
        the rest.
        """
        folder = cache / f"models--{self.repository.replace('/', '--')}"
        with self._explained(f"download {entry.name} into {cache}"):
            digests = {name: self._digest_of(name) for name in shard_names(entry.name)}
            self._fetch(entry, {n: folder / "blobs" / d for n, d in digests.items() if d}, cache)
            paths = [self._through_the_library(name, cache_dir=cache) for name in digests]
            # The library says which commit is current only where it was asked for a branch.
            if commit := self._listing.sha:
                (folder / "refs").mkdir(exist_ok=True)
                (folder / "refs" / "main").write_text(commit)
            return paths[0]

    def into_folder(self, entry: Entry, folder: Path) -> Path:
        """Download an entry straight into `folder`, without the repository's subfolders.

        Its shards get their real names only once all of them have arrived.
        """
        places = {name: folder / PurePosixPath(name).name for name in shard_names(entry.name)}
        if taken := [place for place in places.values() if os.path.lexists(place)]:
            raise InputError(
                f"{taken[0]} exists, but is not the repository's whole {entry.name}. "
                "Move it away, then try again."
            )
        with self._explained(f"download {entry.name} into {folder}"):
            marks = {name: self._digest_of(name) or self._listing.sha or "" for name in places}
            hidden = {n: folder / f".{place.name}.{marks[n][:12]}" for n, place in places.items()}
            self._fetch(entry, hidden, folder)
            for name, place in places.items():
                hidden[name].rename(place)
        return places[entry.name]

    @cached_property
    def _listing(self) -> hub.ModelInfo:
        """The repository's files and its current commit.

        Every file is fetched from that commit, so that a new one cannot mix versions of a model's
        shards.
        """
        with self._explained(f"list {self.repository}"):
            return hub.HfApi(**self._access).model_info(
                self.repository, files_metadata=True, timeout=_TIMEOUT_SECONDS
            )

    @property
    def _access(self) -> dict[str, Any]:
        """The endpoint and the token for huggingface_hub.

        A token of None stands for the one saved by `hf auth login`, which is never sent to a
        mirror.
        """
        named = self.env.get("MODEL_ENDPOINT") or self.env.get("HF_ENDPOINT")
        endpoint = (named or hub.constants.ENDPOINT).rstrip("/")
        saved = None if endpoint == _HUGGING_FACE else False
        return {"endpoint": endpoint, "token": self.env.get("HF_TOKEN") or saved}

    def _url(self, name: str) -> str:
        endpoint, commit = self._access["endpoint"], self._listing.sha
        return hub.hf_hub_url(self.repository, name, revision=commit, endpoint=endpoint)

    def _fetch(self, entry: Entry, places: Mapping[str, Path], folder: Path) -> None:
        """Download each file to its path in `places`, resuming from whatever an earlier try left.

        huggingface_hub's own download would start again.
        """
        sizes = {file.rfilename: file.size or 0 for file in self._listing.siblings or ()}
        parts = {name: Path(f"{place}.part") for name, place in places.items()}
        held = (path for path in (*places.values(), *parts.values()) if path.exists())
        missing = entry.size_bytes - sum(path.stat().st_size for path in held)
        folder.mkdir(parents=True, exist_ok=True)
        if (free := shutil.disk_usage(folder).free) < missing:
            raise FetchError(
                f"{entry.name} takes {size(missing)}, and {folder} has only {size(free)} free. "
                "Make room, then try again."
            )
        self.say(f"Downloading {entry.name} ({size(missing)}) from {self.repository} into {folder}")
        for name, place in places.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(Path(tempfile.gettempdir(), f"spectune-{place.name[-64:]}.lock")):
                if not place.exists():
                    self._transfer(name, parts[name], sizes[name])
                    _verify(name, parts[name], self._digest_of(name))
                    parts[name].rename(place)

    def _transfer(self, name: str, part: Path, size_bytes: int) -> None:
        if size_bytes > hub.constants.MAX_HTTP_DOWNLOAD_SIZE:  # only Xet carries larger files
            with tempfile.TemporaryDirectory(prefix=".spectune-", dir=part.parent) as scratch:
                self._through_the_library(name, local_dir=scratch).rename(part)
            return
        try:
            with part.open("ab") as file:
                http_get(
                    self._url(name),
                    file,
                    resume_size=file.tell(),
                    headers=build_hf_headers(token=self._access["token"]),
                    expected_size=size_bytes,
                    tqdm_class=_progress(name, self.say),
                )
        finally:
            if part.exists() and not part.stat().st_size:
                part.unlink()

    def _through_the_library(self, name: str, **where: Any) -> Path:
        options = {**where, **self._access, "revision": self._listing.sha}
        progress = _progress(name, self.say)
        return Path(hub.hf_hub_download(self.repository, name, tqdm_class=progress, **options))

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
            if why := _refusal(error):
                raise InputError(why) from error
            raise InputError(
                f"{self.repository} is neither a file here nor a repository on Hugging Face. "
                "Check the name; for a private repository, set HF_TOKEN."
            ) from error
        except Exception as error:  # the library's HTTP, Xet and file errors share no base class
            if why := _refusal(error):
                raise FetchError(f"Cannot {action}. {why}") from error
            # The library words any failed look-up as a lost connection, and chains the real cause.
            is_vague = isinstance(error, LocalEntryNotFoundError) and error.__cause__
            cause = str(error.__cause__ if is_vague else error).strip().partition("\n")[0]
            raise FetchError(
                f"Cannot {action}: {cause.rstrip('.') or type(error).__name__}. "
                "Check the network and the disk, then try again."
            ) from error


def _refusal(error: BaseException | None) -> str | None:
    """A message for a rate limit or a refused token, or None for any other error."""
    reply = getattr(error, "response", None)
    if reply is None:
        return _refusal(error.__cause__) if error else None
    if reply.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        told = f"{reply.headers.get('RateLimit', '')};t={reply.headers.get('Retry-After', '')}"
        wait = re.search(r"\bt=(\d+)", told)
        when = f"in {duration(int(wait[1]))}" if wait else "in a few minutes"
        return f"Hugging Face has had too many requests from here. Try again {when}."
    is_denied = reply.status_code == HTTPStatus.UNAUTHORIZED and "X-Error-Code" not in reply.headers
    if is_denied and "Authorization" in reply.request.headers:
        return (
            "Hugging Face refuses your token. Set HF_TOKEN to a valid one, or run `hf auth login`."
        )
    return None


def _verify(name: str, part: Path, expected: str | None) -> None:
    with part.open("rb") as file:
        is_sound = not expected or hashlib.file_digest(file, "sha256").hexdigest() == expected
    if not is_sound:
        part.unlink()
        raise FetchError(
            f"{PurePosixPath(name).name} arrived damaged: its SHA-256 is not the repository's. It "
            "is deleted. Try again, and if it happens again, check your mirror or proxy."
        )


def _progress(name: str, say: Say) -> type[tqdm]:
    """A tqdm class that reports a download's progress through `say`, in steps of 10%.

    huggingface_hub would otherwise draw on stderr itself, and it may open several bars for one
    file.
    """
    said = {0}

    class Progress(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]
            self._size_bytes, self.n = options.get("total") or 0, options.get("initial") or 0

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._size_bytes >= _QUIET_BYTES:
                step = int(self.n * _PROGRESS_STEPS / self._size_bytes)
                if max(said) < step < _PROGRESS_STEPS:
                    said.add(step)
                    say(f"{name}: {step / _PROGRESS_STEPS:.0%}")

    return Progress
