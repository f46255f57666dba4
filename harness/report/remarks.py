"""What a reader must know before trusting a run's numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from textwrap import shorten

from egoqa.harness.core.chat import Phase
from egoqa.harness.core.plural import counted
from egoqa.harness.report.measures import measures, own_measures
from egoqa.harness.runs.record import Record, Run
from egoqa.harness.scoring.grading import judge_advice

_MANY = 0.05  # of the replies
_EXAMPLE_CHARACTERS = 90
_MOST_NOTES = 8


def remarks(run: Run, quotes: bool = True) -> list[str]:
    """Without `quotes`, no remark holds a question's id, or the text of a reply, an error or a method's note."""
    return [
        *_state(run, quotes),
        *_examples(run, quotes),
        *_routes(run),
        *(_notes(run) if quotes else ()),
        *_unread(run, quotes),
        *_calls(run),
        *_versions(run),
        *run.header.remarks,
    ]


def reading_remark(run: Run) -> str | None:
    """For a run whose replies today's rules read otherwise than it was saved: how many, and both figures."""
    if not (saved := run.as_saved):
        return None
    today = {(record.id, record.shuffle): record for record in run.records}
    before = [record for record in saved.records if (record.id, record.shuffle) in today]
    changed = {old.id for old in before if _outcome(old) != _outcome(today[old.id, old.shuffle])}
    sentences, measurable = [], measures(run)
    for name, measure in measures(saved).items():
        then, now = (measure.scale.cell(measure.mean(records).mean).text for records in (before, run.records))
        now = now if name in measurable else "not measured"
        if then != now:
            sentences.append(f"{measure.label} is {then} as saved, and {now} by today's rules.")
    if not (changed or sentences):
        return None
    if not saved.header.checksums:
        sentences.append("The run has no checksums, so only an edit that no reply could explain would be noticed.")
    read = f"Today's rules read or mark the replies to {counted(len(changed), 'question')} differently."
    return " ".join([read, *sentences] if changed else sentences)


def _outcome(record: Record) -> tuple[object, ...]:
    return record.prediction, record.credit, record.scores.get("exact_match"), record.verdicts


def _state(run: Run, quotes: bool) -> Iterator[str]:
    header, records = run.header, run.records
    if failed := [record for record in records if record.status == "error"]:
        state = "INCOMPLETE" if header.finished else "UNFINISHED"
        yield f"{state}: {len(failed)} of {len(records)} have no reply and count as wrong."
        if quotes:
            yield f"The first is question {failed[0].id}: {failed[0].error}"
    elif not run.complete and not run.failed_stages:
        yield "INCOMPLETE: not every answer has been graded by every judge."
    yield from (f"INCOMPLETE: {stage}" for stage in run.failed_stages)
    if quotes and (advice := judge_advice(run)):
        yield advice
    if run.partial and header.rules.score.mean_over:
        yield "PARTIAL: the mean is over the chosen questions alone, so it is not the benchmark's own score."
    if header.replaced_answers:
        replaced = counted(len(header.replaced_answers), "question")
        yield f"ANSWERS REPLACED: the references of {replaced} are not the run's first ones, which run.json keeps."
    if run.edited:
        yield f"EDITED: {run.edited[0]} was changed after the run was saved, so these scores cannot be trusted."
    if remark := reading_remark(run):
        yield f"{remark} The scores here are today's."
    if trained := len({record.id for record in records if record.trained_on}):
        yield f"TRAINED ON: the model was trained on {trained} of these {len(run.samples)} questions."
    labelled = len({record.id for record in records if record.answer is not None})
    if 0 < labelled < len(run.samples):
        yield f"Only {labelled:,} of the {len(run.samples):,} questions have an answer, and the scores are over those."
    available = measures(run)
    if available and (absent := [metric.label for metric in own_measures(header) if metric.name not in available]):
        yield f"Not measured: {', '.join(absent)}. `egoqa score` adds them, given the metrics extra."


def _examples(run: Run, quotes: bool) -> Iterator[str]:
    alone = [r for r in run.records if not (r.support or r.shuffle or r.route) and r.status != "error"]
    if alone and (run.support or run.header.uses_support):
        bare = Counter(f"{record.domain} / {record.grouped_as or record.type}" for record in alone)
        groups = ", ".join(f"{name} ({count})" for name, count in sorted(bare.items()))
        asked = counted(len(alone), "question was", "questions were")
        yield f"{asked} asked zero-shot, because their group has no examples: {groups}."
    if blocked := sorted({name for dialogue in run.dialogues for name in dialogue.blocked}):
        named = ", ".join(blocked) if quotes else counted(len(blocked), "question")
        yield f"Support questions that the provider blocked are left out of the dialogues: {named}."
    if moved := len({record.id for record in run.records if record.grouped_as}):
        yield f"The model gave {counted(moved, 'question')} another type than the dataset does."
    if run.header.dialogues_from:
        yield f"The dialogues were built by {run.header.dialogues_from}; their cost is not counted here."


def _routes(run: Run) -> Iterator[str]:
    routed = [record for record in run.records if record.route and not record.shuffle]
    with_examples = Counter(record.route for record in routed if record.support)
    for route, count in Counter(record.route for record in routed).most_common():
        yield f"Routed to {route}: {counted(count, 'question')}, {with_examples[route] or 'none'} with examples."


def _notes(run: Run) -> Iterator[str]:
    noted = dict.fromkeys((record.id, note) for record in run.records for note in record.notes)
    for note, count in Counter(note for _, note in noted).most_common(_MOST_NOTES):
        yield f"For {counted(count, 'question')}: {note}"


def _unread(run: Run, quotes: bool) -> Iterator[str]:
    if (pattern := run.header.rules.score.reading) is not None:
        yield f"Replies are read by the benchmark's pattern `{pattern}`, and not by egoqa's parser."
    if reader := run.header.reader:
        yield f"Replies that give no clear answer were shown to the reader {reader.model}."
    header, labelled = run.header, any(record.answer is not None for record in run.records)
    thinks = header.settings["thinking"] not in (None, "none") or any(
        call.response.usage.thinking for call in run.calls.values() if call.phase is Phase.ANSWERS
    )
    cut_off = "Raise --max-tokens, or lower --thinking." if thinks else "Raise --max-tokens."
    unclear = "Ask for the answer's form more plainly with --prompts."
    if header.predictions_from:  # no option of ours changes someone else's replies
        cut_off = unclear = ""
    if header.settings["answer_by"] == "logprobs":
        unclear = "Use --answer-by text."
    elif not (header.open_ended or header.mixed or reader):
        source = "FILE" if header.predictions_from and not run.folder else "RUN"
        unclear = f"`egoqa score {source} --reader MODEL` has a model read them."
    for status, what, advice in (
        ("truncated", "were cut off by the output limit", cut_off),
        ("unparsed", "give no clear answer" + " and count as wrong" * labelled, unclear),
    ):
        # Where the method decided that there is no answer, there is no reply to read.
        found = [r for r in run.records if r.status == status and (r.reply is not None or not r.trials)]
        if len(found) > _MANY * len(run.records):
            texts = list(
                dict.fromkeys(shorten(r.reply or "", _EXAMPLE_CHARACTERS, placeholder=" ...") for r in found[:50])
            )
            examples = ", such as " + " and ".join(f'"{text}"' for text in texts[:2]) if quotes else ""
            yield f"{len(found):,} of {len(run.records):,} replies {what}{examples}. {advice}".strip()


def _calls(run: Run) -> Iterator[str]:
    final = {trial.call for record in run.records for trial in record.trials}
    reluctant = Counter(
        "the letters" if call.key in final else "the words that a step asked for"
        for call in run.calls.values()
        if call.request.decoding.choices and call.response.choices_probability < 0.5
    )
    for words, count in sorted(reluctant.items()):
        replies = counted(count, "reply", "replies")
        yield f"In {replies} {words} together held under half of the first token's probability."
    if silent := sum(not call.response.usage.reported for call in run.calls.values()):
        yield f"The model gave no token counts for {counted(silent, 'call')}, so the totals are unknown."


def _versions(run: Run) -> Iterator[str]:
    """Where the model that answered is not the one asked for, or changed on the way."""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for call in run.calls.values():
        if call.response.version:
            seen[call.model][call.response.version] += 1
    for model, versions in seen.items():
        listing = ", ".join(f"{version} ({counted(count, 'call')})" for version, count in sorted(versions.items()))
        # A date or build number after the name is the same model, pinned.
        asked = re.escape(model.partition("/")[2].removeprefix("models/")) + r"(-\d{3,4}(-?\d\d-?\d\d)?|@\w+)?"
        if len(versions) > 1:
            yield f"The model behind {model} changed within this run: {listing}."
        elif not re.fullmatch(asked, next(iter(versions)).removeprefix("models/")):
            yield f"{model} was asked for, but {listing} answered."
