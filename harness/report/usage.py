"""Tokens, dollars, time and memory, derived from the calls."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

from egoqa.cache.keys import Json
from egoqa.harness.core.plural import counted
from egoqa.harness.money.prices import Cost, PriceBook
from egoqa.harness.money.subsets import as_if_alone
from egoqa.harness.runs.record import Call, Header

TOKEN_KINDS = ("input", "cached", "output", "thinking")
_Priced = tuple[Call, Cost | None]


def prices_of(header: Header) -> PriceBook:
    """A finished run is priced at the rates that it saved, and at no others."""
    return PriceBook(header.prices, frozen=header.finished)


def usage(calls: Iterable[Call], prices: PriceBook) -> Json:
    """Totals, and the same by phase and by domain. What is not known is None, never 0."""
    made = [call for call in calls if call.phase.is_model_call]
    alone = as_if_alone({call.key: call.response for call in made})
    made = [call if alone[call.key] is call.response else replace(call, response=alone[call.key]) for call in made]
    priced = [(call, prices.cost(call.model, call.response)) for call in made]
    domains = _split(priced, "domain")
    return _totals(priced) | {
        "phases": {name: _totals(part) for name, part in _split(priced, "phase").items()},
        "domains": {
            name: _totals(part) | {"phases": {phase: _totals(p) for phase, p in _split(part, "phase").items()}}
            for name, part in sorted(domains.items())
        },
        "prices": [prices.describe(model) for model in _split(priced, "model")],
    }


def version_remarks(calls: Iterable[Call]) -> list[str]:
    """Where the model that answered is not the one asked for, or changed on the way."""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for call in calls:
        if call.response.version:
            seen[call.model][call.response.version] += 1
    remarks = []
    for model, versions in seen.items():
        listing = ", ".join(f"{version} ({counted(count, 'call')})" for version, count in sorted(versions.items()))
        # A date or build number after the name is the same model, pinned.
        asked = re.escape(model.partition("/")[2].removeprefix("models/")) + r"(-\d{3,4}(-?\d\d-?\d\d)?|@\w+)?"
        if len(versions) > 1:
            remarks.append(f"The model behind {model} changed within this run: {listing}.")
        elif not re.fullmatch(asked, next(iter(versions)).removeprefix("models/")):
            remarks.append(f"{model} was asked for, but {listing} answered.")
    return remarks


def _split(priced: Sequence[_Priced], by: str) -> dict[str, list[_Priced]]:
    parts = defaultdict(list)
    for item in priced:
        parts[str(getattr(item[0], by))].append(item)
    return parts


def _totals(priced: Sequence[_Priced]) -> Json:
    responses = [call.response for call, _ in priced]
    usages = [usage for response in responses for usage in (response.usage, *(response.retried or ()))]
    reported = all(usage.reported for usage in usages)
    costs = [cost for _, cost in priced if cost]
    known, usd = len(costs) == len(priced), math.fsum(cost.total for cost in costs)
    return {
        "calls": len(priced),
        "tokens": {kind: sum(getattr(u, kind) for u in usages) if reported else None for kind in TOKEN_KINDS},
        "usd": usd if known else None,
        "known_usd": usd,
        "cost": {f.name: math.fsum(getattr(cost, f.name) for cost in costs) for f in fields(Cost)} if known else None,
        "seconds": math.fsum(response.latency for response in responses),
        "peak_memory": max((r.peak_memory for r in responses if r.peak_memory), default=None),
        "devices": sorted({r.device for r in responses if r.device}),
    }
