"""Inspecting, pruning, repairing and moving the cache."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import convert

from egoqa.cache.database import CacheError, CacheReader, database_in, explained_errors
from egoqa.cache.frames import FrameStore
from egoqa.cache.keys import CALL, CacheEntry, Json, digest
from egoqa.cache.notes import IDENTITIES, IMPRINTS, KnownModel
from egoqa.cache.progress import in_batches
from egoqa.cache.repair import Repaired, faults, repair
from egoqa.cache.store import Store
from egoqa.cache.transfer import Imported, export_lines, has_all_calls_of, import_entries, is_export, read_export
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import AnyPath, replacing, user_path
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.cached import entry
from egoqa.harness.models.released import holds_fault
from egoqa.harness.models.same_weights import add_imprints
from egoqa.harness.report.holdings import STATUSES, StoredCall, Tally, stored_calls
from egoqa.harness.runs.reading import read_run


def cache_info(cache: AnyPath | None = None, *, prices: AnyPath | None = None, watcher: Watcher | None = None) -> Json:
    """The cache's folder and size, and under `by_model` each model's calls, size, dates, statuses and dollars.

    `frames_bytes` is what decoded video frames take. `prices` is a file of your own rates, as for `run`.
    """
    database, tally, size = database_in(cache), Tally(prices), 0
    if cache or database.exists():  # the default cache is empty until the first run makes it
        with CacheReader(database) as reader:
            for stored, call in stored_calls(reader, watcher or Watcher()):
                tally.add(stored, call)
        size = database.stat().st_size
    frames = FrameStore(database.parent)
    decoded = {"frames_bytes": frames.size, "frames_limit": frames.limit}
    return {"folder": str(database.parent), "bytes": size, **decoded, **tally.to_json()}


def cache_prune(
    cache: AnyPath | None = None,
    *,
    model: str | Sequence[str] = (),
    older_than: float | None = None,
    status: str | Sequence[str] = (),
    frames: bool = False,
    prices: AnyPath | None = None,
    yes: bool = False,
    confirm: Callable[[Json], bool] | None = None,
    watcher: Watcher | None = None,
) -> Json:
    """Find the calls that meet all the conditions given, and describe them as `cache_info` does.

    `older_than` is in days. A `status` is "complete", "truncated", "blocked" or "empty". The calls are removed only
    with `yes`, or if `confirm` returns True when it is shown that description. `removed` in the result counts them.

    With `frames`, it is the decoded video frames that are removed, and no call. The result has their
    `frames_bytes` and the `removed_bytes`.
    """
    models, statuses, watcher = _as_set(model), _as_set(status), watcher or Watcher()
    if frames == bool(models or statuses or older_than is not None):
        raise EgoqaError("say what to remove: calls with --model, --older-than or --status, or else --frames")
    if frames:
        return _prune_frames(database_in(cache).parent, lambda found: bool(confirm and confirm(found)) or yes)
    if unknown := statuses.difference(STATUSES):
        raise EgoqaError(f"the cache has no status {min(unknown)!r}; choose from {', '.join(STATUSES)}")
    if older_than is not None and not 0 <= older_than < math.inf:
        raise EgoqaError(f"--older-than takes a number of days, 0 or more, not {older_than}")
    database, now = database_in(cache), datetime.now(UTC)

    def chosen(call: StoredCall) -> bool:
        if (models and call.model not in models) or (statuses and call.status not in statuses):
            return False
        return older_than is None or call.days_old(now) > older_than

    tally, names, present = Tally(prices), [], set()
    with CacheReader(database) as reader:
        for stored, call in stored_calls(reader, watcher):
            present.add(call.model)
            if chosen(call):
                tally.add(stored, call)
                names.append(stored.name)
        # Once no reply of a model's weights is left, other weights may take their place.
        imprints = [] if statuses or older_than is not None else _imprints_of(models, reader)
    if absent := models - present:
        raise EgoqaError(
            f"the cache has no calls of {min(absent)}; it has {', '.join(sorted(present)) or 'none at all'}"
        )
    found = {"folder": str(database.parent), **tally.to_json(), "removed": 0}
    if not names or not ((confirm and confirm(found)) or yes):
        return found
    with Store(cache) as store:
        store.require_writable()
        for batch in in_batches(names, "Removing", watcher):
            store.set_notes(dict.fromkeys(batch))
        IMPRINTS.put_all(store, dict.fromkeys(imprints))
    return found | {"removed": len(names)}


def _imprints_of(models: set[str], reader: CacheReader) -> list[str]:
    identities = [IDENTITIES.from_json(note.value).identity for note in reader.entries(IDENTITIES.kind, "", Watcher())]
    return [digest(one) for one in identities if f"{one.get('provider')}/{one.get('name')}" in models]


def _prune_frames(folder: Path, agreed: Callable[[Json], bool]) -> Json:
    if not folder.is_dir():
        raise CacheError(f"{folder}: there is no cache here")
    store = FrameStore(folder)
    found: Json = {"folder": str(folder), "frames_bytes": store.size}
    if agreed(found):
        with explained_errors(database_in(folder)):
            store.clear()
    return found | {"removed_bytes": found["frames_bytes"] - store.size}


def cache_verify(cache: AnyPath | None = None, *, watcher: Watcher | None = None) -> list[str]:
    """Every fault in the database and its entries."""
    return faults(database_in(cache), watcher or Watcher())


def cache_repair(cache: AnyPath | None = None, *, watcher: Watcher | None = None) -> Repaired | None:
    """Replace a damaged database with one that has all its intact entries, and keep a copy. None if it is sound."""
    return repair(database_in(cache), watcher or Watcher())


def cache_export(out: AnyPath, cache: AnyPath | None = None, *, watcher: Watcher | None = None) -> None:
    """Write every call to a file. An earlier export is replaced only if none of its calls would be lost."""
    if (path := user_path(out)).exists() and not is_export(path):
        raise CacheError(f"{out} exists and is not a cache export; choose another name")
    with CacheReader(database_in(cache)) as reader, replacing(path) as scratch:
        with open(scratch, "wb") as file:
            file.writelines(line.encode() for line in export_lines(reader, watcher or Watcher()))
        if path.exists() and not has_all_calls_of(scratch, path):
            raise CacheError(
                f"{out} has calls that this cache lacks; import it first, delete it or choose another name"
            )


def cache_import(source: AnyPath, cache: AnyPath | None = None, *, watcher: Watcher | None = None) -> Imported:
    """Add the calls of an export or of a run folder. A reply that is already stored is never replaced."""
    path, watcher = user_path(source), watcher or Watcher()
    entries = _run_entries(path) if path.is_dir() else read_export(path, _check_entry, watcher)
    notes = {one.name: IMPRINTS.from_json(one.value) for one in entries if one.name.startswith(IMPRINTS.kind)}
    with Store(cache) as store:
        store.require_writable()
        add_imprints(store, {name.removeprefix(IMPRINTS.kind): found for name, found in notes.items()}, path)
        return import_entries(store, [one for one in entries if one.name not in notes], holds_fault, watcher)


def _as_set(given: str | Sequence[str]) -> set[str]:
    return {given} if isinstance(given, str) else set(given)


def _check_entry(name: str, value: Json) -> None:
    if name.startswith(CALL):
        convert(value, StoredCall)
    elif name.startswith(IMPRINTS.kind):
        IMPRINTS.from_json(value)
    else:
        IDENTITIES.from_json(value)


def _run_entries(folder: Path) -> list[CacheEntry]:
    run = read_run(folder)
    header = run.header
    if call := run.foreign_call():
        raise CacheError(f"{folder}: the call for {call.label} does not match its key")
    entries = {IMPRINTS.name(key): IMPRINTS.to_json(found) for key, found in header.imprints.items()}
    entries |= {CALL + key: entry(call.model, call.response.to_json()) for key, call in run.calls.items()}
    marks = [mark for sample in run.samples if sample.id in header.trained_on for mark in sample.marks]
    for model in header.all_models:
        if model.identity_note.startswith(IDENTITIES.kind):
            known = KnownModel(model.identity, marks if model.identity == header.identity else [])
            entries[model.identity_note] = IDENTITIES.to_json(known)
    return [CacheEntry.of(name, value) for name, value in entries.items()]
