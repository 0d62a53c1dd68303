"""Opens a workload: a file, a pipe, a folder or an archive, told apart by content."""

import gzip
import io
import lzma
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, NamedTuple, cast

from tuner.core.errors import InputError
from tuner.core.files import NotText, as_text, decode
from tuner.core.units import MIB, size
from tuner.workload import limits
from tuner.workload.events import Log
from tuner.workload.fields import Entry, Malformed, Unusable, refusal
from tuner.workload.json_files import EXAMPLE, read_json
from tuner.workload.logs import find_chat
from tuner.workload.shapes import PROMPT_COLUMNS, is_templated
from tuner.workload.tables import find_heading, read_table
from tuner.workload.turns import is_chat, loosely

Entries = Callable[[], Iterator[Entry]]  # each call starts again from the first record

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_FOREIGN = {
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a database",
    b"GGUF": "a model",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
}
_RECORD_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".traj"}
_TEXT_SUFFIXES = {".txt", ".md"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_START_CHARACTERS = 1 << 16
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


class _Member(NamedTuple):
    path: PurePath  # within its folder or archive
    open: Callable[[], IO[bytes]] | None  # None for what is not the user's text


@contextmanager
def open_entries(path: Path) -> Iterator[Entries]:
    """Open a workload, and yield a function that iterates over its records.

    Every limit and all syntax is checked first, which is quick, so that a bad file fails early.
    """
    with ExitStack() as stack:
        with _reading(str(path)):
            entries = _open(path, stack)
        records = 0
        for records, _ in enumerate(entries(), 1):
            if records > limits.MOST_RECORDS:
                raise _too_much(path, f"{limits.MOST_RECORDS:,} records")
        if not records:
            raise InputError(f"The workload {path} is empty. {EXAMPLE}")
        yield entries


def _open(path: Path, stack: ExitStack) -> Entries:
    if path.is_dir():
        return _open_members(path, _walk(path))
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    if not path.is_file():  # a pipe, which can be read only once
        pipe, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while chunk := pipe.read(MIB):
            file.write(chunk)
            _check_bytes(path, file.tell())
    if not _starts_with(file, _ZIP):
        file = _unpacked(file)
        _check_bytes(path, _length(file))
        return partial(_records, file, str(path))
    archive = stack.enter_context(zipfile.ZipFile(file))
    if "[Content_Types].xml" in archive.namelist() or "mimetype" in archive.namelist():
        raise InputError(f"The workload {path} is an office document. Save it as CSV in UTF-8.")
    if any(each.flag_bits & 1 for each in archive.infolist()):
        raise InputError(f"The workload {path} needs a password. Unpack it, and give the folder.")
    members = (
        _member(PurePosixPath(each.filename), partial(archive.open, each))
        for each in archive.infolist()
        if not each.filename.endswith("/")
    )
    return _open_members(path, members)


def _walk(root: Path) -> Iterator[_Member]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=refuse):
        shut = {n for n in folders if _is_litter(n) or Path(folder, n).is_symlink()}
        folders[:] = set(folders) - shut
        for path in (Path(folder, name) for name in (*shut, *files)):
            opener = partial(_open_binary, path) if path.is_file() else None
            yield _member(path.relative_to(root), opener)


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _member(path: PurePath, opener: Callable[[], IO[bytes]] | None) -> _Member:
    return _Member(path, None if any(map(_is_litter, path.parts)) else opener)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.endswith("~") or name.lower() in _LITTER


def _open_members(root: Path, found: Iterator[_Member]) -> Entries:
    members, total = [], 0
    for member in found:
        members.append(member)
        if len(members) > limits.MOST_FILES:
            raise _too_much(root, f"{limits.MOST_FILES:,} files")
        if member.open:
            with _reading(f"{root} {member.path}"), member.open() as file:
                total += _length(_unpacked(file))
            _check_bytes(root, total)
    members.sort(key=lambda member: member.path.parts)
    read = _chats_of if any(_is_a_log(root, member) for member in members) else _member_entries
    return lambda: (entry for member in members for entry in read(root, member))


def _is_a_log(root: Path, member: _Member) -> bool:
    if _suffix(member) not in _RECORD_SUFFIXES:
        return False
    with suppress(InputError):  # the error is reported when the file is read
        value = next(_member_entries(root, member), Entry("", None)).value
        keys = (*PROMPT_COLUMNS, "conversations", "body", "chat")
        return loosely(value).keys().isdisjoint(keys) and _holds_a_log(value)
    return False


def _holds_a_log(value: object) -> bool:
    try:
        return isinstance(value, Log) or find_chat(loosely(value)) is not None
    except Malformed:  # the error is reported when the file is read
        return True


def _chats_of(root: Path, member: _Member) -> Iterator[Entry]:
    """Yield only the chats and requests of a file in a folder or an archive of logs.

    Beside their chats, agents and exports keep indexes, settings, notes and tools' output.
    """
    has_chats = False
    try:
        for entry in _member_entries(root, member) if _suffix(member) in _RECORD_SUFFIXES else ():
            record = loosely(entry.value)
            is_request = any(key in record for key in ("prompt", "messages", "body", "mapping"))
            if is_request or is_chat(entry.value) or _holds_a_log(entry.value):
                has_chats = True
                yield entry
    except InputError:
        if has_chats:  # so this is a damaged log, and not some other kind of file
            raise
    if not has_chats:
        yield Entry(_place(member), Unusable("it lies among logs, and no chat can be read from it"))


def _place(member: _Member) -> str:
    return member.path.as_posix().encode(errors="replace").decode()


def _suffix(member: _Member) -> str:
    return PurePath(member.path.name.lower().removesuffix(".gz")).suffix


def _member_entries(root: Path, member: _Member) -> Iterator[Entry]:
    place, suffix = _place(member), _suffix(member)
    name = f"{root} {place}"
    if not member.open:
        yield Entry(place, Unusable("it is hidden, a backup, or not a plain file"))
        return
    with _reading(name), member.open() as packed:
        file = _unpacked(packed)
        if suffix in _RECORD_SUFFIXES:
            entries = _records(file, name)
            yield from (Entry(f"{place} {entry.place}", entry.value) for entry in entries)
            return
        try:
            value = _prompt_file(file, name, place.rpartition("/")[0])
        except NotText:
            if suffix in _TEXT_SUFFIXES:
                raise
            value = Unusable("it is not text")
    yield Entry(place, value)


def _prompt_file(file: IO[bytes], name: str, folder: str) -> dict[str, str] | Unusable:
    with as_text(file, name) as text:
        prompt = text.read(limits.MOST_RECORD_CHARACTERS + 1)
    if "\0" in prompt:
        return Unusable("it is not text")
    try:
        limits.check_length(len(prompt))
    except limits.OverLimit as error:
        raise refusal(name, error) from error
    if not prompt.strip():
        return Unusable("it has no prompt")
    record = {"prompt": prompt if is_templated(prompt) else prompt.strip("\n")}
    return record | ({"category": folder} if folder else {})


def _records(file: IO[bytes], name: str) -> Iterator[Entry]:
    with _reading(name):
        for magic, kind in _FOREIGN.items():
            if _starts_with(file, magic):
                raise InputError(f"The workload {name} is {kind}. Give JSON Lines or CSV.")
        with as_text(file, name, errors="replace") as text:
            start = text.read(_START_CHARACTERS)
        is_json = start.lstrip()[:1] in ("{", "[", "")
        heading = None if is_json else find_heading(start)
        if not (is_json or heading or ".json" in PurePath(name).name.lower()):
            raise InputError(
                f"The workload {name} is not JSON, and no line at its top names a `prompt` "
                f"column. Add that heading, or give a folder with one prompt in each file."
            )
        if heading:
            file.seek(0)
            table = io.StringIO(decode(file.read(), f"The workload {name}"), newline=None)
            yield from read_table(table, name, heading)
            return
        with as_text(file, f"The workload {name}") as text:
            yield from read_json(text, name)


def _starts_with(file: IO[bytes], magic: bytes) -> bool:
    file.seek(0)
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def _unpacked(file: IO[bytes]) -> IO[bytes]:
    if _starts_with(file, _GZIP):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
    return file


def _length(file: IO[bytes]) -> int:
    """A file's size in bytes once it is unpacked.

    A packed file is read and counted, as far as the limit, since the size it declares may be false.
    """
    if not isinstance(file, gzip.GzipFile | zipfile.ZipExtFile):
        return file.seek(0, os.SEEK_END)
    length = 0
    while length <= limits.MOST_BYTES and (chunk := file.read(MIB)):
        length += len(chunk)
    return length


def _check_bytes(path: Path, total: int) -> None:
    if total > limits.MOST_BYTES:
        raise _too_much(path, f"{size(limits.MOST_BYTES)}, counted after decompression")


def _too_much(path: Path, limit: str) -> InputError:
    return InputError(
        f"The workload {path} is over the limit of {limit}. "
        "Give a part of it; a few hundred requests are plenty."
    )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, UnicodeDecodeError) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"Cannot read the workload {name}: {cause}. Check it.") from error
        raise InputError(
            f"The workload {name} is a damaged or incomplete archive ({error}). Make it again."
        ) from error
