"""Everything that is reported about one run, or about a dry run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import LETTERS
from egoqa.harness.engine.dry_run import DryRun, seed_matters
from egoqa.harness.methods.blind import RULES, credit
from egoqa.harness.report.measures import (
    ACCURACY,
    Mean,
    Measure,
    group_by,
    grouped,
    judges_of,
    measures,
    usual_grouping,
)
from egoqa.harness.report.remarks import remarks
from egoqa.harness.report.usage import TOKEN_KINDS, Expenses, expenses, prices_of
from egoqa.harness.runs.packs import as_named
from egoqa.harness.runs.record import STATUSES, Record, Run, Status, in_order

GROUPINGS = ("domain", "category", "type")
_TOUCHED = Measure("touched", "Touched", lambda record: float(bool(record.shown and record.shown.hits)))
_FRAMES = Measure("frames", "Frames", lambda record: len(record.shown.times) if record.shown else None)


class Scores(Struct, frozen=True):
    """Of a run, or of a group of its questions. docs/formats.md explains the fields."""

    n: int
    questions: int
    videos: int
    labelled: int
    correct: int | None
    accuracy: float | None
    interval: list[float] | None
    shuffles: list[float] | None
    std: float | None
    measures: dict[str, Mean]
    status: dict[Status, int]
    read_by_model: int
    trained_on: int

    def of(self, measure: Measure) -> Mean:
        return self.measures.get(measure.name, Mean())


class GuessingScores(Struct, frozen=True):
    chance: float
    most_common_letter: str  # as the model saw it
    most_common_accuracy: float


class RuleScore(Struct, frozen=True):
    about: str
    accuracy: float
    support_accuracy: float


class BlindScores(Struct, frozen=True):
    """What the options give away."""

    examples: int
    best: str  # chosen on the support set, so that the scored questions have no say in it
    rules: dict[str, RuleScore]
    hard: Mean  # the run's accuracy where the best rule fails


class EvidenceRate(Struct, frozen=True):
    """How often the frames touch the interval that shows the answer."""

    questions: int
    touched: float | None
    interval: list[float] | None
    frames: float
    accuracy_touched: float | None
    accuracy_missed: float | None


class EvidenceRates(EvidenceRate, frozen=True):
    all_questions: int
    by: str
    groups: dict[str, EvidenceRate]


class VerdictCounts(Struct, frozen=True):
    status: dict[str, int]
    errors_by_type: dict[str, int]


class Endings(Struct):
    """How calls ended. A reply that was cut off before any text is both cut off and empty."""

    calls: int = 0
    cut_off: int = 0
    blocked: int = 0
    empty: int = 0


class Summary:
    """A run's figures, overall and by group. Each is computed once, when it is first asked for."""

    def __init__(self, run: Run, by: str | None = None) -> None:
        self.run, self.by = run, usual_grouping(run.header.rules) if by is None else by
        if self.by not in GROUPINGS:
            raise EgoqaError(f"--by must be one of {', '.join(GROUPINGS)}")
        self.measures, self.judges = measures(self.run), judges_of(self.run)
        self.accuracy = self.measures.get(ACCURACY.name)  # None without answers

    @cached_property
    def overall(self) -> Scores:
        return self._scores(self.run.records)

    @cached_property
    def groups(self) -> dict[str, Scores]:
        return {name: self._scores(part) for name, part in grouped(self.run.records, self.by).items()}

    @cached_property
    def baselines(self) -> GuessingScores | None:
        header = self.run.header
        # Only a task's own scorer knows what a guess would earn in partial credit.
        if not self.accuracy or self.accuracy.scale.gives_credit or header.open_ended or header.mixed:
            return None
        sizes = {sample.id: len(sample.options) for sample in self.run.samples}
        records = [record for record in self.run.records if record.answer is not None]
        mean, right = self.accuracy.averaging.mean, [*map(shown_answer, records)]
        always = {letter: mean([letter == one for one in right], records) for letter in sorted({*right})}
        letter = max(always, key=always.__getitem__)
        return GuessingScores(mean([1 / sizes[record.id] for record in records], records), letter, always[letter])

    @cached_property
    def blind(self) -> BlindScores | None:
        """None for a run without answers or with partial credit, or one whose task had no support set to learn from."""
        learnt, labelled = self.run.header.blind, [r for r in self.run.records if r.answer is not None and r.blind]
        if not (self.accuracy and labelled and learnt and learnt["accuracy"]) or self.accuracy.scale.gives_credit:
            return None
        mean = self.accuracy.averaging.mean
        rules = {
            name: RuleScore(
                about=RULES[name].about if name in RULES else name,
                accuracy=mean([credit(record.blind.get(name, ""), record.answer) for record in labelled], labelled),
                support_accuracy=on_support,
            )
            for name, on_support in learnt["accuracy"].items()
        }
        best = max(rules, key=lambda name: rules[name].support_accuracy)
        easy = given_away(self.run, best)
        hard = self.accuracy.mean([record for record in labelled if record.id not in easy])
        return BlindScores(learnt["examples"], best, rules, hard)

    @cached_property
    def evidence(self) -> EvidenceRates | None:
        return evidence_rates(self.run, self.by, self.accuracy)

    @cached_property
    def positions(self) -> dict[str, float | None] | None:
        """How often a vote picked each position. With every rotation asked, an unbiased model picks them equally."""
        if not self.run.header.settings["vote"]:
            return None
        picks = Counter(trial.shown for record in self.run.records for trial in record.trials if trial.shown)
        letters = LETTERS[: max(len(sample.options) for sample in self.run.samples)]
        return {letter: picks[letter] / picks.total() if picks else None for letter in letters}

    @cached_property
    def verdicts(self) -> dict[str, VerdictCounts]:
        """By judge."""
        records, found = [record for record in self.run.records if record.answer is not None], {}
        for name, judge in self.judges.items():
            counts = Counter(record.verdicts.get(name, {"status": "error"}).get("status") for record in records)
            marked = (record for record in records if judge.score.of(record) is not None)
            wrong = [record for record in marked if record.verdicts[name]["score"] <= judge.error_mark]
            found[name] = VerdictCounts(
                {status: counts[status] for status in ("judged", "unanswered", "unreadable", "error")},
                {kind: len(part) for kind, part in grouped(wrong, "type").items()},
            )
        return found

    @cached_property
    def endings(self) -> dict[str, Endings]:
        """By phase."""
        found: defaultdict[str, Endings] = defaultdict(Endings)
        for call in self.run.calls.values():
            if call.phase.is_model_call:
                ends, finish = found[str(call.phase)], call.response.finish
                ends.calls += 1
                ends.cut_off += finish == "length"
                ends.blocked += finish == "blocked"
                ends.empty += call.response.is_empty and finish != "blocked"
        return dict(found)

    @cached_property
    def expenses(self) -> Expenses:
        header = self.run.header
        found = expenses(self.run.calls.values(), prices_of(header))
        if not found.calls and (header.predictions_from or not header.finished):
            return replace(found, usd=None, cost=None, seconds=None, tokens=dict.fromkeys(TOKEN_KINDS))
        return found

    @property
    def new_usd(self) -> float | None:
        """What this command added."""
        return self.run.spent.usd if self.run.spent.calls or self.expenses.usd is not None else None

    @property
    def uses_support(self) -> bool:
        return self.run.header.uses_support or bool(self.run.support)

    @cached_property
    def remarks(self) -> list[str]:
        return remarks(self.run)

    def to_json(self) -> Json:
        run, header = self.run, self.run.header
        labelled = [record for record in run.records if record.correct is not None]
        return {
            "settings": header.settings,
            "adapter": header.adapter,
            "uses_support": self.uses_support,
            "predictions_from": header.predictions_from,
            "part_of": header.part_of,
            "frames": header.frames,
            "open_ended": header.open_ended,
            "mixed": header.mixed,
            "rules": to_builtins(header.rules),
            "mean_over": self.accuracy.averaging.counts(labelled) if self.accuracy else {},
            "complete": run.complete,
            "failed_stages": run.failed_stages,
            "replaced_answers": len(header.replaced_answers),
            "reader": header.reader and header.reader.model,
            **to_builtins(self.overall),
            "by": self.by,
            "groups": to_builtins(self.groups),
            "baselines": to_builtins(self.baselines),
            "blind": to_builtins(self.blind),
            "evidence": to_builtins(self.evidence),
            "positions": self.positions,
            "judges": to_builtins(self.verdicts),
            "replies": to_builtins(self.endings),
            **to_builtins(self.expenses),
            "new_calls": run.spent.calls,
            "new_usd": self.new_usd,
            "remarks": self.remarks,
            "folder": run.folder and as_named(run.folder),
        }

    def _scores(self, records: Sequence[Record]) -> Scores:
        means = {name: measure.mean(records) for name, measure in self.measures.items()}
        counts = Counter(record.status for record in records)
        labelled, accuracy = [record for record in records if record.correct is not None], self.accuracy or ACCURACY
        by_shuffle = group_by(labelled, lambda record: record.shuffle)
        shuffles = [accuracy.over_records(part) for shuffle, part in by_shuffle.items() if shuffle is not None]
        return Scores(
            n=len(records),
            questions=len({record.id for record in records}),
            videos=len({record.video for record in labelled or records}),
            labelled=len({record.id for record in labelled}),
            correct=sum(bool(record.correct) for record in labelled) if labelled else None,
            accuracy=accuracy.over_records(labelled) if labelled else None,
            interval=means[accuracy.name].interval if means else None,
            shuffles=shuffles or None,
            std=statistics.stdev(shuffles) if len(shuffles) > 1 else None,
            measures=means,
            status={status: counts[status] for status in STATUSES},
            read_by_model=sum(any(t.readings and t.shown for t in record.trials) for record in records),
            trained_on=len({record.id for record in records if record.trained_on}),
        )


def summarize(run: Run, by: str | None = None) -> Json:
    """The object that `--json` prints."""
    return Summary(run, by).to_json()


def given_away(run: Run, rule: str) -> set[str]:
    """The ids of the questions in which a blind rule picks the right option, alone or with one of several others."""
    sizes = {sample.id: len(sample.options) for sample in run.samples}
    picks = ((record, record.blind.get(rule, "")) for record in run.records)
    return {r.id for r, letters in picks if credit(letters, r.answer) >= 0.5 and len(letters) < sizes[r.id]}


def evidence_rates(run: Run, by: str = "domain", accuracy: Measure | None = None) -> EvidenceRates | None:
    """Over the questions that have an interval and whose frames are known. None if there are none."""

    def rate(records: Sequence[Record]) -> EvidenceRate:
        share, frames = _TOUCHED.mean(records), statistics.fmean(_FRAMES.values(records).values())
        parts = ([record for record in records if _TOUCHED.of(record) == touched] for touched in (True, False))
        touched, missed = (accuracy.mean(part).mean if accuracy else None for part in parts)
        return EvidenceRate(len({r.id for r in records}), share.mean, share.interval, frames, touched, missed)

    if not (known := [record for record in run.records if record.shown and record.shown.hits is not None]):
        return None
    groups = {name: rate(part) for name, part in grouped(known, by).items()}
    return EvidenceRates(**asdict(rate(known)), all_questions=len(run.samples), by=by, groups=groups)


def shown_answer(record: Record) -> str:
    order = record.trials[0].order if record.trials else None
    return LETTERS[order.index(LETTERS.index(record.answer))] if order and record.answer else record.answer or ""


class Estimate:
    """The calls that are not in the cache. Those whose keys are in `seen` are left out, and the others added to it."""

    def __init__(self, dry: DryRun, seen: set[str]) -> None:
        new = in_order(call for call in dry.new_calls if call.key not in seen)
        seen.update(new)
        models = dict.fromkeys(model for model, _ in dry.misses)
        hosted = [(model, new[job.key]) for model, job in dry.misses if not model.provider.local and job.key in new]
        self.run, self.at_least = dry.run, not dry.saw_every_call
        self.expenses = expenses(new.values(), dry.prices)
        self.billed = expenses((call for _, call in hosted), dry.prices)
        self.unpriced = [m.name for m, _ in hosted if m.provider.vendor and not dry.prices.knows(m.name)]
        self.new_calls = len(new)
        self.cached_calls = sum(call.phase.is_model_call for call in dry.run.calls.values()) - len(new)
        self.evidence = evidence_rates(dry.run)
        self.assumptions = list(dict.fromkeys(text for model in models if (text := model.provider.assumption())))
        self.remarks = list(dry.run.header.remarks)
        if submitted := new.keys() & {key for m in models for key in m.provider.submitted(m.store, m.identity)}:
            calls = counted(len(submitted), "call")
            self.remarks.insert(0, f"Already in a batch job, and billed even if not collected: {calls}.")

    def to_json(self) -> Json:
        header = self.run.header
        return {
            **to_builtins(self.expenses),
            "settings": header.settings,
            "adapter": header.adapter,
            "uses_support": header.uses_support,
            "frames": header.frames,
            "n": len(self.run.records),
            "cached_calls": self.cached_calls,
            "new_calls": self.new_calls,
            "new_usd": self.expenses.usd,
            "hosted_usd": self.billed.usd,
            "known_hosted_usd": self.billed.known_usd,
            "unpriced": sorted(set(self.unpriced)),
            "unpriced_calls": len(self.unpriced),
            "at_least": self.at_least,
            "seed_matters": seed_matters(self.run),
            "evidence": to_builtins(self.evidence),
            "seconds": None,
            "assumptions": self.assumptions,
            "remarks": self.remarks,
        }
