"""The disk store: JSON by name, never evicted, committed durably."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from egoqa.cache.claims import Claim, guard
from egoqa.cache.database import (
    CacheError,
    CacheReader,
    Damaged,
    database_in,
    explained_errors,
    is_started,
    open_diskcache,
)
from egoqa.cache.frames import FrameStore
from egoqa.cache.keys import CALL, FORMAT, CacheEntry, Json

Faulty = Callable[[Json], bool]
"""Whether a stored call holds a server's fault instead of a reply, so that a reply may take its place."""


class Store:
    """Responses by key, where the first one stored wins, and notes, which may be replaced."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.database = database_in(folder)
        self.folder = self.database.parent
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        with explained_errors(self.database):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.writable = all(os.access(p, os.W_OK) for p in (self.folder, self.database) if p.exists())
            self._cache = self._open() if self.writable else self._open_copy()
            self._inode = self.database.stat().st_ino if self.writable else None
        self.frames = FrameStore(self.folder)
        if self.note("format") is None:
            self.add_entries([CacheEntry.of("format", {"version": FORMAT})])

    def _open(self) -> Any:
        if not is_started(self.database):
            # Under the lock, an empty file is one that was cut, and not one that another process has just begun.
            with guard(self.folder):
                if not self.database.exists():
                    return open_diskcache(self.folder)
        CacheReader(self.database).close()
        return open_diskcache(self.folder)

    def _open_copy(self) -> Any:
        """diskcache writes as it opens, so a read-only cache is read through a copy."""
        self._scratch = tempfile.TemporaryDirectory(prefix="egoqa-")
        if self.database.exists():
            with CacheReader(self.database) as reader:
                reader.copy_to(Path(self._scratch.name, self.database.name))
        return open_diskcache(Path(self._scratch.name))

    def get(self, key: str) -> Json | None:
        return self.note(CALL + key)

    def add(self, calls: Mapping[str, Json], faulty: Faulty | None = None) -> dict[str, Json]:
        """Store calls in one commit. Returns, for every key, the call that stands."""
        earlier = self.add_entries([CacheEntry.of(CALL + key, call) for key, call in calls.items()], faulty)
        return {key: earlier[CALL + key].value if CALL + key in earlier else call for key, call in calls.items()}

    def add_entries(self, entries: Sequence[CacheEntry], faulty: Faulty | None = None) -> dict[str, CacheEntry]:
        """Store what is new, in one commit. Returns the entries that were there before, and stay."""
        rows = [(entry.name, entry.packed) for entry in entries]  # before the lock, to give other processes a turn
        earlier = {}
        with explained_errors(self.database), self._cache.transact(retry=True):
            for name, packed in rows:
                if self._cache.add(name, packed):
                    continue
                if (stored := self._entry(name)) is None:
                    raise Damaged(self.database, f"entry {name} is listed but cannot be read")
                if faulty and name.startswith(CALL) and stored.packed != packed and faulty(stored.value):
                    self._cache.set(name, packed)
                else:
                    earlier[name] = stored
        return earlier

    def note(self, name: str) -> Json | None:
        """Any entry, untyped. `egoqa.cache.notes` has the kinds."""
        entry = self._entry(name)
        return entry.value if entry else None

    def set_notes(self, values: Mapping[str, Json | None]) -> None:
        """Replace notes, or delete them with None, in one commit."""
        with explained_errors(self.database), self._cache.transact(retry=True):
            for name, value in values.items():
                if value is None:
                    self._cache.delete(name)
                else:
                    self._cache.set(name, CacheEntry.of(name, value).packed)

    @contextmanager
    def claim(self, keys: Iterable[str]) -> Iterator[Claim]:
        """Of these calls, those that no other process has claimed. Until the block ends, no other will begin them."""
        with explained_errors(self.database):
            claim = Claim(self.folder, keys)
        try:
            self.require_writable()
            yield claim
        finally:
            claim.release()

    def require_writable(self) -> None:
        if not self.writable:
            raise CacheError(f"{self.folder}: the cache is read-only, so it cannot be changed; use another --cache")
        if not self.database.exists() or self.database.stat().st_ino != self._inode:
            raise CacheError(f"{self.folder}: the cache was moved or repaired meanwhile; run the command again")

    def close(self) -> None:
        self._cache.close()
        if self._scratch:
            self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _entry(self, name: str) -> CacheEntry | None:
        with explained_errors(self.database):
            packed = self._cache.get(name, retry=True)
        if packed is None:
            return None
        if entry := CacheEntry.unpacked(name, packed):
            return entry
        raise Damaged(self.database, f"entry {name} is damaged")
