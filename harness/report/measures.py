"""What runs are scored by. The reports know a measure only as a `Measure`, so a new one is added here alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from msgspec import Struct

from egoqa.harness.report import stats
from egoqa.harness.report.table import Cell, number, percent, points, span
from egoqa.harness.runs.record import Record, Run

T = TypeVar("T")
Key = TypeVar("Key")

GOOD_SIM = 0.8


@dataclass(frozen=True)
class Scale:
    """Values from 0 to `top`. Those of a scale that ends at 1 are shown in percent."""

    top: float = 1.0
    graded: bool = True  # False where an answer is either right or wrong
    right_from: float | None = None  # the least value that counts as right; by default, any above the middle

    @property
    def in_percent(self) -> bool:
        return self.top == 1

    def share(self, value: float) -> float:
        return min(1.0, max(0.0, value / self.top))  # a cosine can be below zero

    def is_right(self, value: float) -> bool:
        return value > self.top / 2 if self.right_from is None else value >= self.right_from

    def cell(self, value: float | None) -> Cell:
        return percent(value) if self.in_percent else number(value)

    def span(self, bounds: Sequence[float] | None) -> str:
        return span(bounds, self.in_percent)

    def gap(self, difference: float) -> str:
        size = points(abs(difference)) if self.in_percent else number(abs(difference)).text
        return ("-" if difference < 0 else "+") + size


class Averaging:
    """How the questions' values make one score: each counts once, and those from one source video are a cluster.

    With each value comes a record of its question, by which a subclass can weigh it.
    """

    def mean(self, values: Sequence[float], records: Sequence[Record]) -> float:
        return math.fsum(values) / len(values)

    def interval(self, shares: Sequence[float], records: Sequence[Record]) -> tuple[float, float] | None:
        return stats.interval(shares, [record.video for record in records])

    def test(self, old: Sequence[float], new: Sequence[float], records: Sequence[Record], seed: int) -> stats.Paired:
        return stats.paired_test(old, new, [record.video for record in records], seed=seed)


class Mean(Struct, frozen=True):
    """A score with its 95% interval. `Mean()` stands for one that was not measured."""

    questions: int | None = None
    mean: float | None = None
    interval: list[float] | None = None


@dataclass(frozen=True)
class Measure:
    name: str  # in JSON, and for --measure
    label: str
    of: Callable[[Record], float | None]  # None: this record has no such number, and stays out of the mean
    scale: Scale = Scale()
    averaging: Averaging = field(default_factory=Averaging)
    judge: str | None = None  # whose verdicts it comes from
    preference: int = 0  # of the measures that runs share, the highest is tested. Above 0, tables give its interval

    def values(self, records: Iterable[Record]) -> dict[str, float]:
        """By question, averaged over its shuffles and seeds."""
        values = defaultdict(list)
        for record in records:
            if (value := self.of(record)) is not None:
                values[record.id].append(value)
        return {name: math.fsum(found) / len(found) for name, found in values.items()}

    def mean(self, records: Sequence[Record]) -> Mean:
        if not (values := self.values(records)):
            return Mean(questions=0)
        by_id = {record.id: record for record in records}
        scored = [by_id[name] for name in values]
        bounds = self.averaging.interval([self.scale.share(value) for value in values.values()], scored)
        interval = [bound * self.scale.top for bound in bounds] if bounds else None
        return Mean(len(values), self.averaging.mean(list(values.values()), scored), interval)

    def over_records(self, records: Sequence[Record]) -> float:
        """The mean with each shuffle of a question counted on its own. Some of the records must have a value."""
        scored = [(value, record) for record in records if (value := self.of(record)) is not None]
        return self.averaging.mean([value for value, _ in scored], [record for _, record in scored])


class JudgeMeasures(NamedTuple):
    accuracy: Measure
    score: Measure

    @property
    def score_header(self) -> str:
        return f"Score (0-{self.score.scale.top:g})"


def _correct(record: Record) -> float | None:
    return None if record.correct is None else float(record.correct)


ACCURACY = Measure("accuracy", "Accuracy", _correct, Scale(graded=False), preference=1)
EXACT_MATCH = replace(ACCURACY, label="Exact match")
SIM = Measure("sim", "Sim", lambda record: record.scores.get("sim"), Scale(right_from=GOOD_SIM), preference=2)
TEXT_METRICS = (
    SIM,
    Measure("rouge_l", "ROUGE-L", lambda record: record.scores.get("rouge_l")),
    Measure("meteor", "METEOR", lambda record: record.scores.get("meteor")),
)


def judge_measures(judge: str) -> JudgeMeasures:
    def measure(kind: str, part: str, scale: Scale, preference: int) -> Measure:
        def value(record: Record) -> float | None:
            found = record.verdicts.get(judge, {}).get(part)
            return float(found) if isinstance(found, int | float) else None

        return Measure(f"{judge} {kind}", f"{judge} {kind}", value, scale, judge=judge, preference=preference)

    return JudgeMeasures(measure("accuracy", "correct", ACCURACY.scale, 3), measure("score", "score", Scale(5.0), 0))


def judges_of(run: Run) -> dict[str, JudgeMeasures]:
    return {judge.model: judge_measures(judge.model) for judge in run.header.judges}


def own_measures(open_ended: bool) -> list[Measure]:
    """Those that need no judge. The first is the accuracy: the right letter or, for open answers, an exact match."""
    return [EXACT_MATCH, *TEXT_METRICS] if open_ended else [ACCURACY]


def measures(run: Run) -> dict[str, Measure]:
    """By name, what this run can be scored by. Empty if its questions have no answers."""
    if not (labelled := [record for record in run.records if record.correct is not None]):
        return {}
    own = [m for m in own_measures(run.header.open_ended) if all(m.of(record) is not None for record in labelled)]
    return {measure.name: measure for part in (own, *judges_of(run).values()) for measure in part}


def grouped(records: Sequence[Record], by: str) -> dict[str, list[Record]]:
    """By domain, category or type, in alphabetical order."""
    return dict(sorted(group_by(records, lambda record: getattr(record, by) or "none").items()))


def group_by(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """In the order in which the keys first occur."""
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
