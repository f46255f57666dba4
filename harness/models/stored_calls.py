"""The calls in a cache, and what they add up to."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from egoqa.cache.database import CacheError, CacheReader
from egoqa.cache.entries import CALL, Entry
from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models import PROVIDERS
from egoqa.harness.money.prices import PriceBook

STATUSES = ("complete", "truncated", "blocked", "empty")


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


def stored_calls(reader: CacheReader, watcher: Watcher) -> Iterator[tuple[Entry, StoredCall]]:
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
    return provider in PROVIDERS.built_in and bool(PROVIDERS.load(provider).local)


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

    def __init__(self, overrides: Path | None) -> None:
        self._local: set[str] = set()
        self._prices = PriceBook(overrides=overrides, free=self._local)
        self._models: dict[str, _Sums] = {}

    def add(self, entry: Entry, call: StoredCall) -> None:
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
