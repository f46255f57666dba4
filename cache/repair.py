"""Checking a cache, and making a sound one out of what is intact in a damaged one."""

import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from egoqa.cache.claims import guard, live_claims
from egoqa.cache.database import KEY_COLUMN, VALUE_COLUMN, CacheError, CacheReader, Damaged, explained_errors
from egoqa.cache.keys import CALL, CacheEntry
from egoqa.cache.progress import Tracker, in_batches
from egoqa.cache.store import Store

_MAGIC = b"SQLite format 3\0"
_USUAL_PAGE_BYTES = 4096
_PAGE_BYTES = {1: 65536} | {1 << bits: 1 << bits for bits in range(9, 16)}  # by the number in the header
_TABLE_LEAF = b"\x0d"
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by a column's type; higher types are texts and blobs


@dataclass(frozen=True)
class Repaired:
    calls: int  # that were intact, and are in the new database
    damaged_copy: Path  # where the old database is kept


def faults(database: Path, progress: Tracker) -> list[str]:
    found = []
    try:
        with CacheReader(database) as reader:
            for fault in reader.faults(progress):
                found.append(fault)
    except Damaged as error:
        found.append(error.problem)
    return found


def repair(database: Path, progress: Tracker) -> Repaired | None:
    """None if the cache is sound. The old database stays in its place until the new one is complete."""
    if not faults(database, progress):
        return None
    folder = database.parent
    with explained_errors(database), guard(folder):
        if claims := live_claims(folder):
            raise CacheError(f"{folder}: {claims[0][0]} is storing calls here; repair the cache once it has ended")
        with tempfile.TemporaryDirectory(prefix=".repair-", dir=folder) as scratch:
            calls = 0
            with Store(scratch) as rebuilt:
                for entries in _intact(database, progress):
                    names = {entry.name for entry in entries if entry.name.startswith(CALL)}
                    calls += len(names - rebuilt.add_entries(entries).keys())
            kept = next(path for n in count(1) if not (path := folder / f"damaged-{n}.db").exists())
            shutil.copyfile(database, kept)
            shutil.copymode(database, rebuilt.database)
            os.replace(rebuilt.database, database)
    return Repaired(calls, kept)


def _intact(database: Path, progress: Tracker) -> Iterator[list[CacheEntry]]:
    with open(database, "rb") as file:
        pages = _Pages(file)
        for batch in in_batches(range(1, pages.count + 1), "Searching pages", progress):
            yield [entry for number in batch for row in pages.rows(number) if (entry := _entry(row))]


def _entry(row: list[bytes]) -> CacheEntry | None:
    if len(row) <= VALUE_COLUMN:
        return None
    return CacheEntry.unpacked(row[KEY_COLUMN].decode(errors="replace"), row[VALUE_COLUMN].decode(errors="replace"))


class _Pages:
    """Finds the rows in an SQLite file page by page, with no need for its header, schema or tree to be whole.

    The layout is that of https://www.sqlite.org/fileformat2.html. No row is trusted before its seal is checked.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.read(18)
        stated = _PAGE_BYTES.get(int.from_bytes(header[16:], "big")) if header.startswith(_MAGIC) else None
        self._size = stated or _USUAL_PAGE_BYTES
        self.count = -(-file.seek(0, os.SEEK_END) // self._size)

    def rows(self, number: int) -> Iterator[list[bytes]]:
        """Each row that begins on this page (from 1), as the bytes of its columns."""
        page = self._page(number)
        if not page.startswith(_TABLE_LEAF):
            return
        pointers = page[8 : 8 + 2 * int.from_bytes(page[3:5], "big")]
        for start in range(0, len(pointers), 2):
            with suppress(IndexError, struct.error):
                yield _columns(self._record(page, int.from_bytes(pointers[start : start + 2], "big")))

    def _record(self, page: bytes, position: int) -> bytes:
        """A long record goes on in a chain of pages, each of which begins with the number of the next."""
        length, position = _varint(page, position)
        _, position = _varint(page, position)  # the row's number
        here = self._bytes_on_first_page(length)
        pieces, left, seen = [page[position : position + here]], length - here, set()
        link = page[position + here : position + here + 4]
        while left > 0 and 0 < (number := struct.unpack(">I", link)[0]) <= self.count and number not in seen:
            seen.add(number)
            page = self._page(number)
            link = page[:4]
            pieces.append(page[4 : 4 + left])
            left -= self._size - 4
        return b"".join(pieces)

    def _bytes_on_first_page(self, length: int) -> int:
        most, least = self._size - 35, (self._size - 12) * 32 // 255 - 23
        if length <= most:
            return length
        remainder = least + (length - least) % (self._size - 4)
        return remainder if remainder <= most else least

    def _page(self, number: int) -> bytes:
        try:
            self._file.seek((number - 1) * self._size)
            return self._file.read(self._size)
        except OSError:  # a bad sector costs its own page only
            return b""


def _columns(record: bytes) -> list[bytes]:
    body, position = _varint(record, 0)
    columns, start = [], body
    while position < body:
        kind, position = _varint(record, position)
        end = start + (_NUMBER_BYTES[kind] if kind < 12 else (kind - 12) // 2)
        columns.append(record[start:end])
        start = end
    return columns


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number that begins here, and the position after it."""
    value = 0
    for index in range(position, position + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[position + 8], position + 9
