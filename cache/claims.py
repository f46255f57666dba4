"""Which calls are being made right now, so that the processes that share a cache pay for each once."""

import os
import platform
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


class Claim:
    """A list of keys beside a lock. The system frees the lock of a killed process, and its list then counts no more."""

    def __init__(self, folder: Path, wanted: Iterable[str]) -> None:
        self._path = folder / f"claim-{uuid.uuid4().hex}.lock"
        self._lock, self._guard = shared_lock(self._path), guard(folder)
        us = f"process {os.getpid()} on {platform.node()}"
        with self._guard:
            self.keys, self.holders = set(wanted), list[str]()  # ours, and who has the rest
            for holder, *keys in live_claims(folder):
                if not self.keys.isdisjoint(keys):
                    self.keys.difference_update(keys)
                    self.holders.append(holder)
            try:
                self._lock.acquire()
                _listing(self._path).write_text("\n".join([us, *self.keys]), encoding="utf-8")
            except BaseException:
                self.release()
                raise

    def release(self) -> None:
        self._lock.release()
        with suppress(OSError), self._guard:  # the next claim clears away what is left
            _remove(self._path)


def shared_lock(path: Path, timeout: float = -1) -> "BaseFileLock":
    """One that the other users of a lab's cache can take too."""
    from filelock import FileLock  # slow to import, and a cached run takes no lock

    return FileLock(path, timeout=timeout, mode=0o666, thread_local=False)


def guard(folder: Path) -> "BaseFileLock":
    """Held while a claim is made or cleared away, and while the database is made or replaced."""
    return shared_lock(folder / "claims.lock")


def live_claims(folder: Path) -> list[list[str]]:
    """For each claim, its holder followed by its keys. Call this under the guard."""
    return [held for lock in folder.glob("claim-*.lock") if (held := _held(lock))]


def _held(lock: Path) -> list[str]:
    """The holder and its keys, or nothing if it has ended."""
    with suppress(PermissionError):  # another user's private files
        try:
            with shared_lock(lock, timeout=0):
                pass
        except TimeoutError:
            return _listing(lock).read_text(encoding="utf-8").splitlines()
        _remove(lock)
    return []


def _listing(lock: Path) -> Path:
    return lock.with_suffix(".keys")


def _remove(lock: Path) -> None:
    _listing(lock).unlink(missing_ok=True)
    lock.unlink(missing_ok=True)
