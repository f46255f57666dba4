"""Asking a model which option an unclear reply chose: the model itself in a follow-up, or the run's --reader."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import convert

from egoqa.harness.core.chat import Decoding, Phase, Request, say
from egoqa.harness.core.sample import Sample
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Ask, Ledger, ModelRef, Reply, StandIn
from egoqa.harness.prompting.orders import as_shown, trial_label
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.runs.record import Record, Run, Trial
from egoqa.harness.scoring.records import predicted, read_reply, tallied

_FOLLOW_UP_CHARACTERS = 500


@dataclass(frozen=True)
class _Reader:
    template: str
    model: ModelRef
    decoding: Decoding
    quote: Callable[[str], str]


def with_readings(run: Run, prompts: Prompter, ledger: Ledger) -> Run:
    """The run after its follow-ups and its reader have had the replies that the parser could not read."""
    header, readers = run.header, []
    if tokens := prompts.settings.follow_up_tokens:
        own = ModelRef(header.settings["model"], header.identity)
        decoding = replace(prompts.decoding, max_tokens=tokens)
        readers.append(_Reader("follow_up", own, decoding, lambda text: text[:_FOLLOW_UP_CHARACTERS]))
    if other := header.reader:
        model, decoding = ModelRef.of(other), convert(other["decoding"], Decoding)
        readers.append(_Reader("reader", model, decoding, lambda text: json.dumps(text, ensure_ascii=False)))
    if readers and any(isinstance(call.response, StandIn) for call in run.calls.values()):
        ledger.saw_every_call = False  # nobody knows yet which replies will be unclear
    for reader in readers:
        run = _read_by(reader, run, prompts, ledger)
    return run


def _read_by(reader: _Reader, run: Run, prompts: Prompter, ledger: Ledger) -> Run:
    samples = {sample.id: sample for sample in run.samples}
    asks: dict[tuple[int, int], Ask] = {}
    for position, record in enumerate(run.records):
        for number, trial in enumerate(_trials(record)):
            if text := _unclear_text(run, record, trial):
                shown = as_shown(samples[record.id], trial.order)
                values = {"question": shown.question, "options": prompts.options(shown.options)}
                message = say("user", prompts.render(reader.template, reply=reader.quote(text), **values))
                label = f"{reader.template.replace('_', '-')} for {trial_label(record.id, record.shuffle, number)}"
                request = Request((message,), reader.decoding)
                asks[position, number] = Ask(reader.model, request, Phase.READING, record.domain, label)
    replies = dict(zip(asks, ledger.ask(list(asks.values())), strict=True))
    records = list(run.records)
    for position in {position for position, _ in asks}:
        record = records[position]
        heard = [replies.get((position, number)) for number in range(len(_trials(record)))]
        records[position] = _with_replies(run, record, samples[record.id], heard, reader, prompts)
    return replace(run, records=records)


def _trials(record: Record) -> tuple[Trial, ...]:
    """A row of a predictions file has a reply but no call."""
    return () if record.status == "error" else record.trials or (Trial(None, shown=record.prediction),)


def _unclear_text(run: Run, record: Record, trial: Trial) -> str:
    if trial.shown is not None:
        return ""
    if not trial.call:
        return (record.reply or "").strip() if run.header.predictions_from else ""
    response = run.calls[trial.call].response
    return "" if response.finish == "blocked" or response.values is not None else response.text.strip()


def _with_replies(
    run: Run, record: Record, sample: Sample, replies: list[Reply | None], reader: _Reader, prompts: Prompter
) -> Record:
    trials = list(_trials(record))
    for number, reply in enumerate(replies):
        if isinstance(reply, Failure):
            error = f"{reader.model.name} was to read its unclear reply: {reply.message}"
            return predicted(replace(record, trials=tuple(trials), error=error), sample, None, "error")
        if reply:
            options = as_shown(sample, trials[number].order).options
            if reader.template == "reader":  # it names a letter; its "No choice" must not match an option's text
                options = tuple(f"option {letter}" for letter in sample.letters)
            shown = read_reply(reply.response, options)
            trials[number] = replace(trials[number], shown=shown, readings=(*trials[number].readings, reply.key))
    first = run.calls[key].response if (key := trials[0].call) else None
    return tallied(record, sample, trials, first, prompts.task)
