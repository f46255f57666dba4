"""Cutting runs down to the questions that they all have, with one set of answers and labels."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mode

from msgspec import structs

from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import LETTERS, Sample
from egoqa.harness.core.task import Task
from egoqa.harness.report.measures import group_by
from egoqa.harness.runs.record import Run
from egoqa.harness.scoring.records import BareTask, predicted


class NothingShared(EgoqaError):
    """The runs have no question in common."""


def on_shared_questions(runs: Sequence[Run], names: Sequence[str]) -> list[Run]:
    """The runs in the first one's question order. Their calls stay whole, as a dialogue serves many questions."""
    if len({run.header.open_ended for run in runs}) > 1:
        kinds = {run.header.open_ended: name for run, name in zip(runs, names, strict=True)}
        raise EgoqaError(f"{kinds[True]} has only open answers and {kinds[False]} has options; compare them apart")
    _require_same_scales(runs, names)
    shared = runs[0].samples
    for position, run in enumerate(runs[1:], 1):
        theirs = {sample.id: sample for sample in run.samples}
        reworded = _cleaned(run) != _cleaned(runs[0])
        shared = [s for s in shared if s.id in theirs and _same(s, theirs[s.id], reworded)]
        if not shared:
            clash = next((s.id for s in runs[0].samples if s.id in theirs and position == 1), None)
            hint = f" (both have a question {clash}, but not the same one about the same footage)" if clash else ""
            others = ", ".join(names[:position])
            raise NothingShared(f"{names[position]} has no question in common with {others}{hint}")
    cut = [_cut(run, [sample.id for sample in shared], runs[0]) for run in runs]
    # Cleaning rewrites answers, so cleaned and uncleaned runs each keep their own.
    known = {form: _references(cut, names, form) for form in {_cleaned(run) for run in runs}}
    answered = [with_references(run, [_answered(s, known[_cleaned(run)]) for s in run.samples]) for run in cut]
    for name, before, after in zip(names, cut, answered, strict=True):
        if before.header.own_scorer and before.samples != after.samples:
            raise EgoqaError(f"{name} lacks answers, and its task marks them by its own rule; give --data")
    return answered


def on_labelled_questions(runs: Sequence[Run]) -> list[Run]:
    """Runs with the same questions, cut to those that have answers. Where none has, they stay as they are."""
    labelled = [{sample.id for sample in run.samples if sample.answer is not None} for run in runs]
    ids = [sample.id for sample in runs[0].samples if all(sample.id in found for found in labelled if found)]
    if not ids:
        raise EgoqaError("these runs have answers for different questions; give them all the same ones with --data")
    return list(runs) if len(ids) == len(runs[0].samples) else [_cut(run, ids, runs[0]) for run in runs]


def with_other_media(runs: Sequence[Run]) -> list[str]:
    """The ids of the questions whose files are not the same in all these runs, which have the same questions."""
    return [
        versions[0].id
        for versions in zip(*(run.samples for run in runs), strict=True)
        if len({tuple(sample.media_digests) for sample in versions} - {()}) > 1
    ]


def with_references(run: Run, samples: Sequence[Sample], task: Task | None = None) -> Run:
    """The run marked against these samples' answers, without reading its replies again."""
    by_id, task = {sample.id: sample for sample in samples}, task or BareTask(run.header.rules)
    records = [predicted(r, by_id[r.id], r.prediction, r.status, task) if r.answer is None else r for r in run.records]
    return replace(run, samples=list(samples), records=records)


def choices(run: Run) -> dict[str, str | None]:
    """By id, the text of the answer given; over shuffles, the one given most often."""
    samples, by_id = {sample.id: sample for sample in run.samples}, group_by(run.records, lambda record: record.id)
    return {name: mode(_text(samples[name], r.prediction) for r in records) for name, records in by_id.items()}


def _require_same_scales(runs: Sequence[Run], names: Sequence[str]) -> None:
    rules = [(name, run.header.rules, run.header.judges) for name, run in zip(names, runs, strict=True)]
    measured = {own.score.measure: name for name, own, _ in rules}
    judged = {own.judge.scale: name for name, own, judges in rules if judges}
    for what, holders in (("measures of open answers", [*measured.values()]), ("judges' scales", [*judged.values()])):
        if len(holders) > 1:
            raise EgoqaError(f"{holders[0]} and {holders[1]} have different {what}; compare them apart")


def _cleaned(run: Run) -> bool:
    return bool(run.header.settings["clean"])


def _same(a: Sample, b: Sample, reworded: bool) -> bool:
    """Benchmarks repeat their wording, so the footage has to match as well."""
    if not a.has_footage_of(b):
        return False
    if reworded:
        # Cleaning mends one-letter typing errors, and changes no other word.
        return len({tuple(word for word in one.wording.split() if len(word) > 1) for one in (a, b)}) == 1
    return a.question == b.question and sorted(a.options) == sorted(b.options)


def _cut(run: Run, ids: Sequence[str], first: Run) -> Run:
    """A model may have picked the types, so every run is grouped by the first one's, and averaged as that is."""
    place = {name: position for position, name in enumerate(ids)}
    labels = {record.id: record for record in first.records}
    records = [
        replace(record, domain=like.domain, category=like.category, type=like.type, video=like.video)
        for record in sorted((r for r in run.records if r.id in place), key=lambda r: place[r.id])
        for like in [labels[record.id]]
    ]
    samples = sorted((sample for sample in run.samples if sample.id in place), key=lambda sample: place[sample.id])
    score = structs.replace(run.header.rules.score, mean_over=first.header.rules.score.mean_over)
    header = replace(run.header, rules=structs.replace(run.header.rules, score=score))
    return replace(run, header=header, samples=samples, records=records)


def _references(runs: Sequence[Run], names: Sequence[str], cleaned: bool) -> dict[str, Sample]:
    found: dict[str, tuple[Sample, str]] = {}
    for run, name in zip(runs, names, strict=True):
        for sample in run.samples if _cleaned(run) == cleaned else ():
            if sample.answer is not None:
                earlier, holder = found.setdefault(sample.id, (sample, name))
                if _accepted(earlier) != _accepted(sample):
                    raise EgoqaError(
                        f"{holder} and {name} disagree on the reference answer of question {sample.id}; "
                        "bring one up to date with `egoqa score RUN --data DIR --update-answers`"
                    )
    return {name: sample for name, (sample, _) in found.items()}


def _answered(sample: Sample, references: dict[str, Sample]) -> Sample:
    known = references.get(sample.id)
    if sample.answer is not None or known is None:
        return sample
    if sample.options == known.options:
        return replace(sample, answer=known.answer, other_answers=known.other_answers)
    # In another order, where two options read the same, the text does not say which letter is meant.
    text = _text(known, known.answer) or ""
    return replace(sample, answer=LETTERS[sample.options.index(text)]) if sample.options.count(text) == 1 else sample


def _accepted(sample: Sample) -> set[str | None]:
    return {_text(sample, sample.answer), *sample.other_answers}


def _text(sample: Sample, answer: str | None) -> str | None:
    return dict(zip(sample.letters, sample.options, strict=True)).get(answer or "", answer)
