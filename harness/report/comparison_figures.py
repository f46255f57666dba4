"""The figures that can be asked for by name: as a column of a paper's table, or beside a published one."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Literal, NamedTuple

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Phase
from egoqa.harness.report.measures import METRIC_LABELS
from egoqa.harness.report.table import Cell, count, dollars, duration, memory, number, percent
from egoqa.harness.report.usage import TOKEN_KINDS

Unit = Literal["share", "score", "count", "tokens", "dollars", "seconds", "bytes"]

_BESIDE_ANSWERING = (Phase.DIALOGUE, Phase.JUDGE)
_ALIASES = {"tokens": "input_tokens", "dollars": "usd", "time": "seconds", "memory": "peak_memory"}


class Reading(NamedTuple):
    value: float | None
    std: float | None = None  # over seeds, or else over shuffles
    interval: list[float] | None = None
    questions: int | None = None  # how many a score rests on


@dataclass(frozen=True)
class Figure:
    name: str
    label: str
    unit: Unit
    read: Callable[[Json], Reading]  # from a row of a comparison
    is_score: bool = False  # more is better, and it rests on some number of questions
    judge: str | None = None  # whose verdicts it comes from


@dataclass(frozen=True)
class Scope:
    """What decides which figures exist. It is known before a run, so that a wrong name is refused before spending."""

    open_ended: bool
    groups: Sequence[str]  # the domains, or whatever else the scores are grouped by
    judges: Sequence[str]
    types: Sequence[str]  # the question types, by which a judge's errors are counted
    measure: str = "accuracy"  # that of "overall" and of the groups

    @classmethod
    def of(cls, comparison: Json) -> "Scope":
        runs = comparison["runs"]
        judges = list(dict.fromkeys(name for run in runs for name in run["judges"]))
        measure = comparison["measure"] or "accuracy"
        return cls(comparison["open_ended"], list(runs[0]["groups"]), judges, comparison["types"], measure)


def figures(scope: Scope) -> dict[str, Figure]:
    """By name. A group that has the name of another figure gives way."""
    found = {figure.name: figure for figure in [*group_figures(scope), *_scores(scope), *_costs()]}
    for position, judge in enumerate(scope.judges, 1):
        found |= {figure.name: figure for figure in _of_judge(scope, judge, f"judge{position}")}
    overall = _score(scope, scope.measure, scope.measure)
    found["overall"] = overall if scope.open_ended else replace(overall, label="Overall")
    return found | {alias: found[name] for alias, name in _ALIASES.items()}


def group_figures(scope: Scope) -> list[Figure]:
    overall = _score(scope, scope.measure, scope.measure)
    labels = {group: f"{group}: {overall.label}" if scope.open_ended else group for group in scope.groups}
    return [
        replace(overall, name=group, label=label, read=partial(_read_group, group, scope.measure))
        for group, label in labels.items()
    ]


def advice(unknown: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    names = list(known)
    close = get_close_matches(unknown, names, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def shown(value: float | None, unit: Unit, digits: int = 1) -> Cell:
    """`digits` is for shares."""
    if unit == "share":
        return percent(value, digits)
    if unit == "score":
        return number(value)
    if unit == "dollars":
        return dollars(value)
    if unit == "seconds":
        return duration(value)
    whole = None if value is None else round(value)
    if unit == "tokens" and whole and whole >= 1e6:
        return Cell(whole, f"{number(whole / 1e6).text} M")
    return memory(whole) if unit == "bytes" else count(whole)


def _scores(scope: Scope) -> list[Figure]:
    measures = ["accuracy"]
    if scope.open_ended:
        measures += [*METRIC_LABELS, *(f"{judge} {kind}" for judge in scope.judges for kind in ("accuracy", "score"))]
    return [
        *(_score(scope, measure, measure) for measure in measures),
        Figure("std", "SD", "share", lambda row: Reading(row["std"])),
        Figure("questions", "Questions", "count", lambda row: Reading(row["questions"])),
    ]


def _score(scope: Scope, name: str, measure: str) -> Figure:
    judge, _, kind = measure.rpartition(" ")
    labels = METRIC_LABELS | {"accuracy": "Exact match" if scope.open_ended else "Accuracy"}
    label = f"{_short(judge, scope)} {kind}" if judge else labels[measure]
    return Figure(name, label, "score" if kind == "score" else "share", partial(_read, measure), True, judge or None)


def _of_judge(scope: Scope, judge: str, prefix: str) -> list[Figure]:
    found = [_score(scope, f"{prefix}_{kind}", f"{judge} {kind}") for kind in ("accuracy", "score")]
    errors = partial(_read_errors, judge)
    found.append(Figure(f"{prefix}_errors", "Errors", "count", partial(errors, None), judge=judge))
    for kind in scope.types:
        name = f"{prefix}_errors_{re.sub(r'[^a-z0-9]+', '_', kind.lower())}"
        found.append(Figure(name, f"{kind} errors", "share", partial(errors, kind), judge=judge))
    return found


def _costs() -> list[Figure]:
    amounts: dict[str, tuple[str, Unit]] = {f"{kind}_tokens": (f"{kind} tokens", "tokens") for kind in TOKEN_KINDS}
    amounts |= {"usd": ("dollars", "dollars"), "seconds": ("time", "seconds")}
    found = [Figure("peak_memory", "Memory", "bytes", lambda row: Reading(row["peak_memory"]))]
    for name, (label, unit) in amounts.items():
        found.append(Figure(name, label.capitalize(), unit, partial(_read_whole, name)))
        found.append(Figure(f"answering_{name}", f"Answering {label}", unit, partial(_read_answering, name)))
    return found


def _short(judge: str, scope: Scope) -> str:
    """Without its provider, unless that makes two judges read alike."""
    names = [name.rpartition("/")[2] for name in scope.judges]
    return judge.rpartition("/")[2] if len(set(names)) == len(names) else judge


def _read(measure: str, part: Json) -> Reading:
    about = part["measures"].get(measure, {})
    std = part["std"] if measure == "accuracy" else about.get("seed_std")
    return Reading(about.get("mean"), std, about.get("interval"), about.get("questions"))


def _read_group(group: str, measure: str, row: Json) -> Reading:
    return _read(measure, row["groups"][group]) if group in row["groups"] else Reading(None)


def _read_errors(judge: str, kind: str | None, row: Json) -> Reading:
    """How many answers the judge scored 1 or less or, of those, the share that one type of question has."""
    if judge not in row["judges"]:
        return Reading(None)
    errors = row["judges"][judge]["errors_by_type"]
    total, questions = sum(errors.values()), _read(f"{judge} score", row).questions
    if kind is None:
        return Reading(total / len(row.get("seeds", [0])), questions=questions)
    return Reading(errors.get(kind, 0) / total if total else None, questions=questions)


def _amount(name: str, part: Json) -> float | None:
    amount: float | None = part["tokens"][name.removesuffix("_tokens")] if name.endswith("_tokens") else part[name]
    return amount


def _read_whole(name: str, row: Json) -> Reading:
    return Reading(_amount(name, row))


def _read_answering(name: str, row: Json) -> Reading:
    """Without building the dialogues, which is done once, and without the judges."""
    amounts = [_amount(name, part) for phase, part in row["phases"].items() if phase not in _BESIDE_ANSWERING]
    return Reading(math.fsum(filter(None, amounts)) if amounts and None not in amounts else None)
