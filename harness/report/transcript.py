"""A run question by question: one question's prompts and replies as text, and all of them as rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Phase, Request, Response
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import Sample, id_text
from egoqa.harness.media.inventory import media_files
from egoqa.harness.models.ledger import StandIn
from egoqa.harness.prompting.lines import prompt_lines
from egoqa.harness.prompting.orders import as_shown
from egoqa.harness.report.measures import ACCURACY, judges_of, measures
from egoqa.harness.report.summary import shown_answer
from egoqa.harness.report.table import Cells, Table, percent
from egoqa.harness.report.usage import TOKEN_KINDS, as_if_alone, prices_of
from egoqa.harness.runs.record import Record, Run, Trial

_NOT_MADE = "<a reply that has not been made yet>"
_ENDS = {"stop": "", "length": " (cut off by the output limit)", "blocked": " (blocked by the provider)"}
_PLAIN = ("id", "shuffle", "domain", "category", "type", "video")
_RESULT = ("reply", "prediction", "answer", "correct", "confidence", "status", "error", "support")


def transcript(run: Run, question: object) -> str:
    """Each call that was made for a question, and how its reply was read. `run` may be a dry run."""
    name = id_text(question).removeprefix("#")
    if not (sample := next((s for s in run.samples if name in (s.id, s.alias)), None)):
        first, last = run.samples[0].id, run.samples[-1].id
        raise EgoqaError(f"this run has no question {name!r}; its first id is {first} and its last is {last}")
    writer = _Transcript(run, sample)
    return "\n".join(line for record in run.records if record.id == sample.id for line in writer.record(record)).strip()


def reply_table(run: Run, status: str | None = None, with_options: bool = False) -> Table:
    """`with_options` is for unparsed replies, which a reader can judge only beside the options that the model saw."""
    records = [record for record in run.records if status in (None, record.status)]
    rows: list[Cells] = [
        [r.id + ("" if r.shuffle is None else f", shuffle {r.shuffle}"), r.status, r.prediction or "", r.answer or "",
         r.error or r.reply or ""]
        for r in records
    ]  # fmt: skip
    note = f"{len(records):,} of {len(run.records):,}. `egoqa show RUN ID` prints one with its prompt."
    if not with_options or run.header.open_ended:
        return Table("Replies", ["Question", "Status", "Read as", "Reference", "Reply"], rows, [note])
    samples = {sample.id: sample for sample in run.samples}
    for row, record in zip(rows, records, strict=True):
        shown = as_shown(samples[record.id], record.trials[0].order if record.trials else None)
        options = "\n".join(f"{letter}: {text}" for letter, text in zip(shown.letters, shown.options, strict=True))
        row[1:4] = [options, shown_answer(record)]
    return Table("Unparsed replies", ["Question", "Options", "Reference", "Reply"], rows, [note])


def record_rows(run: Run) -> list[Json]:
    """Tokens and dollars are those of a question's own calls, so a dialogue's are in no row."""
    samples = {sample.id: sample for sample in run.samples}
    prices, priced = prices_of(run.header), {call.key: call for call in as_if_alone(run.calls.values())}
    users = Counter(key for record in run.records for key in _own_calls(record))
    own = {name: measure for name, measure in measures(run).items() if not measure.judge}
    if (accuracy := own.pop(ACCURACY.name, None)) and accuracy.scale.gives_credit:
        own["credit"] = accuracy
    parts = ["correct", "score"] if all(judge.accuracy for judge in judges_of(run).values()) else ["score"]
    rows = []
    for record in run.records:
        sample, calls = samples[record.id], [priced[key] for key in _own_calls(record)]
        row = {name: getattr(record, name) for name in _PLAIN}
        row |= {"question": sample.question, "options": sample.options}
        row |= {name: getattr(record, name) for name in _RESULT} | dict(record.scores)
        row |= {name: measure.of(record) for name, measure in own.items()}
        for judge, verdict in record.verdicts.items():
            row |= {f"{judge} {name}": verdict.get(name) for name in parts}
        # A call that several questions share is divided among them, so that a column adds up to the run's total.
        reported = all(call.response.usage.reported for call in calls)
        for kind in TOKEN_KINDS:
            tokens = sum(getattr(call.response.usage, kind) / users[call.key] for call in calls)
            row[f"{kind}_tokens"] = tokens if reported else None
        costs = [(prices.cost(call.model, call.response), users[call.key]) for call in calls]
        known = [cost.total / shared for cost, shared in costs if cost]
        rows.append(row | {"usd": sum(known) if len(known) == len(calls) else None})
    return rows


def _own_calls(record: Record) -> list[str]:
    """The keys of the calls that were made for this question: its steps, answers, readings and verdicts."""
    answering = (key for trial in record.trials for key in (trial.call, *trial.readings))
    keys = (*record.steps, *answering, *(verdict.get("call") for verdict in record.verdicts.values()))
    return [key for key in dict.fromkeys(keys) if key]


class _Transcript:
    def __init__(self, run: Run, sample: Sample) -> None:
        self._run, self._sample, self._last = run, sample, Request(())
        self._names = _media_names(run, sample)
        # Only these replies are put into later prompts. A made-up answer reads like an example's real one.
        earlier = (call.response for call in run.calls.values() if call.phase in (Phase.DIALOGUE, Phase.STEPS))
        self._made_up = {response.text for response in earlier if isinstance(response, StandIn)}

    def record(self, record: Record) -> Iterator[str]:
        shuffle = "" if record.shuffle is None else f", shuffle {record.shuffle}"
        yield f"\n=== Question {record.id}{shuffle} ({record.domain}, {record.grouped_as or record.type})"
        if not self._run.calls.keys() >= set(_own_calls(record)):
            raise EgoqaError(f"{self._run.folder}: the record of question {record.id} does not match its call")
        final, made_up = [trial.call for trial in record.trials], self._has_made_up(_own_calls(record))
        for number, key in enumerate(record.steps, 1):
            if key not in final:
                yield from self._call(f"Step {number}", key)
        for trial in record.trials:
            if trial.call:
                yield from self._call("Prompt", trial.call, uncertain=self._has_made_up(record.steps))
            for key in trial.readings:
                yield from self._call("Reading of the unclear reply", key)
            if len(record.trials) > 1 and not made_up:
                yield f"This vote: {self._choice(trial)}"
        if self._run.header.predictions_from and record.reply is not None:
            yield f"\n--- The row of {self._run.header.predictions_from}\n{record.reply}"
        if made_up:
            return
        for judge, verdict in record.verdicts.items():
            if verdict.get("call"):
                yield from self._call("Verdict", verdict["call"])
            passed = "" if verdict.get("correct") is None else f", correct: {verdict['correct']}"
            yield f"{judge}: {verdict['status']}, score {verdict.get('score')}{passed}"
        yield f"\n--- Result\n{self._result(record)}"

    def _call(self, title: str, key: str, uncertain: bool = False) -> Iterator[str]:
        call = self._run.calls[key]
        pairs = zip(call.request.messages[:-1], self._last.messages, strict=False)
        repeated = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        self._last, skip = call.request, repeated if repeated > 1 else 0
        yield f"\n--- {title}, to {call.model}" + (f": {call.request.about}" if call.request.about else "")
        prompt = "\n".join(prompt_lines(call.request, lambda digest: self._names.get(digest, digest[:12]), skip))
        for text in self._made_up:
            prompt = prompt.replace(text, _NOT_MADE)
        yield prompt
        if uncertain or _NOT_MADE in prompt:
            yield "(What follows from a reply that has not been made, such as verdicts or chosen frames, will differ.)"
        yield f"--- Reply{_ENDS[call.response.finish]}\n{reply_text(call.response)}"

    def _has_made_up(self, keys: Iterable[str]) -> bool:
        return any(isinstance(self._run.calls[key].response, StandIn) for key in keys)

    def _choice(self, trial: Trial) -> str:
        shown = as_shown(self._sample, trial.order)
        return _option(shown, trial.shown) if trial.shown else "none"

    def _result(self, record: Record) -> str:
        if record.status == "error":
            return f"Error: {record.error}"
        by = "the method" if record.trials and not record.trials[0].call else "the parser"
        by = "a model" if any(trial.readings for trial in record.trials) else by
        by = "a vote" if len(record.trials) > 1 else by
        order = ", in the file's order of options" if any(trial.order for trial in record.trials) else ""
        read = f"The answer, from {by}{order}: {_option(self._sample, record.prediction)}." if record.prediction else ""
        lines = [f"Status: {record.status}.", read or "No answer was read, so it counts as wrong."]
        if record.confidence is not None:
            lines.append(f"Confidence: {percent(record.confidence).text}.")
        if record.answer is not None:
            lines.append(f"The reference: {_option(self._sample, record.answer)}.")
            wrong = "Wrong." if self._sample.options or self._run.header.rules.score.is_numeric else "No exact match."
            wrong = f"Partial credit: {percent(record.credit).text}." if record.credit else wrong
            lines.append("Right." if record.correct else wrong)
        return "\n".join(lines)


def _option(sample: Sample, answer: str) -> str:
    return f"{answer} ({sample.options[sample.letters.index(answer)]})" if sample.options else answer


def reply_text(response: Response) -> str:
    if isinstance(response, StandIn):
        return _NOT_MADE
    if response.embeddings is not None:
        return f"<{counted(len(response.embeddings), 'vector')}>"
    if response.values is not None:
        return ", ".join(f"{choice}: {percent(math.exp(min(v, 0))).text}" for choice, v in response.values.items())
    return response.text


def _media_names(run: Run, asked: Sample) -> dict[str, str]:
    """By digest. A saved run has no file names, so a frame is named by its place in its question."""
    names, users = {}, defaultdict(set)
    for kind, sample in [*(("example", sample) for sample in run.support), ("question", asked)]:
        for number, file in enumerate(media_files(sample), 1):
            users[file.digest].add(sample.id)
            name = f"of {kind} {sample.id}" if sample.clip else f"frame {number} of {kind} {sample.id}"
            if others := len(users[file.digest]) - 1:
                name += f" and {counted(others, 'other example' if kind == 'example' else 'example')}"
            names[file.digest] = f"{name} ({Path(file.path).name})" if file.path else name
    return names
