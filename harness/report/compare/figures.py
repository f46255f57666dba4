"""The figures that can be asked for by name: as a column of a paper's table, or beside a published one."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Literal, NamedTuple, Self

from egoqa.harness.core.chat import Phase
from egoqa.harness.report.compare.comparison import Amounts, Comparison, Entry, judges_in
from egoqa.harness.report.measures import JudgeMeasures, Measure, own_measures
from egoqa.harness.report.table import Cell, count, dollars, duration, memory, number, percent
from egoqa.harness.report.usage import TOKEN_KINDS

Unit = Literal["share", "score", "count", "tokens", "dollars", "seconds", "bytes"]
_Amount = Callable[[Amounts], float | None]

_BESIDE_ANSWERING = (Phase.DIALOGUE, Phase.JUDGE)
_ALIASES = {"tokens": "input_tokens", "dollars": "usd", "time": "seconds", "memory": "peak_memory"}


class Reading(NamedTuple):
    value: float | None = None
    std: float | None = None  # over seeds, or else over shuffles
    interval: list[float] | None = None
    questions: int | None = None  # how many a score rests on


@dataclass(frozen=True)
class Figure:
    name: str
    label: str
    unit: Unit
    read: Callable[[Entry], Reading]
    measure: Measure | None = None  # for a score, of which more is better
    judge: str | None = None  # whose verdicts it comes from
    answering: bool = False  # a cost without building the dialogues, which is done once, and without the judges


@dataclass(frozen=True)
class Scope:
    """What decides which figures exist. It is known before a run, so that a wrong name is refused before spending."""

    open_ended: bool
    groups: Sequence[str]  # the domains, or whatever else the scores are grouped by
    judges: Mapping[str, JudgeMeasures]
    types: Sequence[str]  # the question types, by which a judge's errors are counted
    tested: Measure | None = None  # that of "overall" and of the groups; by default the accuracy

    @classmethod
    def of(cls, compared: Comparison) -> Self:
        return cls(compared.open_ended, compared.groups, judges_in(compared.runs), compared.types, compared.measure)

    @property
    def measures(self) -> list[Measure]:
        return [*own_measures(self.open_ended), *(measure for judge in self.judges.values() for measure in judge)]


def figures(scope: Scope) -> dict[str, Figure]:
    """By name. A group that has the name of another figure gives way."""
    listed = [
        *group_figures(scope),
        *(_score(scope, measure) for measure in scope.measures),
        Figure("std", "SD", "share", lambda row: Reading(row.std())),
        Figure("questions", "Questions", "count", lambda row: Reading(row.summary.overall.questions)),
        *_costs(),
        *_of_judges(scope),
    ]
    found, overall = {figure.name: figure for figure in listed}, _score(scope, scope.tested or scope.measures[0])
    found["overall"] = overall if scope.open_ended else replace(overall, label="Overall")
    return found | {alias: found[name] for alias, name in _ALIASES.items()}


def group_figures(scope: Scope) -> list[Figure]:
    overall = _score(scope, measure := scope.tested or scope.measures[0])
    labels = {group: f"{group}: {overall.label}" if scope.open_ended else group for group in scope.groups}
    return [replace(overall, name=g, label=label, read=partial(_read, measure, g)) for g, label in labels.items()]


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


def _score(scope: Scope, measure: Measure) -> Figure:
    """A judge is named without its provider, unless that makes two judges read alike."""
    label, short = measure.label, {judge: judge.rpartition("/")[2] for judge in scope.judges}
    if measure.judge in short and len(set(short.values())) == len(short):
        label = label.replace(measure.judge, short[measure.judge], 1)
    unit: Unit = "share" if measure.scale.in_percent else "score"
    return Figure(measure.name, label, unit, partial(_read, measure, None), measure, measure.judge)


def _of_judges(scope: Scope) -> Iterator[Figure]:
    for position, (name, judge) in enumerate(scope.judges.items(), 1):
        prefix, errors = f"judge{position}", partial(_read_errors, name, judge.score)
        yield replace(_score(scope, judge.accuracy), name=f"{prefix}_accuracy")
        yield replace(_score(scope, judge.score), name=f"{prefix}_score")
        yield Figure(f"{prefix}_errors", "Errors", "count", partial(errors, None), judge=name)
        for kind in scope.types:
            suffix = re.sub(r"[^a-z0-9]+", "_", kind.lower())
            yield Figure(f"{prefix}_errors_{suffix}", f"{kind} errors", "share", partial(errors, kind), judge=name)


def _costs() -> Iterator[Figure]:
    def both(name: str, label: str, unit: Unit, amount: _Amount) -> Iterator[Figure]:
        yield Figure(name, label.capitalize(), unit, lambda row: Reading(amount(row.amounts())))
        yield Figure(f"answering_{name}", f"Answering {label}", unit, partial(_read_answering, amount), answering=True)

    def tokens(kind: str) -> _Amount:
        return lambda amounts: amounts.tokens[kind]

    yield Figure("peak_memory", "Memory", "bytes", lambda row: Reading(row.peak_memory))
    for kind in TOKEN_KINDS:
        yield from both(f"{kind}_tokens", f"{kind} tokens", "tokens", tokens(kind))
    yield from both("usd", "dollars", "dollars", lambda amounts: amounts.usd)
    yield from both("seconds", "time", "seconds", lambda amounts: amounts.seconds)


def _read(measure: Measure, group: str | None, row: Entry) -> Reading:
    if group is not None and group not in row.summary.groups:
        return Reading()
    mean = row.mean(measure, group)
    return Reading(mean.mean, row.std(measure, group), mean.interval, mean.questions)


def _read_errors(judge: str, score: Measure, kind: str | None, row: Entry) -> Reading:
    """How many answers the judge scored 1 or less or, of those, the share that one type of question has."""
    if judge not in row.summary.verdicts:
        return Reading()
    errors = row.summary.verdicts[judge].errors_by_type
    total, questions = sum(errors.values()), row.mean(score).questions
    if kind is None:
        return Reading(total / len(row.members), questions=questions)
    return Reading(errors.get(kind, 0) / total if total else None, questions=questions)


def _read_answering(amount: _Amount, row: Entry) -> Reading:
    parts = [amount(row.amounts(phase)) for phase in row.phases if phase not in _BESIDE_ANSWERING]
    return Reading(math.fsum(filter(None, parts)) if parts and None not in parts else None)
