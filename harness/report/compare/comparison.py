"""The one comparison behind `compare`, the page and suites: its rows, their tests, and what a reader must know."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from msgspec import Struct, to_builtins

from egoqa.cache.keys import Json, digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.plural import counted
from egoqa.harness.report.compare.ablation import Choices, choices_of, pairs_to_test
from egoqa.harness.report.compare.names import differences, run_names
from egoqa.harness.report.compare.pairs import Pair, Tester
from egoqa.harness.report.compare.questions import on_labelled_questions, on_shared_questions, with_other_media
from egoqa.harness.report.measures import ACCURACY, SIM, JudgeMeasures, Mean, Measure, group_by, grouped, measures
from egoqa.harness.report.remarks import remarks
from egoqa.harness.report.summary import Scores, Summary, given_away
from egoqa.harness.report.table import count_range
from egoqa.harness.report.usage import TOKEN_KINDS
from egoqa.harness.runs.record import Run

_RULE_REMARKS = {
    "reading": "These runs read replies by different rules, which alone can make a gap.",
    "judge_rules": "These runs' judges were asked or read by different rules, which alone can make a gap.",
    "mean_over": "These runs average their questions differently. Here, all are averaged as the first one is.",
}
_NAMED = 4  # runs, in one remark


class Caveats(Struct, frozen=True):
    """What changes the meaning of a row's scores."""

    trained_on: int = 0
    replaced_answers: int = 0
    complete: bool = True
    partial: bool = False

    @classmethod
    def worst(cls, parts: Sequence[Self]) -> Self:
        trained_on, replaced = max(part.trained_on for part in parts), max(part.replaced_answers for part in parts)
        return cls(trained_on, replaced, all(part.complete for part in parts), any(p.partial for p in parts))

    def marked(self, name: str, seeds: int) -> str:
        """Tables get copied one at a time, so a row's name carries its warnings into each."""
        marks = [f"{seeds} seeds"] if seeds > 1 else []
        if not self.complete:
            marks.append("incomplete")
        if self.partial:
            marks.append("partial")
        if self.trained_on:
            marks.append("trained on")
        if self.replaced_answers:
            marks.append(f"{counted(self.replaced_answers, 'reference')} replaced")
        return f"{name} ({', '.join(marks)})" if marks else name


class Amounts(Struct, frozen=True):
    """What a run took or, of several seeds, an average one."""

    tokens: Mapping[str, float | None]
    usd: float | None
    seconds: float | None


@dataclass(frozen=True)
class Entry:
    """A run in a comparison, or the seeds of one experiment as one. Its `summary` is on the compared questions."""

    name: str
    summary: Summary
    caveats: Caveats
    all_questions: int  # of the whole run
    seeds: Sequence["Entry"] = ()  # empty for a single run
    won: list[str] | None = None  # the questions, where all its rivals have Sim too

    @classmethod
    def of(cls, name: str, whole: Run, cut: Run, by: str | None) -> Self:
        summary = Summary(cut, by)
        # A predictions file only has to cover what is compared.
        complete = cut.complete if cut.header.predictions_from else whole.complete
        partial = whole.partial or bool(cut.header.rules.score.mean_over and len(cut.samples) < len(whole.samples))
        caveats = Caveats(summary.overall.trained_on, len(cut.header.replaced_answers), complete, partial)
        return cls(name, summary, caveats, len(whole.samples))

    @classmethod
    def folded(cls, name: str, seeds: Sequence[Self]) -> Self:
        """All the seeds' records make one run. A question's score is then its mean over them, as over shuffles."""
        first = seeds[0]
        judges = [j for j in first.run.header.judges if all(j.model in seed.summary.judges for seed in seeds)]
        records = [record for seed in seeds for record in seed.run.records]
        calls = {key: call for seed in seeds for key, call in seed.run.calls.items()}
        pooled = replace(first.run, header=replace(first.run.header, judges=judges), records=records, calls=calls)
        caveats = Caveats.worst([seed.caveats for seed in seeds])
        return cls(name, Summary(pooled, first.summary.by), caveats, first.all_questions, seeds)

    @property
    def run(self) -> Run:
        return self.summary.run

    @property
    def model(self) -> str:
        return str(self.run.header.settings["model"])

    @property
    def members(self) -> Sequence["Entry"]:
        return self.seeds or [self]

    @property
    def label(self) -> str:
        return self.caveats.marked(self.name, len(self.seeds))

    @property
    def seed_numbers(self) -> list[int]:
        return [member.run.header.settings["seed"] for member in self.members]

    def scores(self, group: str | None = None) -> Scores:
        return self.summary.overall if group is None else self.summary.groups[group]

    def mean(self, measure: Measure, group: str | None = None) -> Mean:
        return self.scores(group).of(measure)

    def std(self, measure: Measure = ACCURACY, group: str | None = None) -> float | None:
        """Over the seeds or, of a single run's accuracy, over its shuffles."""
        if self.seeds:
            means = [mean for seed in self.seeds if (mean := seed.mean(measure, group).mean) is not None]
            return statistics.stdev(means) if len(means) == len(self.seeds) else None
        return self.scores(group).std if measure.name == ACCURACY.name else None

    @property
    def phases(self) -> list[str]:
        return list(dict.fromkeys(phase for member in self.members for phase in member.summary.expenses.phases))

    @property
    def peak_memory(self) -> int | None:
        return max(filter(None, (member.summary.expenses.peak_memory for member in self.members)), default=None)

    def amounts(self, phase: str | None = None) -> Amounts:
        """Of the whole run, not only of the compared questions."""

        def mean(values: Sequence[float | None]) -> float | None:
            if not self.seeds:
                return values[0]
            return None if None in values else sum(filter(None, values)) / len(self.seeds)

        wholes = [member.summary.expenses for member in self.members]
        parts = [whole.phases[phase] for whole in wholes if phase in whole.phases] if phase else wholes
        tokens = {kind: mean([part.tokens[kind] for part in parts]) for kind in TOKEN_KINDS}
        return Amounts(tokens, mean([part.usd for part in parts]), mean([part.seconds for part in parts]))


@dataclass(frozen=True)
class BeyondBlind:
    """The comparison on the questions that the blind baselines get wrong, where no gain can come from the options."""

    ruled: bool  # whether a rule is among the baselines, and not only runs with --video none
    solved: dict[str, int]  # how many questions each baseline gives away
    questions: int
    runs: dict[str, Mean]
    tester: Tester

    def to_json(self) -> Json:
        return {"solved": self.solved, "questions": self.questions, "runs": to_builtins(self.runs)}


@dataclass(frozen=True)
class Comparison:
    shared: list[Run]  # each run on all the shared questions, also those without an answer
    runs: list[Entry]
    rows: list[Entry]  # what is scored and tested: the runs, with an experiment's seeds folded into one
    by: str
    seed: int
    questions: int  # that are scored
    open_ended: bool
    groups: list[str]
    measures: dict[str, Measure]  # those that any run has
    measure: Measure | None  # what the tests compare; None without answers
    differences: dict[str, list[str | None]]
    choices: Choices
    baseline: str  # the name of the row that every other is tested against
    tester: Tester
    beyond_blind: BeyondBlind | None
    remarks: list[str]

    @cached_property
    def pairs(self) -> list[Pair]:
        return self._pairs_of(self.tester)

    @cached_property
    def pairs_beyond_blind(self) -> list[Pair]:
        return self._pairs_of(self.beyond_blind.tester) if self.beyond_blind else []

    def _pairs_of(self, tester: Tester) -> list[Pair]:
        return tester.pairs(pairs_to_test({name: self.choices[name] for name in tester.runs}, self.baseline))

    @property
    def types(self) -> list[str]:
        return list(grouped(self.runs[0].run.records, "type"))

    @property
    def incomplete(self) -> list[str]:
        return [run.name for run in self.runs if not run.caveats.complete]

    @property
    def has_folds(self) -> bool:
        return len(self.rows) < len(self.runs)

    @property
    def mean_notes(self) -> list[str]:
        """What the overall scores are means over, unless that is the questions."""
        return self.notes_on(self.measure) if self.measure else []

    def notes_on(self, measure: Measure) -> list[str]:
        return list(dict.fromkeys(note for row in self.rows for note in measure.mean_notes(row.run.records)))

    def row(self, name: str) -> Entry:
        return next(row for row in self.rows if row.name == name)

    def run_remarks(self, quotes: bool = True) -> list[str]:
        """Those about single runs."""
        return self.each_once(lambda run: run.summary.remarks if quotes else remarks(run.run, quotes=False), self.runs)

    def each_once(self, about: Callable[[Entry], Iterable[str]], entries: Sequence[Entry]) -> list[str]:
        """Each sentence behind the names of those it is about, unless that is all, or all of a model that it names."""
        holders = defaultdict(list)
        for entry in entries:
            for text in dict.fromkeys(about(entry)):
                holders[text].append(entry.name)

        def named(text: str, who: list[str]) -> str:
            of_model = [one.name for one in entries if re.match(rf"{re.escape(one.model)}[ :]", text)]
            return text if len(who) == len(entries) or who == of_model else f"{_names(who, self.rows)}: {text}"

        return [named(text, who) for text, who in holders.items()]

    def to_json(self) -> Json:
        """The object that `compare --json` prints."""
        runs = {run.name: _run_json(run) | {"wins": run.won} for run in self.runs}
        folded = [_row_json(row, runs) | {"wins": row.won} for row in self.rows]
        hard = [pair.to_json() for pair in self.pairs_beyond_blind]
        return {
            "questions": self.questions,
            "shared_questions": len(self.shared[0].samples),
            "videos": self.runs[0].summary.overall.videos,
            "open_ended": self.open_ended,
            "mixed": self.shared[0].header.mixed,
            "complete": not self.incomplete,
            "by": self.by,
            "types": self.types,
            "seed": self.seed,
            "measure": self.measure and self.measure.name,
            "measures": {name: {"label": m.label, "top": m.scale.top} for name, m in self.measures.items()},
            "runs": list(runs.values()),
            "folded": folded if self.has_folds else None,
            "differences": self.differences,
            "baseline": self.baseline,
            "pairs": [pair.to_json() for pair in self.pairs],
            "beyond_blind": self.beyond_blind and self.beyond_blind.to_json() | {"pairs": hard},
            "remarks": self.remarks,
        }


def comparison(
    runs: Sequence[Run],
    names: Sequence[str] | None = None,
    row_names: Sequence[str] | None = None,
    baseline: int = 0,
    *,
    by: str | None = None,
    seed: int = 0,
    measure: str | None = None,
) -> Comparison:
    """Scores are over the labelled questions that all runs have; tokens, dollars and time are each whole run's.

    `measure` is what the paired tests compare. By default it is the accuracy or, for open answers, the first that
    all runs have of a judge's accuracy, Sim and exact match.

    Runs that have the same name in `row_names` are seeds of one experiment. They are folded into one row, and
    tested as one. `baseline` is the position of a run whose row every other is tested against.
    """
    if not runs:
        raise EgoqaError("there are no runs to compare")
    if seed < 0:
        raise EgoqaError(f"--seed must be at least 0, not {seed}")
    names = run_names(runs, names)
    shared = on_shared_questions(runs, names)
    cut = on_labelled_questions(shared)
    entries = [Entry.of(name, whole, part, by) for name, whole, part in zip(names, runs, cut, strict=True)]
    row_of = dict(zip(names, row_names or names, strict=True))
    alike = group_by(entries, lambda entry: row_of[entry.name])
    rows = [Entry.folded(name, seeds) if len(seeds) > 1 else seeds[0] for name, seeds in alike.items()]
    # If any run has partial credit, or a judge without a pass mark, that score is named and tested as in that run.
    by_name = group_by((one for entry in entries for one in entry.summary.measures.values()), lambda one: one.name)
    known = {name: max(forms, key=lambda one: one.preference) for name, forms in by_name.items()}
    tested, by, differing = _tested(entries, known, measure), entries[0].summary.by, differences(runs)
    by_rules = [remark for name, remark in _RULE_REMARKS.items() if name in differing]
    return Comparison(
        shared=shared,
        runs=_with_wins(entries),
        rows=_with_wins(rows),
        by=by,
        seed=seed,
        questions=len(cut[0].samples),
        open_ended=cut[0].header.open_ended,
        groups=list(entries[0].summary.groups),
        measures=known,
        measure=tested,
        differences=differing,
        choices=dict(zip(alike, _choices(rows), strict=True)),
        baseline=row_of[names[baseline]],
        tester=Tester({row.name: row.run for row in rows}, tested, seed, by),
        beyond_blind=_beyond_blind(rows, tested, seed) if tested else None,
        remarks=[*_question_remarks(shared, entries, rows), *_judge_remarks(runs), *by_rules, *_seed_remarks(rows)],
    )


def judges_in(entries: Iterable[Entry]) -> dict[str, JudgeMeasures]:
    return {name: judge for entry in entries for name, judge in entry.summary.judges.items()}


def _with_wins(entries: list[Entry]) -> list[Entry]:
    """An entry wins a question if its Sim is good, and above every other's."""
    if len(entries) < 2 or not all(SIM.name in entry.summary.measures for entry in entries):
        return entries
    sims = [SIM.values(entry.run.records) for entry in entries]
    won: dict[str, list[str]] = {entry.name: [] for entry in entries}
    for question in sims[0]:
        values = [sim[question] for sim in sims]
        if SIM.scale.is_right(best := max(values)) and values.count(best) == 1:
            won[entries[values.index(best)].name].append(question)
    return [replace(entry, won=won[entry.name]) for entry in entries]


def _choices(rows: Sequence[Entry]) -> list[dict[str, str]]:
    """A row of several seeds has no one seed."""
    found = zip(rows, choices_of([row.run for row in rows]), strict=True)
    return [{name: value for name, value in own.items() if name != "seed" or not row.seeds} for row, own in found]


def _tested(entries: Sequence[Entry], known: Mapping[str, Measure], asked: str | None) -> Measure | None:
    available = [entry.summary.measures for entry in entries if entry.summary.measures]
    common = {name: measure for name, measure in known.items() if all(name in found for found in available)}
    if asked is None:
        return max(common.values(), key=lambda measure: measure.preference, default=None)
    if asked not in common:
        advice = f"choose from {', '.join(common)}" if common else "they have no answers"
        raise EgoqaError(f"--measure {asked!r} is not one that all these runs have; {advice}")
    return common[asked]


def _beyond_blind(rows: Sequence[Entry], measure: Measure, seed: int) -> BeyondBlind | None:
    """Runs with --video none are baselines, like the best rule."""
    scored = [row for row in rows if measure.name in row.summary.measures]
    seeing = {row.name: row.run for row in scored if row.run.header.settings["video"] != "none"}
    solved: dict[str, set[str]] = {}
    if ruled := next(((row.run, row.summary.blind.best) for row in scored if row.summary.blind), None):
        solved[f"the rule {ruled[1]}"] = given_away(*ruled)
    for row in scored:
        if row.name not in seeing:
            values = measure.values(row.run.records)
            solved[row.name] = {question for question, value in values.items() if measure.scale.is_right(value)}
    easy = set[str]().union(*solved.values())
    hard = {name: replace(run, records=[r for r in run.records if r.id not in easy]) for name, run in seeing.items()}
    if not (solved and hard and all(measure.name in measures(run) for run in hard.values())):
        return None
    return BeyondBlind(
        ruled=ruled is not None,
        solved={name: len(questions) for name, questions in solved.items()},
        questions=len(rows[0].run.samples) - len(easy),
        runs={name: measure.mean(run.records) for name, run in hard.items()},
        tester=Tester(hard, measure, seed),
    )


def _names(runs: Sequence[str], rows: Sequence[Entry]) -> str:
    """A row's name stands for its seeds, where all of them are meant."""
    whole = {seed.name: row.name for row in rows if all(s.name in runs for s in row.seeds) for seed in row.seeds}
    return ", ".join(dict.fromkeys(whole.get(name, name) for name in runs))


def _question_remarks(shared: Sequence[Run], entries: Sequence[Entry], rows: Sequence[Entry]) -> Iterator[str]:
    in_common, labelled = len(shared[0].samples), entries[0].summary.overall.questions
    if larger := [row for row in entries if row.all_questions != in_common]:
        sizes = ", ".join(f"{row.name} has {row.all_questions:,}" for row in larger)
        if len(larger) > _NAMED:
            sizes = f"{len(larger)} of them have {count_range([row.all_questions for row in larger])}"
        yield (
            f"Compared on the {in_common:,} questions that all runs share ({sizes}). "
            "Tokens, dollars and time are for whole runs."
        )
    if labelled < in_common:
        yield f"Only {labelled:,} of the {in_common:,} questions have answers, and the scores rest on those."
    if len({run.header.settings["clean"] for run in shared}) > 1:
        yield "Cleaned and uncleaned runs are each scored against their own form of the answers."
    if unlike := with_other_media(shared):
        questions = counted(len(unlike), "question")
        yield f"The runs read different frame or video files for {questions}, first question {unlike[0]}."
    if bare := [entry.name for entry in entries if not entry.summary.measures]:
        who = "these runs" if len(bare) == len(entries) else _names(bare, rows)
        yield f"No accuracy for {who}: the questions have no answers."


def _judge_remarks(runs: Sequence[Run]) -> Iterator[str]:
    judges = {(judge.model, digest(judge.identity)) for run in runs for judge in run.header.judges}
    names = [name for name, _ in judges]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield f"The judge {name} had other weights or another server in some of these runs."


def _seed_remarks(rows: Sequence[Entry]) -> list[str]:
    return [
        f"Every seed of {row.name} gave the same replies, so its deviation of 0 shows nothing about its stability."
        for row in rows
        if len({tuple((r.reply, r.prediction) for r in seed.run.records) for seed in row.seeds}) == 1
    ]


def _run_json(run: Entry) -> Json:
    summary = {key: value for key, value in run.summary.to_json().items() if key not in ("new_calls", "new_usd", "by")}
    return {"name": run.name, **summary, "complete": run.caveats.complete, "all_questions": run.all_questions}


def _row_json(row: Entry, runs: Mapping[str, Json]) -> Json:
    """Like a run's. Scores have their deviation over the seeds, and costs are those of an average seed."""
    about = {"name": row.name, "runs": [member.name for member in row.members], "seeds": row.seed_numbers}
    if not row.seeds:
        return runs[row.name] | about

    def with_spread(group: str | None) -> Json:
        scores: Json = to_builtins(row.scores(group))
        for name, measure in row.summary.measures.items():
            scores["measures"][name]["seed_std"] = row.std(measure, group)
        return scores | {"std": row.std(ACCURACY, group)}

    overall = with_spread(None)
    return {
        **about,
        **{key: overall[key] for key in ("questions", "videos", "accuracy", "interval", "std", "measures")},
        "groups": {group: with_spread(group) for group in row.summary.groups},
        "baselines": to_builtins(row.summary.baselines),
        "judges": to_builtins(row.summary.verdicts),
        **to_builtins(row.amounts()),
        "phases": {phase: to_builtins(row.amounts(phase)) for phase in row.phases},
        "peak_memory": row.peak_memory,
        **to_builtins(row.caveats),
    }
