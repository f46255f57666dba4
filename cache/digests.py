"""SHA-256 of files, remembered for as long as a file's stamp shows that it is unchanged."""

import hashlib
import os
import stat
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from egoqa.cache.keys import digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store

# An edit within one tick of the file system's clock leaves the change time as it was.
_SETTLED_NS = 3 * 10**9
_COARSE_TICK_NS = 10**7
_LARGE_BYTES = 4 << 20
_BLOCKS, _BLOCK_BYTES = 8, 4096
_MOUNTS = Path("/proc/self/mountinfo")

_FOLDERS = Notes(NoteKind.FILE_DIGESTS, dict[str, tuple[str, str]])  # by file name, the stamp and the digest
_confirmed: dict[str, tuple[str, str]] = {}  # for this process: by path, the stamp and the digest


class File(NamedTuple):
    """A file as it was just before it is read."""

    path: str
    size: int
    stamp: str | None  # differs after any later edit; None where that is not certain
    doubtful: bool  # its file system may have no change time of its own, and only copy the modification time


def examine(path: str | os.PathLike[str], limit: int | None = None) -> File:
    """Raises OSError for anything but a regular file of at most `limit` bytes."""
    now, info = time.time_ns(), os.stat(path)
    if not stat.S_ISREG(info.st_mode):
        raise OSError(0, "not a regular file", os.fspath(path))
    if limit and info.st_size > limit:
        raise OSError(0, f"{info.st_size >> 20} MB is over the limit of {limit >> 20} MB", os.fspath(path))
    # Times in whole ticks are the mark of exFAT and squashfs.
    doubtful = info.st_ctime_ns % _COARSE_TICK_NS == 0 or _is_fuse(info.st_dev)
    # On POSIX no program can set the change time back, so it reveals an edit that keeps size and mtime.
    settled = os.name == "posix" and now - info.st_ctime_ns > _SETTLED_NS
    if not settled or (doubtful and info.st_size < _LARGE_BYTES):
        return File(os.fspath(path), info.st_size, None, doubtful)
    stamp = f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
    if doubtful:
        stamp += " " + _excerpt(path, info.st_size)
    return File(os.fspath(path), info.st_size, stamp, doubtful)


@cache
def _is_fuse(device: int) -> bool:
    """Mounts of cloud storage are FUSE programs, which report whatever times they like. Only Linux lists them."""
    try:
        mounts = _MOUNTS.read_text(encoding="latin-1").split("\n")
    except OSError:
        return False
    return any(" - fuse" in mount and mount.split()[2] == f"{os.major(device)}:{os.minor(device)}" for mount in mounts)


def _excerpt(path: str | os.PathLike[str], size: int) -> str:
    """A digest of a few blocks, which tells two checkpoints or clips apart where their sizes and times are equal."""
    with open(path, "rb", buffering=0) as file:
        blocks = [os.pread(file.fileno(), _BLOCK_BYTES, size * n // _BLOCKS) for n in range(_BLOCKS)]
    return hashlib.sha256(b"".join(blocks)).hexdigest()[:16]


def read_digest(file: File) -> str:
    """Hashes the file, unless this process knows its digest. Threads may call this."""
    stamp, known = _confirmed.get(file.path, ("", ""))
    if stamp == file.stamp:
        return known
    with open(file.path, "rb", buffering=0) as opened:
        found = hashlib.file_digest(opened, "sha256").hexdigest()
    if file.stamp:
        _confirmed[file.path] = file.stamp, found
    return found


class DigestNotes:
    """The digests that a cache remembers. It has a note for each folder, since a note for each frame would be slow."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._folders: dict[str, dict[str, tuple[str, str]]] = {}
        self._changed: set[str] = set()

    def recall(self, file: File) -> str | None:
        folder, name = os.path.split(file.path)
        stamp, found = self._note(folder).get(name, ("", ""))
        if stamp != file.stamp:
            return None
        if not file.doubtful:  # otherwise a file is still hashed once before a new call shows it to a model
            _confirmed[file.path] = stamp, found
        return found

    def remember(self, file: File, found: str) -> None:
        if file.stamp:
            folder, name = os.path.split(file.path)
            self._note(folder)[name] = file.stamp, found
            self._changed.add(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _FOLDERS.put_all(self._store, {_key(folder): self._folders[folder] for folder in self._changed})

    def _note(self, folder: str) -> dict[str, tuple[str, str]]:
        if folder not in self._folders:
            self._folders[folder] = _FOLDERS.get(self._store, _key(folder)) or {}
        return self._folders[folder]


def file_digest(path: str | os.PathLike[str], store: Store | None = None) -> str:
    """Raises OSError for anything but a readable regular file."""
    file = examine(path)
    with DigestNotes(store) as notes:
        if not (found := notes.recall(file)):
            notes.remember(file, found := read_digest(file))
    return found


def _key(folder: str) -> str:
    return digest(os.path.abspath(folder))
