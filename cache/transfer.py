"""Caches travel as sorted JSON Lines, never as the database."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from egoqa.cache.database import CacheError, CacheReader
from egoqa.cache.keys import CALL, FORMAT, CacheEntry, Json, canonical
from egoqa.cache.notes import IDENTITIES, IMPRINTS, KnownModel
from egoqa.cache.progress import Tracker, in_batches
from egoqa.cache.store import Faulty, Store

_EXPORTED = (CALL, IDENTITIES.kind, IMPRINTS.kind)
_HEADER_BYTES = 1000
_LINE_BYTES = 10**9  # SQLite holds no longer value
_REPLY = ("text", "finish", "values", "embeddings", "times")  # the other fields say how the reply came about


@dataclass(frozen=True)
class Imported:
    added: int
    present: int
    conflicts: list[str]  # keys for which the cache has another reply, and keeps it
    other_weights: int = 0  # model names that stand for other weights here, which `--offline` goes on using


def export_lines(reader: CacheReader, progress: Tracker) -> Iterator[str]:
    """Calls, and what is known of the weights that gave them. Notes about this machine's files and jobs stay."""
    left = sum(map(reader.count, _EXPORTED))
    yield canonical({"egoqa-cache": FORMAT, "entries": left}) + "\n"
    for prefix in _EXPORTED:
        for entry in reader.entries(prefix, "Exporting", progress):
            left -= 1
            yield f'{{"name":{canonical(entry.name)},{entry.packed[1:]}\n'
    if left:
        raise CacheError(f"{reader.database}: entries went missing during the export; run `egoqa cache verify`")


def is_export(path: Path) -> bool:
    """An empty file counts: there is nothing in it to lose."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return b'{"egoqa-cache":'.startswith(file.read(15))


def has_all_calls_of(new: Path, old: Path) -> bool:
    """Whether one export can replace another with no call lost. Both are sorted, so one pass tells."""
    remaining = _call_names(new)
    return all(name in remaining for name in _call_names(old))


def _call_names(export: Path) -> Iterator[bytes]:
    start = f'{{"name":"{CALL}'.encode()
    with open(export, "rb") as file:
        yield from (line.partition(b'",')[0] for line in file if line.startswith(start) and line.endswith(b"\n"))


def read_export(path: Path, check: Callable[[str, Json], object], progress: Tracker) -> list[CacheEntry]:
    """All the entries, or an error: a damaged file is not imported in part. `check` raises for a malformed value."""
    entries: dict[str, CacheEntry] = {}
    number = 1
    try:
        with open(path, encoding="utf-8-sig") as file:
            head = json.loads(file.readline(_HEADER_BYTES))
            if head["egoqa-cache"] > FORMAT:
                raise CacheError(f"{path}: cache format {head['egoqa-cache']} is newer than {FORMAT}; upgrade egoqa")
            expected = int(head["entries"])
            progress.begin("Reading the export", expected)
            for number, line in enumerate(iter(lambda: file.readline(_LINE_BYTES), ""), 2):
                if not line.strip():
                    continue
                row = json.loads(line)
                entry = CacheEntry.of(row["name"], row["value"])
                if not entry.name.startswith(_EXPORTED) or row["seal"] != entry.seal or entry.name in entries:
                    raise CacheError(f"{path}, line {number}: the entry was edited or damaged")
                check(entry.name, row["value"])
                entries[entry.name] = entry
                progress.advance()
    except OSError as error:
        raise CacheError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise CacheError(f"{path}, line {number}: not a line of an egoqa cache export") from None
    finally:
        progress.end()
    if len(entries) != expected:
        raise CacheError(f"{path}: has {len(entries)} of its {expected} entries; it was cut short or edited")
    return list(entries.values())


def import_entries(store: Store, entries: Sequence[CacheEntry], faulty: Faulty, progress: Tracker) -> Imported:
    """Takes calls and identities."""
    added, present, conflicts, other_weights = 0, 0, [], 0
    for batch in in_batches(entries, "Importing", progress):
        earlier = store.add_entries(batch, faulty)
        for entry in batch:
            stored = earlier.get(entry.name)
            if not entry.name.startswith(CALL):
                other_weights += stored is not None and not _merge_identity(store, stored, entry)
            elif stored is None:
                added += 1
            elif stored == entry or _reply(stored) == _reply(entry):
                present += 1
            else:
                conflicts.append(entry.name.removeprefix(CALL))
    return Imported(added, present, conflicts, other_weights)


def _merge_identity(store: Store, stored: CacheEntry, imported: CacheEntry) -> bool:
    """False if their weights differ. A run folder knows only its own share of what a model was trained on."""
    ours, theirs = IDENTITIES.from_json(stored.value), IDENTITIES.from_json(imported.value)
    if ours.identity != theirs.identity:
        return False
    IDENTITIES.put(store, stored.name, KnownModel(ours.identity, sorted({*ours.trained_on, *theirs.trained_on})))
    return True


def _reply(call: CacheEntry) -> list[object]:
    return [call.value["response"].get(name) for name in _REPLY]
