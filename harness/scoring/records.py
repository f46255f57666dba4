"""From responses to records. Nothing is ever guessed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from egoqa.harness.core.chat import Response
from egoqa.harness.core.plugins import mistake
from egoqa.harness.core.sample import LETTERS, Sample
from egoqa.harness.core.task import Task
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Reply
from egoqa.harness.models.metrics.words import exact_match
from egoqa.harness.parsing import parse_choice, parse_open
from egoqa.harness.prompting.orders import Order, as_shown
from egoqa.harness.runs.record import Call, Record, Status, Trial

_WITHOUT_ANSWER: dict[str, Status] = {"stop": "unparsed", "length": "truncated", "blocked": "blocked"}


def read_reply(response: Response, options: Sequence[str]) -> str | None:
    """The letter that a response chose or, without options, its answer's text. None if it gives no clear answer."""
    if response.finish == "blocked":
        return None
    if response.values is not None:
        top = max(response.values.values(), default=0.0)
        best = [letter for letter, value in response.values.items() if value == top]
        return best[0] if len(best) == 1 and response.confidence and best[0] in tuple(LETTERS[: len(options)]) else None
    if not options:
        return parse_open(response.text)
    return parse_choice(response.text, options, cut_off=response.finish == "length")


def answer_in(response: Response, sample: Sample, task: Task) -> str | None:
    """`read_reply`, and then the task's own parser if it has one. `sample` has its options in the order shown."""
    usual = read_reply(response, sample.options)
    if response.finish == "blocked" or response.values is not None or not task.has_own_parser:
        return usual
    found = task.read_answer(response.text, as_shown(sample, None), usual)
    if found is not None and (not isinstance(found, str) or (sample.options and found not in sample.letters)):
        raise mistake(task.read_answer, f"must return an option's letter, an open answer or None, not {found!r:.60}")
    return found


def is_correct(sample: Sample, prediction: str | None, task: Task | None = None) -> bool | None:
    """None for a question without a reference. With a `task`, its own scorer has the last word."""
    if sample.answer is None or prediction is None:
        return None if sample.answer is None else False
    if sample.options:
        usual = prediction == sample.answer
    else:
        usual = any(exact_match(reference, prediction) for reference in sample.references)
    return bool(task.is_correct(prediction, sample, usual)) if task else usual


def predicted(
    record: Record, sample: Sample, prediction: str | None, status: Status, task: Task | None = None
) -> Record:
    correct = is_correct(sample, prediction, task)
    return replace(record, status=status, prediction=prediction, answer=sample.answer, correct=correct)


class Attempt(NamedTuple):
    """One asking of a question, with its options in one order."""

    order: Order
    outcome: Reply | str | None  # a reply to read, a failure, or what the method decided
    confidence: float | None = None


def scored(record: Record, sample: Sample, attempts: Sequence[Attempt], task: Task) -> Record:
    """Fill in a record from the attempts at its question, of which a vote has several."""
    trials = []
    for order, outcome, confidence in attempts:
        if isinstance(outcome, Failure):
            return predicted(replace(record, error=outcome.message), sample, None, "error")
        if isinstance(outcome, Call):
            trials.append(
                Trial(outcome.key, order, answer_in(outcome.response, as_shown(sample, order), task), confidence)
            )
        else:
            trials.append(Trial(None, order, outcome, confidence))
    if isinstance(first := attempts[0].outcome, Call):
        return tallied(replace(record, reply=first.response.text), sample, trials, {first.key: first}, task)
    return tallied(replace(record, reply=None), sample, trials, {}, task)


def tallied(record: Record, sample: Sample, trials: Sequence[Trial], calls: Mapping[str, Call], task: Task) -> Record:
    """The record with the answer that most of its trials gave. Of `calls`, only the first trial's is needed."""
    first = call.response if (call := calls.get(trials[0].call or "")) else None
    votes = [LETTERS[t.order[LETTERS.index(t.shown)]] if t.order else t.shown for t in trials if t.shown is not None]
    # Among equals, `most_common` keeps the first seen: a tie goes to the earliest order's answer.
    prediction = Counter(votes).most_common(1)[0][0] if votes else None
    confidence = trials[0].confidence
    if prediction is None:
        confidence = None
    elif len(trials) > 1:
        confidence = votes.count(prediction) / len(trials)
    elif confidence is None and first:
        confidence = first.confidence
    finish = first.finish if first else "stop"
    # An open answer that was cut off is scored as it stands, but it is not known to be whole.
    whole = prediction is not None and (bool(sample.options) or finish == "stop")
    if not sample.options:  # the text of an open answer is in its call already
        trials = [replace(trial, shown=None) if trial.call else trial for trial in trials]
    record = replace(record, trials=tuple(trials), confidence=confidence, error=None)
    return predicted(record, sample, prediction, "answered" if whole else _WITHOUT_ANSWER[finish], task)
