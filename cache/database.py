"""The database file. Only this module uses diskcache, its undocumented names and the layout of its tables."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import diskcache
import platformdirs
from diskcache.core import DBNAME, METADATA, MODE_RAW

from egoqa.cache.keys import FORMAT, CacheEntry
from egoqa.cache.progress import Tracker, tracked
from egoqa.errors import EgoqaError

REPAIR_HINT = "Run `egoqa cache repair`, which keeps every intact entry"
KEY_COLUMN, VALUE_COLUMN = 1, 11  # positions in a row of the table `Cache`

_SMALLEST_BYTES = 512  # SQLite's smallest page. It would take a file of 0 or 1 bytes for a new database
_ROWS_AT_ONCE = 1000  # a reader keeps writers out, so no query may take long
_WAIT_SECONDS = 60
_SHORT_WAIT_SECONDS = 5  # for what can be computed again
_AFTER_ANY_NAME = "\x7f"
# diskcache would not find a row whose `raw` or `expire_time` is damaged, so such a row counts as having no value.
_VALUE = "CASE WHEN raw = 1 AND expire_time IS NULL THEN value END"
_BETWEEN = "FROM Cache INDEXED BY Cache_key_raw WHERE key > ? AND key < ? AND rowid <= ?"


class CacheError(EgoqaError):
    """The cache cannot be read or written."""


class Damaged(CacheError):
    def __init__(self, database: Path, fault: str) -> None:
        self.problem = f"{database}: {fault}"
        super().__init__(f"{self.problem}. {REPAIR_HINT}")


def database_in(folder: str | os.PathLike[str] | None) -> Path:
    """The database of this cache folder, or of the default one."""
    chosen = folder or os.environ.get("EGOQA_CACHE") or platformdirs.user_cache_dir("egoqa")
    return Path(os.path.expandvars(os.path.expanduser(chosen)), DBNAME)  # as diskcache reads a folder's name


def is_started(database: Path) -> bool:
    return database.exists() and database.stat().st_size >= _SMALLEST_BYTES


@contextmanager
def explained_errors(database: Path) -> Iterator[None]:
    try:
        yield
    except diskcache.Timeout:
        raise CacheError(f"{database}: another process has held the cache for over a minute") from None
    except (sqlite3.DatabaseError, UnicodeError) as error:
        # The plain error code is for SQL that does not fit the tables. No code at all is for text that is not UTF-8.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
            raise CacheError(f"{database}: {error}. Calls stored so far are kept") from None
        raise Damaged(database, f"the cache is damaged ({str(error)[:100]})") from None
    except OSError as error:
        raise CacheError(f"{database.parent}: cannot use this as a cache: {error.strerror or error}") from None


class _InlineText(diskcache.Disk):  # type: ignore[misc]
    """diskcache lets each row ask to be unpickled or to name a file. This Disk obeys neither."""

    kind: type = str

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: object, raw: bool) -> str:
        return key if isinstance(key, str) else repr(key)

    def store(self, value: object, read: bool, key: object = None) -> tuple[int, int, None, object]:
        return 0, MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> object:
        return value if isinstance(value, self.kind) else self.kind()

    def remove(self, file_path: str) -> None:
        return


class _InlineBytes(_InlineText):
    kind = bytes


class _Cache(diskcache.Cache):  # type: ignore[misc]
    def drop_tag_index(self) -> None:
        """There is none. diskcache calls this as it opens, and would fail at once if another process held the lock."""


def open_diskcache(folder: Path) -> Any:
    """Texts by name, never evicted, and committed durably. Opening writes to the database, or makes it."""
    return _Cache(
        str(folder),
        timeout=_WAIT_SECONDS,
        disk=_InlineText,
        eviction_policy="none",
        cull_limit=0,
        sqlite_synchronous=2,
        sqlite_journal_mode="delete",  # WAL needs shared memory, which network file systems lack
        sqlite_mmap_size=0,
    )


def open_bounded(folder: Path, limit: int) -> Any:
    """Bytes by name, of which `cull` evicts the oldest past `limit`. A kill does no harm, but a power cut may."""
    return _Cache(
        str(folder),
        timeout=_SHORT_WAIT_SECONDS,
        disk=_InlineBytes,
        size_limit=limit,
        cull_limit=0,
        sqlite_synchronous=0,
        sqlite_journal_mode="delete",
        sqlite_mmap_size=0,
        sqlite_cache_size=512,
    )


class CacheReader:
    """Reads a whole database in linear time, which diskcache cannot, and stores nothing in it.

    Opening it refuses a database that is cut off, that is not egoqa's or that has a newer format.
    """

    def __init__(self, database: Path) -> None:
        self.database = database
        with explained_errors(database):
            if not database.is_file():
                raise CacheError(f"{database.parent}: there is no cache here")
            if not is_started(database):
                raise Damaged(database, f"the cache is damaged (the file is cut to {database.stat().st_size} bytes)")
            self._connection = sqlite3.connect(database, timeout=_WAIT_SECONDS)
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        try:
            self._has_entries = self._has_table("Cache")  # not yet, while another process is making the cache
            self._refuse_foreign_settings()
            self._refuse_newer_format()
            # Rows that other processes add from now on are left out, so that a count and a listing agree.
            self._last_row = self._rows("SELECT max(rowid) FROM Cache")[0][0] or 0 if self._has_entries else 0
        except BaseException:
            self.close()
            raise

    def count(self, prefix: str = "") -> int:
        bounds = prefix, prefix + _AFTER_ANY_NAME, self._last_row
        return int(self._rows(f"SELECT count(*) {_BETWEEN}", *bounds)[0][0]) if self._has_entries else 0

    def entries(self, prefix: str, title: str, progress: Tracker) -> Iterator[CacheEntry]:
        """Those whose names begin with `prefix`, in the order of their names. Raises at one that is damaged."""
        query = f"SELECT key, {_VALUE} {_BETWEEN} ORDER BY key"
        batches = self._batches(query, prefix, prefix + _AFTER_ANY_NAME, self._last_row)
        for rows in tracked(batches, title, self.count(prefix), progress):
            for name, packed in rows:
                if not (entry := CacheEntry.unpacked(name, packed)):
                    raise Damaged(self.database, f"entry {name} is damaged")
                yield entry

    def faults(self, progress: Tracker) -> Iterator[str]:
        """Every fault in the entries and in the database around them. Raises `Damaged` if it cannot read on."""
        if not self._has_entries:
            yield f"{self.database}: the cache is damaged (it has no table of entries)"
        batches = self._batches(f"SELECT rowid, key, {_VALUE} FROM Cache WHERE rowid > ? ORDER BY rowid", 0)
        for rows in tracked(batches, "Checking entries", self.count(), progress):
            for _, name, packed in rows:
                if not CacheEntry.unpacked(name, packed):
                    yield f"{self.database}: entry {name} is damaged"
        messages = (message for (message,) in self._rows("PRAGMA integrity_check") if message != "ok")
        yield from (f"{self.database}: {' '.join(message.splitlines()[:2])}" for message in messages)

    def copy_to(self, database: Path) -> None:
        """Unlike a copy of the file, this is whole even while another process writes."""
        with explained_errors(self.database), closing(sqlite3.connect(database)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self, query: str, after: str | int, *values: object) -> Iterator[list[Any]]:
        """The query gives the rows whose first column is past `after`, in that column's order."""
        while self._has_entries and (rows := self._rows(f"{query} LIMIT {_ROWS_AT_ONCE}", after, *values)):
            yield rows
            if rows[-1][0] <= after:
                raise Damaged(self.database, "the cache is damaged (its entries are out of order)")
            after = rows[-1][0]

    def _refuse_foreign_settings(self) -> None:
        """diskcache turns stored settings into attributes and pragmas."""
        if self._has_table("Settings"):
            stored = {key for (key,) in self._rows("SELECT key FROM Settings NOT INDEXED")}  # as diskcache reads them
            if odd := stored - diskcache.DEFAULT_SETTINGS.keys() - METADATA.keys():
                raise Damaged(self.database, f"damaged, or not written by egoqa (it sets {sorted(map(str, odd))})")

    def _refuse_newer_format(self) -> None:
        for (packed,) in self._rows("SELECT value FROM Cache WHERE key = 'format'") if self._has_entries else []:
            if not (entry := CacheEntry.unpacked("format", packed)):
                raise Damaged(self.database, "entry format is damaged")
            if (version := entry.value["version"]) > FORMAT:
                raise CacheError(
                    f"{self.database.parent}: cache format {version} is newer than {FORMAT}; upgrade egoqa"
                )

    def _has_table(self, name: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def _rows(self, query: str, *values: object) -> list[Any]:
        with explained_errors(self.database):
            return self._connection.execute(query, values).fetchall()
