"""Tokens, dollars, time and memory, derived from the calls."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace

from msgspec import Struct
from msgspec.structs import asdict

from egoqa.harness.money.prices import Cost, PriceBook
from egoqa.harness.report.measures import group_by
from egoqa.harness.runs.record import Call, Header

TOKEN_KINDS = ("input", "cached", "output", "thinking")
_Priced = tuple[Call, Cost | None]


class Totals(Struct, frozen=True):
    """Of some calls. What is not known is None, never 0."""

    calls: int
    tokens: dict[str, int | None]  # by kind
    usd: float | None
    known_usd: float
    cost: Cost | None
    seconds: float | None
    peak_memory: int | None
    devices: list[str]


class PhasedTotals(Totals, frozen=True):
    phases: dict[str, Totals]


class Expenses(PhasedTotals, frozen=True):
    """Of a whole run."""

    domains: dict[str, PhasedTotals]
    prices: list[str]  # a sentence on each model's


def prices_of(header: Header) -> PriceBook:
    """A finished run is priced at the rates that it saved, and at no others."""
    return PriceBook(header.prices, frozen=header.finished)


def expenses(calls: Iterable[Call], prices: PriceBook) -> Expenses:
    made = as_if_alone([call for call in calls if call.phase.is_model_call])
    priced = [(call, prices.cost(call.model, call.response)) for call in made]
    domains = {name: _phased(part) for name, part in sorted(group_by(priced, lambda item: item[0].domain).items())}
    models = dict.fromkeys(call.model for call in made)
    return Expenses(**asdict(_phased(priced)), domains=domains, prices=[*map(prices.describe, models)])


def _phased(priced: Sequence[_Priced]) -> PhasedTotals:
    phases = {name: _totals(part) for name, part in group_by(priced, lambda item: str(item[0].phase)).items()}
    return PhasedTotals(**asdict(_totals(priced)), phases=phases)


def _totals(priced: Sequence[_Priced]) -> Totals:
    responses = [call.response for call, _ in priced]
    usages = [usage for response in responses for usage in (response.usage, *(response.retried or ()))]
    reported = all(usage.reported for usage in usages)
    costs = [cost for _, cost in priced if cost]
    known, usd = len(costs) == len(priced), math.fsum(cost.total for cost in costs)
    return Totals(
        calls=len(priced),
        tokens={kind: sum(getattr(u, kind) for u in usages) if reported else None for kind in TOKEN_KINDS},
        usd=usd if known else None,
        known_usd=usd,
        cost=Cost(*(math.fsum(getattr(cost, f.name) for cost in costs) for f in fields(Cost))) if known else None,
        seconds=math.fsum(response.latency for response in responses),
        peak_memory=max((r.peak_memory for r in responses if r.peak_memory), default=None),
        devices=sorted({r.device for r in responses if r.device}),
    )


def as_if_alone(calls: Collection[Call]) -> list[Call]:
    """Calls that read a prefix from a service's cache also pay for it, even if another run's call did."""
    responses = {call.key: call.response for call in calls}
    alone = dict(responses)
    for sharing, keys in group_by(responses, lambda key: responses[key].sharing).items():
        if not sharing:
            continue
        paid = sharing.usage
        if len(keys) < sharing.least:
            cached = 0 if paid.cache_created else paid.cached
            for key in keys:
                usage = replace(alone[key].usage, cached=cached, cache_write=0, cache_created=0, storage_hours=0.0)
                alone[key] = replace(alone[key], usage=usage)
        elif sharing.first not in responses:
            own = alone[key := min(keys)].usage
            usage = replace(own, cached=paid.cached, cache_write=paid.cache_write, cache_created=paid.cache_created)
            alone[key] = replace(alone[key], usage=replace(usage, storage_hours=own.storage_hours + paid.storage_hours))
    return [call if alone[call.key] is call.response else replace(call, response=alone[call.key]) for call in calls]
