"""Everything that is reported about one run, as the object that `--json` prints."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import LETTERS
from egoqa.harness.report.blind import blind
from egoqa.harness.report.evidence import evidence
from egoqa.harness.report.measures import Measure, grouped, mean_and_interval, measures
from egoqa.harness.report.remarks import remarks
from egoqa.harness.report.usage import TOKEN_KINDS, prices_of, usage
from egoqa.harness.runs.record import STATUSES, Record, Run

GROUPINGS = ("domain", "category", "type")
_ERROR_SCORE = 1


def summarize(run: Run, by: str = "domain") -> Json:
    if by not in GROUPINGS:
        raise EgoqaError(f"--by must be one of {', '.join(GROUPINGS)}")
    header, records, scored_by = run.header, run.records, measures(run)
    spending = usage(run.calls.values(), prices_of(header))
    if not spending["calls"] and (header.predictions_from or not header.finished):
        spending |= {"usd": None, "cost": None, "seconds": None, "tokens": dict.fromkeys(TOKEN_KINDS)}
    return {
        "settings": header.settings,
        "adapter": header.adapter,
        "uses_support": header.uses_support or bool(run.support),
        "predictions_from": header.predictions_from,
        "frames": header.frames,
        "open_ended": header.open_ended,
        "complete": run.complete,
        "failed_stages": run.failed_stages,
        "replaced_answers": len(header.replaced_answers),
        "reader": header.reader and header.reader["model"],
        **_scores(records, scored_by),
        "by": by,
        "groups": {name: _scores(part, scored_by) for name, part in grouped(records, by).items()},
        "baselines": _baselines(run) if scored_by and not header.open_ended else None,
        "blind": blind(run),
        "evidence": evidence(run, by, scored_by.get("accuracy")),
        "positions": _positions(run) if header.settings["vote"] else None,
        "judges": {judge["model"]: _judge(records, judge["model"]) for judge in header.judges},
        "replies": _replies_by_phase(run),
        **spending,
        "new_calls": run.spent.calls,
        "new_usd": run.spent.usd if run.spent.calls or spending["usd"] is not None else None,
        "remarks": remarks(run),
        "folder": run.folder and str(run.folder),
    }


def _scores(records: Sequence[Record], scored_by: dict[str, Measure]) -> Json:
    means = {name: mean_and_interval(records, measure) for name, measure in scored_by.items()}
    counts = Counter(record.status for record in records)
    labelled = [record for record in records if record.correct is not None]
    correct = sum(bool(record.correct) for record in labelled)
    by_shuffle = defaultdict(list)
    for record in labelled:
        if record.shuffle is not None:
            by_shuffle[record.shuffle].append(bool(record.correct))
    shuffles = [sum(marks) / len(marks) for marks in by_shuffle.values()]
    return {
        "n": len(records),
        "questions": len({record.id for record in records}),
        "videos": len({record.video for record in labelled or records}),
        "labelled": len({record.id for record in labelled}),
        "correct": correct if labelled else None,
        "accuracy": correct / len(labelled) if labelled else None,
        "interval": means["accuracy"]["interval"] if scored_by else None,
        "shuffles": shuffles or None,
        "std": statistics.stdev(shuffles) if len(shuffles) > 1 else None,
        "measures": means,
        "status": {status: counts[status] for status in STATUSES},
        "read_by_model": sum(any(t.readings and t.shown for t in record.trials) for record in records),
        "trained_on": len({record.id for record in records if record.trained_on}),
    }


def _baselines(run: Run) -> Json:
    """The letters are those that the model saw."""
    sizes = {sample.id: len(sample.options) for sample in run.samples}
    records = [record for record in run.records if record.answer is not None]
    letters = Counter(_shown_answer(record, 0) for record in records)
    letter, count = min(letters.items(), key=lambda item: (-item[1], item[0]))
    return {
        "chance": statistics.fmean(1 / sizes[record.id] for record in records),
        "most_common_letter": letter,
        "most_common_accuracy": count / len(records),
    }


def _shown_answer(record: Record, trial: int) -> str:
    order = record.trials[trial].order if record.trials else None
    return LETTERS[order.index(LETTERS.index(record.answer))] if order and record.answer else record.answer or ""


def _positions(run: Run) -> Json:
    """How often each position was picked. With every rotation asked, an unbiased model picks them equally."""
    picks = Counter(trial.shown for record in run.records for trial in record.trials if trial.shown)
    letters = LETTERS[: max(len(sample.options) for sample in run.samples)]
    return {letter: picks[letter] / picks.total() if picks else None for letter in letters}


def _replies_by_phase(run: Run) -> Json:
    """How the calls of each phase ended. A reply that was cut off before any text is both cut off and empty."""
    ends: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for call in run.calls.values():
        if call.phase.is_model_call:
            response = call.response
            blocked, cut_off = response.finish == "blocked", response.finish == "length"
            ends[call.phase].update(calls=1, cut_off=cut_off, blocked=blocked, empty=response.is_empty and not blocked)
    return {str(phase): {name: int(number) for name, number in counts.items()} for phase, counts in ends.items()}


def _judge(records: Sequence[Record], name: str) -> Json:
    records = [record for record in records if record.answer is not None]
    verdicts = [record.verdicts.get(name, {"status": "error"}) for record in records]
    counts = Counter(verdict.get("status") for verdict in verdicts)
    scores = [verdict.get("score") for verdict in verdicts]
    wrong = [
        r for r, score in zip(records, scores, strict=True) if isinstance(score, int | float) and score <= _ERROR_SCORE
    ]
    return {
        "status": {status: counts[status] for status in ("judged", "unanswered", "unreadable", "error")},
        "errors_by_type": {kind: len(part) for kind, part in grouped(wrong, "type").items()},
    }
