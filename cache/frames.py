"""Decoded frames, kept between commands. Unlike a reply, any of them can be made again, so losing one is harmless."""

import os
import shutil
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from egoqa.cache.database import CacheError, Damaged, database_in, explained_errors, open_bounded
from egoqa.errors import EgoqaError

LIMIT_VARIABLE = "EGOQA_FRAMES_GB"

_USUAL_GB = 10


class FrameStore:
    """Bytes by name, in a database of their own beside the replies. The oldest make room for new ones.

    A fault of the disk or of the database is a miss, never an error.
    """

    def __init__(self, cache: Path | None) -> None:
        """Unless the `cache` folder exists, nothing is kept."""
        self._folder = Path(cache or "", "decoded-frames")
        self._exists = bool(cache and cache.is_dir())
        # A quarter of the free space at most, since paid replies need that disk more.
        room = shutil.disk_usage(self._folder.parent).free + self.size if self._exists else 0
        self.limit = min(_asked_limit(), room // 4) if room else 0
        self._cache: Any = None
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        """Bytes on disk."""
        with suppress(OSError):
            return database_in(self._folder).stat().st_size if self._exists else 0
        return 0

    def get(self, name: str) -> bytes | None:
        with self._lock, self._ignoring_faults():
            if self.limit and (stored := self._opened().get(name)):
                data: bytes = stored[4:]
                return data if stored[:4] == _checksum(name, data) else None
        return None

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._lock, self._ignoring_faults():
            if self.limit:
                with (cache := self._opened()).transact():
                    for name, data in values.items():
                        cache.set(name, _checksum(name, data) + data)
                cache.cull(retry=False)

    def clear(self) -> None:
        """Another process that is using the store starts it again."""
        self._cache = None
        for file in self._folder.glob(database_in(self._folder).name + "*") if self._exists else ():  # with its journal
            file.unlink(missing_ok=True)

    def _opened(self) -> Any:
        if self._cache is None:
            self._folder.mkdir(exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")  # a cache may be committed, but footage must not be
            self._cache = open_bounded(self._folder, self.limit)
        return self._cache

    @contextmanager
    def _ignoring_faults(self) -> Iterator[None]:
        try:
            with explained_errors(self._folder):
                yield
        except (Damaged, LookupError, TypeError, ValueError):  # as after a power cut; diskcache trusts its settings
            with suppress(OSError):
                self.clear()
        except CacheError:  # full, read-only, busy, or emptied by another process
            self._cache = None


def _asked_limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_USUAL_GB)
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    raise EgoqaError(f"{LIMIT_VARIABLE} must be a number of gigabytes, 0 or more, not {text!r}")


NO_FRAMES = FrameStore(None)


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4)
