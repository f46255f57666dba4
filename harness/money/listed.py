"""List prices: genai-prices, and from our model facts the storage rates that it lacks."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from typing import Any

from egoqa.cache.keys import digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.model_facts import facts_of
from egoqa.harness.money.rates import Price, Rates

Listing = Callable[[str, date], Price | None]

_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_SNAPSHOT = r"(-(\d[\d-]*|latest|preview(-[\d-]+)?))?"


@dataclass(frozen=True)
class _Listed:
    price: Price | None


_NOTES = Notes(NoteKind.PRICE, _Listed)


def remembered_price(store: Store, model: str, day: date) -> Price | None:
    """Importing the list takes longer than the rest of a cached run, so the cache remembers what it said."""
    from importlib.metadata import version

    def remembered(vendor: str, name: str, day: date) -> Price | None:
        key = digest([vendor, name, day.isoformat(), version("genai-prices"), version("egoqa")])
        if (note := _NOTES.get(store, key)) is None:
            _NOTES.put(store, key, note := _Listed(_from_list(vendor, name, day)))
        return note.price

    return _with_facts(model, day, remembered)


def list_price(model: str, day: date) -> Price | None:
    return _with_facts(model, day, _from_list)


def _with_facts(model: str, day: date, look_up: Callable[[str, str, date], Price | None]) -> Price | None:
    facts = facts_of(model)
    if not facts.price_list:
        return None
    price = look_up(facts.price_list, model.lower().partition("/")[2], min(day, facts.priced_as_on or day))
    return price and replace(price, storage=facts.storage_rate(day))


def _from_list(vendor: str, name: str, day: date) -> Price | None:
    import genai_prices

    source = f"genai-prices {genai_prices.__version__}"
    try:
        vendors = genai_prices.data_snapshot.get_snapshot().providers
        entry = next((v.find_model(name, all_providers=vendors) for v in vendors if v.id == vendor), None)
        # The list also matches by substring, which would price "my-gpt-4o-clone".
        if not entry or not any(re.fullmatch(re.escape(n) + _SNAPSHOT, name) for n in (entry.id, *_names(entry.match))):
            return None
        noon = datetime.combine(day, time(12), UTC)
        usual, in_batch = entry.get_prices(noon), entry.get_prices(noon, {"processing": "batch"})
        standard = _tiers(usual, _FIELDS)
        # A batch job's prefixes are written for an hour, where the service charges by lifetime.
        for_an_hour = getattr(in_batch, "cache_write_1h_mtok", None) is not None
        batch = _tiers(in_batch, (*_FIELDS[:3], "cache_write_1h_mtok") if for_an_hour else _FIELDS)
    except (AttributeError, TypeError) as error:
        raise EgoqaError(f'cannot read {source} ({error}); run: pip install "genai-prices==0.4.2"') from None
    if not standard:
        return None
    return Price(standard, tuple(tier.halved() for tier in batch) if in_batch == usual else batch, None, source)


def _names(clause: Any) -> list[str]:
    if hasattr(clause, "or_"):
        return [name for part in clause.or_ for name in _names(part)]
    return [name for kind in ("equals", "starts_with") if (name := getattr(clause, kind, None))]


def _tiers(prices: Any, names: tuple[str, ...]) -> tuple[Rates, ...]:
    values = [getattr(prices, name) for name in names]
    if values[0] is None or values[1] is None:
        return ()
    starts = sorted({0} | {tier.start for value in values for tier in getattr(value, "tiers", ())})
    return tuple(_rates(values, start) for start in starts)


def _rates(values: list[Any], start: int) -> Rates:
    def at(value: Any) -> Any:
        if hasattr(value, "tiers"):
            value = next((tier.price for tier in reversed(value.tiers) if tier.start <= start), value.base)
        return None if value is None else float(value)

    input, output, cached, write = map(at, values)
    return Rates(input, output, cached, write, start)
