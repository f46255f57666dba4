"""What a suite would cost, and whether it may start."""

import math
from collections import Counter
from collections.abc import Sequence

from egoqa import api
from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, Unavailable
from egoqa.harness.core.addresses import without_address
from egoqa.harness.core.settings import Settings, flag
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.seeds import IDLE_SEED
from egoqa.harness.models.hosted.lifecycle import Retired
from egoqa.harness.money.spending import Spending
from egoqa.harness.report.usage import TOKEN_KINDS
from egoqa.harness.train.folder import OtherTraining
from egoqa.suites.planning import SuitePlan
from egoqa.suites.suite import Row, blaming

_FIGURES = (
    "calls", "tokens", "hosted_usd", "known_hosted_usd", "prices", "unpriced", "unpriced_calls", "at_least",
    "seed_matters",
)  # fmt: skip


def estimate(plan: SuitePlan, watcher: Watcher) -> Json:
    """The object that `suite --dry-run --json` prints."""
    rows: list[Json] = []
    assumptions: list[str] = []
    retired: dict[str, str] = {}
    seen: set[str] = set()
    trainings: dict[str, Json] = {}
    watcher.begin("Estimating", len(plan.rows))
    for row in plan.rows:
        with blaming(row):
            steps = None if row.train is None else _training_steps(plan.training_settings(row), trainings)
            found, gone = _without_retired(plan.run_settings(row), seen)
        retired |= gone
        assumptions += found["assumptions"] if found else []
        about = {"name": row.name, "task": row.task, "trains": row.train is not None, "steps": steps}
        rows.append(about | {"retired": list(gone)} | {key: found[key] if found else None for key in _FIGURES})
        watcher.advance()
    watcher.end()
    known = [row for row in rows if row["tokens"]]
    usd = total([row["hosted_usd"] for row in known])
    return {
        "title": plan.suite.title,
        "rows": rows,
        "calls": sum(row["calls"] for row in known),
        "tokens": {kind: sum(row["tokens"][kind] for row in known) for kind in TOKEN_KINDS},
        "usd": None if retired else usd,
        "usd_without_retired": usd,
        "known_hosted_usd": math.fsum(row["known_hosted_usd"] for row in known),
        "at_least": any(row["at_least"] for row in known),
        "retired": retired,
        "missing": next((training["missing"] for training in trainings.values() if "missing" in training), None),
        "assumptions": list(dict.fromkeys(assumptions)),
        "remarks": [*plan.remarks, *_seed_remarks(plan.rows, rows), *_training_remarks(plan.rows, rows)],
    }


def clear_for_spending(estimated: Json, spending: Spending) -> None:
    """Raises unless every row can run, and the user agrees to what they all cost."""
    if estimated["missing"]:
        raise Unavailable(estimated["missing"])
    if estimated["retired"]:
        advice = "Give --successors, name others with --swap OLD=NEW, or leave their rows out with --only"
        raise EgoqaError("\n".join([*estimated["retired"].values(), advice]))
    if spending.budget.firm and estimated["usd"] is None:
        row = next(row for row in estimated["rows"] if row["hosted_usd"] is None)
        raise EgoqaError(f"--budget needs prices, and one in the row {row['name']} is unknown; give --prices FILE")
    for remark in estimated["remarks"]:
        spending.watcher.note(remark)
    unpriced = sum(row["unpriced_calls"] for row in estimated["rows"])
    spending.expect(estimated["calls"], estimated["known_hosted_usd"], unpriced)


def total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else math.fsum(amount or 0.0 for amount in amounts)


def _training_steps(settings: Json, checked: dict[str, Json]) -> int | None:
    """0 if the training is finished or belongs to an earlier row, and None if a package for it is missing."""
    if settings["out"] in checked:
        return 0
    try:
        record = checked[settings["out"]] = api.check_training(**settings)
    except Unavailable as error:
        checked[settings["out"]] = {"missing": str(error)}  # an estimate can do without it
        return None
    except OtherTraining as error:
        raise EgoqaError(f"{error.finding}. Give the suite another --out, where it will train anew") from None
    return 0 if record["state"] == "finished" else int(record["steps"])


def _without_retired(settings: Json, seen: set[str]) -> tuple[Json | None, dict[str, str]]:
    """A run's estimate without any retired judge, or None if its model is retired; and why each of those is gone."""
    try:
        return api.estimate(seen=seen, **settings), {}
    except Retired as error:
        gone, judges = {error.model: str(error)}, Settings.parse(settings).judge
        remaining = [judge for judge in judges if without_address(judge) != error.model]
        if error.model == settings["model"] or len(remaining) == len(judges):
            return None, gone
        found, others = _without_retired(settings | {"judge": remaining}, seen)
        return found, gone | others


def _seed_remarks(rows: Sequence[Row], estimates: Sequence[Json]) -> list[str]:
    idle = Counter(
        (row.seedless_name, row.task)
        for row, found in zip(rows, estimates, strict=True)
        # A training takes the row's seed, unless it has one of its own.
        if found["seed_matters"] is False and (row.train is None or "seed" in row.train)
    )
    names = dict.fromkeys(name for (name, _), seeds in idle.items() if seeds > 1)
    return [f"The seeds of {name} can change nothing: {IDLE_SEED}." for name in names]


def _training_remarks(rows: Sequence[Row], estimates: Sequence[Json]) -> list[str]:
    options = dict.fromkeys(
        name
        for row, found in zip(rows, estimates, strict=True)
        for name in ("limit", "domain", "type")
        if found["steps"] and name in row.settings and name not in (row.train or {})
    )
    return [
        f"{flag(name)} chooses the test questions, and does not shorten the training. --train-option {name}=... does."
        for name in options
    ]
