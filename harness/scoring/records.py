"""From responses to records. Nothing is ever guessed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, SupportsFloat

from egoqa.harness.core.chat import Response
from egoqa.harness.core.plugins import mistake
from egoqa.harness.core.rules import Rules
from egoqa.harness.core.sample import LETTERS, Sample
from egoqa.harness.core.task import Source, Task
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Reply, StandIn
from egoqa.harness.models.metrics.words import exact_match
from egoqa.harness.parsing import parse_choice, parse_open
from egoqa.harness.parsing.numbers import as_number, number_in
from egoqa.harness.parsing.patterns import found_by
from egoqa.harness.prompting.orders import Order, as_shown
from egoqa.harness.runs.record import Call, Record, Status, Trial

_WITHOUT_ANSWER: dict[str, Status] = {"stop": "unparsed", "length": "truncated", "blocked": "blocked"}
# From 50% down to 5%, rounded as in VSI-Bench's own code: an error of exactly 20% or 45% is just over its limit.
_TOLERANCES = [1 - (0.5 + step * ((0.95 - 0.5) / 9)) for step in range(10)]


class BareTask(Task):
    """A task's rules without its code."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def load(self, source: Source, split: str) -> list[Sample]:
        return []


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


def read_by_rules(text: str, sample: Sample, task: Task, usual: str | None, cut_off: bool = False) -> str | None:
    """The answer in a text by the task's pattern or as a number. With neither rule it is `usual`, the caller's own."""
    rules = task.rules.score
    if rules.reading is not None:
        found = found_by(rules.reading, text)
        if found and sample.options:
            return found.upper() if found.isascii() and found.upper() in sample.letters else None
        return found
    if rules.is_numeric and not sample.options:
        return number_in(parse_open(text) or "", cut_off)
    return usual


def answer_in(response: Response, sample: Sample, task: Task) -> str | None:
    """`read_reply`, the task's rules, and then its own parser. `sample` has its options in the order shown."""
    if isinstance(response, StandIn):  # it must count as an answer whatever the task's rules are
        return LETTERS[0] if sample.options else parse_open(response.text)
    usual = read_reply(response, sample.options)
    if response.finish == "blocked" or response.values is not None:
        return usual
    usual = read_by_rules(response.text, sample, task, usual, response.finish == "length")
    if not task.has_own_parser:
        return usual
    found = task.read_answer(response.text, as_shown(sample, None), usual)
    if found is not None and (not isinstance(found, str) or (sample.options and found not in sample.letters)):
        raise mistake(task.read_answer, f"must return an option's letter, an open answer or None, not {found!r:.60}")
    return found


def relative_accuracy(reference: str, prediction: str) -> float:
    """The share of ten tolerances that the relative error is within. A reference of 0 is met only by 0."""
    right, given = as_number(reference), as_number(prediction)
    if right is None or given is None:
        return 0.0
    if right == 0:
        return float(given == 0)
    return sum(abs(given - right) / abs(right) <= limit for limit in _TOLERANCES) / len(_TOLERANCES)


def scorer_of(task: Task, responses: Iterable[Response]) -> Task:
    """The task that marks an answer from these responses. Its own code never gets what a dry run made up."""
    return BareTask(task.rules) if any(isinstance(response, StandIn) for response in responses) else task


def credit_for(sample: Sample, prediction: str | None, task: Task) -> float | None:
    """From 0 to 1, or None for a question without a reference. A `task`'s own scorer has the last word."""
    if sample.answer is None or prediction is None:
        return None if sample.answer is None else 0.0
    measure = relative_accuracy if task.rules.score.is_numeric else exact_match
    usual = prediction == sample.answer if sample.options else max(measure(r, prediction) for r in sample.references)
    found: object = task.is_correct(prediction, sample, usual)
    # NumPy's truth values are no `Real`, and its texts and arrays pass for `SupportsFloat`.
    if isinstance(found, SupportsFloat) and not isinstance(found, Iterable) and 0 <= float(found) <= 1:
        return float(found)
    raise mistake(task.is_correct, f"must return True, False or a number from 0 to 1, not {found!r:.60}")


def predicted(
    record: Record, sample: Sample, prediction: str | None, status: Status, task: Task | None = None
) -> Record:
    credit = credit_for(sample, prediction, task or BareTask(Rules()))
    correct, partial = None if credit is None else credit == 1, None if credit in (0, 1) else credit
    return replace(record, status=status, prediction=prediction, answer=sample.answer, correct=correct, credit=partial)


class Attempt(NamedTuple):
    """One asking of a question, with its options in one order."""

    order: Order
    outcome: Reply | str | None  # a reply to read, a failure, or what the method decided
    confidence: float | None = None
    steps: Sequence[Response] = ()  # that the method got on the way


def scored(record: Record, sample: Sample, attempts: Sequence[Attempt], task: Task) -> Record:
    """Fill in a record from the attempts at its question, of which a vote has several."""
    trials, responses = [], list[Response]()
    for order, outcome, confidence, steps in attempts:
        responses += steps
        if isinstance(outcome, Failure):
            return predicted(replace(record, error=outcome.message), sample, None, "error")
        if isinstance(outcome, Call):
            responses.append(outcome.response)
            trials.append(
                Trial(outcome.key, order, answer_in(outcome.response, as_shown(sample, order), task), confidence)
            )
        else:
            trials.append(Trial(None, order, outcome, confidence))
    task = scorer_of(task, responses)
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
