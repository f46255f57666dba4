"""The calls in a cache, or those to prune from it: what they add up to, and that as a table."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import msgspec

from egoqa.cache.database import CacheError, CacheReader
from egoqa.cache.keys import CALL, CacheEntry, Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response
from egoqa.harness.core.files import AnyPath, user_path
from egoqa.harness.core.plural import counted
from egoqa.harness.core.settings import is_function
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models import PROVIDERS
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.report.table import Cell, Table, count, dollars, memory

STATUSES = ("complete", "truncated", "blocked", "empty")
_COLUMNS = ["Model", "Calls", "Size", "First", "Last", "Cost"]


class StoredCall(msgspec.Struct):
    """What `cached.entry` wrote."""

    model: str
    response: Response

    @property
    def status(self) -> str:
        """One of `STATUSES`. Whether a reply can be parsed depends on its question, which the cache does not hold."""
        response = self.response
        if response.finish != "stop":
            return "truncated" if response.finish == "length" else "blocked"
        return "complete" if response.text.strip() or response.values or response.embeddings else "empty"

    def days_old(self, now: datetime) -> float:
        try:
            made = datetime.fromisoformat(self.response.date)
        except ValueError:
            raise EgoqaError(f"a call of {self.model} has the date {self.response.date!r}, so it has no age") from None
        return (now - made.replace(tzinfo=made.tzinfo or UTC)) / timedelta(days=1)


_decode = msgspec.json.Decoder(StoredCall).decode


def stored_calls(reader: CacheReader, watcher: Watcher) -> Iterator[tuple[CacheEntry, StoredCall]]:
    for entry in reader.entries(CALL, "Reading the cache", watcher):
        try:
            call = _call_in(entry.text)
        except msgspec.ValidationError as error:
            raise CacheError(f"{reader.database}: entry {entry.name} is not a call ({error})") from None
        yield entry, call


def _call_in(text: str) -> StoredCall:
    try:
        return _decode(text)
    except msgspec.DecodeError:  # msgspec is quicker, but refuses half a surrogate pair, which a cut reply can end in
        return msgspec.convert(json.loads(text), StoredCall)


def _is_local(model: str) -> bool:
    """A name in a cache may come from someone else's export, so it never makes a plug-in load."""
    provider = model.partition("/")[0]
    return is_function(model) or (provider in PROVIDERS.built_in and bool(PROVIDERS.load(provider).local))


@dataclass
class _Sums:
    calls: int = 0
    bytes: int = 0
    usd: float = 0.0
    unpriced: int = 0
    days: set[str] = field(default_factory=set)
    statuses: Counter[str] = field(default_factory=Counter)

    def to_json(self) -> Json:
        return {
            "calls": self.calls,
            "bytes": self.bytes,
            "first": min(self.days),
            "last": max(self.days),
            "usd": round(self.usd, 6) if self.unpriced < self.calls else None,
            "unpriced_calls": self.unpriced,
            "statuses": {status: self.statuses[status] for status in STATUSES},
        }


class Tally:
    """Calls, size, dates and dollars for each model. A call is priced at the rates of its own day."""

    def __init__(self, prices: AnyPath | None) -> None:
        self._local: set[str] = set()
        self._prices = PriceBook(overrides=user_path(prices) if prices else None, free=self._local)
        self._models: dict[str, _Sums] = {}

    def add(self, entry: CacheEntry, call: StoredCall) -> None:
        if call.model not in self._models:
            self._models[call.model] = _Sums()
            if _is_local(call.model):
                self._local.add(call.model)
        sums = self._models[call.model]
        sums.calls += 1
        sums.bytes += len(entry.name) + len(entry.text)
        sums.days.add(call.response.date[:10])
        sums.statuses[call.status] += 1
        if cost := self._prices.cost(call.model, call.response):
            sums.usd += cost.total
        else:
            sums.unpriced += 1

    def to_json(self) -> Json:
        """`usd` covers the calls that have a price, and is None if none has."""
        models = {name: self._models[name].to_json() for name in sorted(self._models)}
        priced = [model["usd"] for model in models.values() if model["usd"] is not None]
        return {
            "calls": sum(model["calls"] for model in models.values()),
            "usd": round(sum(priced), 6) if priced else None,
            "unpriced_calls": sum(model["unpriced_calls"] for model in models.values()),
            "by_model": models,
        }


def holdings_table(title: str, about: Json) -> Table:
    """`about` is a result of `cache_info` or `cache_prune`."""
    models = about["by_model"].values()
    total = about | {
        "bytes": sum(model["bytes"] for model in models),
        "first": min((model["first"] for model in models), default="-"),
        "last": max((model["last"] for model in models), default="-"),
    }
    rows = [_row(name, sums, about["usd"]) for name, sums in [*about["by_model"].items(), ("total", total)]]
    notes = [f"{size_cell(about['bytes']).text} in {about['folder']}" if "bytes" in about else f"In {about['folder']}"]
    if about.get("frames_bytes"):
        used, limit = (size_cell(about[name]).text for name in ("frames_bytes", "frames_limit"))
        notes.append(
            f"Decoded video frames take another {used}, of at most {limit}. `cache prune --frames` removes them."
        )
    for name, model in about["by_model"].items():
        odd = [f"{calls:,} {status}" for status, calls in model["statuses"].items() if calls and status != "complete"]
        if odd:
            notes.append(f"{name}: {', '.join(odd)}")
    if about["unpriced_calls"]:
        notes.append(
            f"The cost leaves out {counted(about['unpriced_calls'], 'call')} with no known price. "
            "--prices FILE gives your own rates."
        )
    return Table(title, _COLUMNS, rows, notes)


def _row(name: str, sums: Json, total_usd: float | None) -> list[str | Cell]:
    cost = Cell(None, "-") if sums["usd"] is None else dollars(sums["usd"], total_usd)
    return [name, count(sums["calls"]), size_cell(sums["bytes"]), sums["first"], sums["last"], cost]


def size_cell(size: int) -> Cell:
    return memory(size) if size >= 10**6 else Cell(size, f"{size / 1000:,.0f} kB")
