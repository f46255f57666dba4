"""Prices: listed, stored in a run or the user's own. A run stores the ones that it used, so its dollars never drift."""

import re
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert, to_builtins

from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response, Usage
from egoqa.harness.core.files import read_table
from egoqa.harness.core.model_facts import facts_of

MILLION = 1_000_000
_LISTED_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_SNAPSHOT = r"(-(\d[\d-]*|latest|preview(-[\d-]+)?))?"
_Rate = Annotated[float, Meta(ge=0, lt=1e9)] | UnsetType
_EXAMPLE = 'write ["openai/my-model"] with the quotes, then input = 0.2 and output = 0.6, in dollars per million tokens'


@dataclass(frozen=True)
class Cost:
    """Dollars."""

    input: float = 0.0  # input that was not read from a cache
    cached: float = 0.0
    output: float = 0.0
    thinking: float = 0.0
    cache_creation: float = 0.0
    storage: float = 0.0
    saving: float = 0.0  # what caching saved, after creation and storage; not part of the total

    @property
    def total(self) -> float:
        return self.input + self.cached + self.output + self.thinking + self.cache_creation + self.storage

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Rates:
    """Dollars per million tokens, for prompts of more than `above` tokens."""

    input: float
    output: float
    cached: float | None = None  # None: no discount
    cache_write: float | None = None  # None: no surcharge
    above: int = 0

    @property
    def read(self) -> float:
        return self.input if self.cached is None else min(self.cached, self.input)

    @property
    def write(self) -> float:
        return self.input if self.cache_write is None else self.cache_write

    def halved(self) -> "Rates":
        """The services' rule for batches. It promises nothing about cached input."""
        write = None if self.cache_write is None else self.cache_write / 2
        return Rates(self.input / 2, self.output / 2, self.cached, write, self.above)


Tiers = Annotated[tuple[Rates, ...], Meta(min_length=1)]
"""By rising `above`, from 0."""


@dataclass(frozen=True)
class Price:
    standard: Tiers
    batch: Tiers
    storage: float | None  # dollars per million token-hours
    source: str

    def rates(self, prompt: int, batch: bool = False) -> Rates:
        """A long prompt reprices the whole call, and its cached tokens count towards its length."""
        tiers = self.batch if batch else self.standard
        return next((tier for tier in reversed(tiers) if prompt > tier.above), tiers[0])

    def cost(self, usage: Usage, batch: bool = False) -> Cost | None:
        if self == FREE:
            return Cost()
        if not usage.reported or (usage.storage_hours and self.storage is None):
            return None
        rates = self.rates(usage.input, batch)
        # A context cache is made by an ordinary call, also for a batch.
        creation = usage.cache_created * self.rates(usage.cache_created).input
        creation += usage.cache_write * (rates.write - rates.input)
        storage = usage.storage_hours * (self.storage or 0.0)
        return Cost(
            input=(usage.input - usage.cached) * rates.input / MILLION,
            cached=usage.cached * rates.read / MILLION,
            output=usage.output * rates.output / MILLION,
            thinking=usage.thinking * rates.output / MILLION,
            cache_creation=creation / MILLION,
            storage=storage / MILLION,
            saving=(usage.cached * (rates.input - rates.read) - creation - storage) / MILLION,
        )

    def describe(self) -> str:
        first, *longer = self.standard
        text = f"${first.input:g} input, ${first.read:g} cached, ${first.output:g} output per million tokens"
        text += "".join(f" (${r.input:g}, ${r.read:g}, ${r.output:g} above {r.above:,})" for r in longer)
        return text if self.storage is None else f"{text}, ${self.storage:g} per million stored for an hour"

    def to_json(self) -> Json:
        tiers = {"standard": list(map(asdict, self.standard)), "batch": list(map(asdict, self.batch))}
        return tiers | {"storage": self.storage, "source": self.source}


FREE = Price((Rates(0.0, 0.0),), (Rates(0.0, 0.0),), None, "it runs on your own machine")


@dataclass(frozen=True)
class _Listed:
    price: Price | None


_REMEMBERED = Notes(NoteKind.PRICE, _Listed)


def list_price(model: str, day: date, store: Store | None = None) -> Price | None:
    """From genai-prices, with the storage rate that it lacks from our model facts.

    Importing that list takes longer than the rest of a cached run, so the `store` remembers what it said.
    """
    facts = facts_of(model)
    if not facts.price_list:
        return None
    from importlib.metadata import version

    name, as_on = model.lower().partition("/")[2], min(day, facts.priced_as_on or day)
    key = digest([facts.price_list, name, as_on.isoformat(), version("genai-prices"), version("egoqa")])
    if (listed := _REMEMBERED.get(store, key)) is None:
        _REMEMBERED.put(store, key, listed := _Listed(_from_list(facts.price_list, name, as_on)))
    return listed.price and replace(listed.price, storage=facts.storage_rate(day))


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
        standard = _tiers(usual, _LISTED_RATES)
        # A batch job's prefixes are written for an hour, where the service charges by lifetime.
        for_an_hour = getattr(in_batch, "cache_write_1h_mtok", None) is not None
        batch = _tiers(in_batch, (*_LISTED_RATES[:3], "cache_write_1h_mtok") if for_an_hour else _LISTED_RATES)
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


def today() -> date:
    return datetime.now(UTC).date()


class PriceBook:
    """Prices by "provider/name" and day: from `overrides`, else `stored`, else (unless `frozen`) genai-prices.

    A model in `free` runs on the user's own machine, and costs nothing unless one of those has a price for it.
    """

    def __init__(
        self,
        stored: Json | None = None,
        overrides: Path | None = None,
        *,
        frozen: bool = False,
        store: Store | None = None,
        free: Collection[str] = (),
    ) -> None:
        self._frozen, self._store, self._free = frozen, store, free
        self._path = overrides
        self._overrides = _read_overrides(overrides) if overrides else {}
        try:
            by_model = convert(stored or {}, dict[str, dict[str, Price | None]])
        except ValidationError as error:
            raise EgoqaError(f"the prices stored in the run are damaged ({error})") from None
        self._stored = {(model, day): price for model, days in by_model.items() for day, price in days.items()}
        self._used: dict[tuple[str, str], Price | None] = {}
        self._charged: set[tuple[str, str]] = set()

    def price(self, model: str, day: str | None = None) -> Price | None:
        """The price on an ISO day, by default today."""
        key = (model, day or today().isoformat())
        if key not in self._used:
            price = self._stored[key] if key in self._stored else self._listed(*key)
            if self._path and model in self._overrides:
                price = _overridden(None if price == FREE else price, self._overrides[model], self._path, model)
            elif price is None and key not in self._stored and model in self._free:
                price = FREE
            self._used[key] = price
        return self._used[key]

    def cost(self, model: str, response: Response) -> Cost | None:
        """With the call's other billed attempts. None where the price, a rate or a usage is unknown."""
        day = response.date[:10]
        self._charged.add((model, day))
        if (price := self.price(model, day)) is None:
            return None
        total = price.cost(response.usage, response.batch)
        for usage in response.retried or ():
            cost = price.cost(usage, response.batch)
            total = total + cost if total and cost else None
        return total

    def total(self, calls: Iterable[tuple[str, Response]]) -> float | None:
        """The dollars for these models' responses, or None if any of them is unknown."""
        costs = [self.cost(model, response) for model, response in calls]
        return None if None in costs else sum((cost.total for cost in costs if cost), 0.0)

    def knows(self, model: str) -> bool:
        """Whether a call made now could be priced; when frozen, whether the latest stored one can."""
        return self.price(model, self._latest(model) if self._frozen else None) is not None

    def misfit(self, models: set[str]) -> str | None:
        """A line for the user, if the overrides fit none of a run's models."""
        if self._path and models and self._overrides.keys().isdisjoint(models):
            return f"{self._path} has no entry for {' or '.join(sorted(models))}, so none of its prices is used."
        return None

    def describe(self, model: str) -> str:
        """The rates of the latest call that was priced, so that a replay says what the run said."""
        day = self._latest(model)
        if (price := self.price(model, day)) is None:
            return f"{model}: price unknown; give one with --prices FILE"
        if price == FREE:
            return f"{model}: no charge, as {price.source}"
        others = (self.price(model, other) for name, other in list(self._charged) if name == model)
        changed = "; earlier calls at their own day's rates" if any(other != price for other in others) else ""
        return f"{model}: {price.describe()} ({price.source}, {day}{changed})"

    def to_json(self) -> Json:
        """What was stored before, and the price of every call that `cost` has seen."""
        book: Json = {}
        for model, day in sorted(self._stored.keys() | self._charged):
            price = self.price(model, day)
            book.setdefault(model, {})[day] = price.to_json() if price else None
        return book

    def _latest(self, model: str) -> str:
        days = [day for name, day in self._charged if name == model]
        return max(days or [day for name, day in self._stored if name == model] or [today().isoformat()])

    def _listed(self, model: str, day: str) -> Price | None:
        if self._frozen:
            return None
        try:
            when = date.fromisoformat(day)
        except ValueError:
            raise EgoqaError(f"a response of {model} has the date {day!r}, so it cannot be priced") from None
        return list_price(model, when, self._store)


class _OwnRates(Struct, forbid_unknown_fields=True):
    """A model's table in the file of `--prices`."""

    input: _Rate = UNSET
    output: _Rate = UNSET
    cached: _Rate = UNSET
    cache_write: _Rate = UNSET
    storage: _Rate = UNSET
    batch_input: _Rate = UNSET
    batch_output: _Rate = UNSET
    batch_cached: _Rate = UNSET
    batch_cache_write: _Rate = UNSET


def _read_overrides(path: Path) -> dict[str, dict[str, float]]:
    """By model, the rates that the file gives."""
    overrides = {}
    for model, rates in read_table(path).items():
        if "/" not in model or not rates:
            raise EgoqaError(f"{path}: {model!r} is not a provider/name with its rates; {_EXAMPLE}")
        try:
            overrides[model] = to_builtins(convert(rates, _OwnRates))
        except ValidationError as error:
            names = ", ".join(_OwnRates.__struct_fields__)
            raise EgoqaError(f"{path}: {model}: {error}. The rates are {names}; {_EXAMPLE}") from None
    return overrides


def _overridden(price: Price | None, override: dict[str, float], path: Path, model: str) -> Price:
    """Rates that the override leaves out stay as they are in `price`."""
    source = path.name
    if price is None:
        if missing := [name for name in ("input", "output") if name not in override]:
            raise EgoqaError(f"{path}: {model} has no listed price, so it needs {' and '.join(missing)} too")
        price = Price((Rates(0, 0),), (Rates(0, 0),), None, source)
    elif (listed := price.source.rpartition(" over ")[2]) != source:
        source = f"{source} over {listed}"
    given = {name: rate for name, rate in override.items() if name != "storage" and not name.startswith("batch_")}
    in_batch = {name: rate if name == "cached" else rate / 2 for name, rate in given.items()}
    in_batch |= {name.removeprefix("batch_"): rate for name, rate in override.items() if name.startswith("batch_")}
    storage = override.get("storage", price.storage)
    return Price(_changed(price.standard, given), _changed(price.batch, in_batch), storage, source)


def _changed(tiers: Tiers, rates: dict[str, float]) -> Tiers:
    if "input" in rates and "output" in rates:  # a whole price of the user's own has no long-prompt tier
        tiers = tiers[:1]
    return tuple(replace(tier, above=tier.above, **rates) for tier in tiers)
