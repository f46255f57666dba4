"""Reflective dialogues for the page, as the questions' prompts held them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Message
from egoqa.harness.core.sample import Sample
from egoqa.harness.media.inventory import media_files
from egoqa.harness.report.page.prompts import Prompts
from egoqa.harness.runs.record import Dialogue, Exchange, Record, Run


def dialogue_of(run: Run) -> dict[str, int]:
    """By question, the position in `run.dialogues` of the one that it was asked behind."""
    places = {(d.domain, d.type, d.without): place for place, d in enumerate(run.dialogues)}
    samples, found = {sample.id: sample for sample in run.samples}, {}
    for record in run.records:
        sample = samples[record.id]
        group = sample.domain, record.grouped_as or sample.type or record.type or ""
        if (place := places.get((*group, sample.id), places.get((*group, None)))) is not None:
            found[record.id] = place
    return found


def dialogue_rows(run: Run, position: int, prompts: Prompts) -> list[Json]:
    """`position` is the run's on the page."""
    places, support = dialogue_of(run), {sample.id: sample for sample in run.support}
    asked: defaultdict[int, list[Record]] = defaultdict(list)
    for record in run.records:
        if record.id in places and record.trials:
            asked[places[record.id]].append(record)
    rows = []
    for place, dialogue in enumerate(run.dialogues):
        row: Json = dialogue.to_json() | {"run": position, "used": bool(asked[place])}
        # A group's questions share their prefix, so the first one tells what all of them were given.
        sent = _sent(dialogue, support, list(_prompts(run, asked[place][0])) if asked[place] else [])
        for exchange, message in zip(row["exchanges"], sent, strict=True):
            exchange["sent"] = message is not None
            if message and (sample := support.get(exchange["support_id"])):
                exchange["strip"] = prompts.strip(message.parts, sample)
        rows.append(row)
    return rows


def _prompts(run: Run, record: Record) -> Iterator[Sequence[Message]]:
    for key in (*(trial.call for trial in record.trials), *record.steps):
        if key in run.calls:
            yield run.calls[key].request.messages


def _sent(dialogue: Dialogue, support: dict[str, Sample], prompts: Sequence[Sequence[Message]]) -> list[Message | None]:
    """For each exchange, the Teacher's question as the first prompt that holds any of the dialogue has it."""
    for messages in prompts:
        found: list[Message | None] = []
        start = 0
        for exchange in dialogue.exchanges:
            sample = support.get(exchange.support_id)
            at = next((i for i in range(start, len(messages)) if _opens(exchange, sample, messages[i : i + 4])), None)
            found.append(None if at is None else messages[at])
            start = start if at is None else at + 1
        if any(found):
            return found
    return [None] * len(dialogue.exchanges)


def _opens(exchange: Exchange, sample: Sample | None, turns: Sequence[Message]) -> bool:
    """Wording repeats within a group, so any frames have to be the example's own."""
    question, *rest = turns
    own = {file.digest for file in media_files(sample)} if sample else set()
    return (
        question.parts[-1:] == (exchange.question,)
        and [turn.text for turn in rest] == [exchange.reply, exchange.feedback, exchange.reflection]
        and all(isinstance(part, str) or part.digest in own for part in question.parts)
    )
