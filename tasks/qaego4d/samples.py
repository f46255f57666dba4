"""From a split's rows to samples."""

from collections.abc import Sequence

from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Span
from egoqa.harness.core.files import read_rows
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import LETTERS, Clip, Sample
from egoqa.harness.core.task import Source
from egoqa.tasks.qaego4d.cleaning import clean_rows, cleaning_of, counts_remark, dropped
from egoqa.tasks.qaego4d.layout import Ego4DClips, find_split
from egoqa.tasks.qaego4d.rows import Annotation, parse_rows, question_key
from egoqa.tasks.qaego4d.rules import question_type


def load_samples(source: Source, split: str, closed: bool) -> list[Sample]:
    file = find_split(source, split, closed)
    if not (entries := read_rows(file.path)):
        raise EgoqaError(f"{file.path}: the file holds no questions")
    rows = parse_rows(entries, file.path, source.problems, choices=closed)
    if closed and rows and all(row.choices is None for row in rows):
        raise NoSplit(
            f"{file.path}: its rows have no options. Only GroundVQA's train and test_close files and ReKV's "
            "test_mc.json have them; this file suits qaego4d-open"
        )
    if file.subset and not closed:
        source.remarks.append(f"{file.path.name} holds only the multiple-choice part of the {split} split.")
    if source.clean:
        rows, changes = clean_rows(rows)
        gone = dropped(changes) + (earlier.dropped if (earlier := cleaning_of(file.path)) else [])
        source.dropped += gone
        source.remarks.append(counts_remark(file, len(rows) + len(gone), len(rows)))

    clips, samples = Ego4DClips(source, file), []
    for row in rows:
        options = _options(row) if closed else ()
        if closed and not 2 <= len(options) <= limits.OPTIONS:
            source.problems.append(
                f"{file.path}: question {row.id}: needs 2 to {limits.OPTIONS} different options, and has {len(options)}"
            )
            continue
        answer = LETTERS[[text.casefold() for text in options].index(row.answer.casefold())] if closed else row.answer
        samples.append(
            Sample(
                row.id,
                row.question,
                options,
                answer,
                type=question_type(row.question),
                video=row.parent,
                footage=row.video_id,
                clip=Clip(clips.path(row.video_id, row.video_path), _interval(row)),
                origin=str(file.path),
            )
        )
    source.remarks.extend(f"{file.path.name}: {remark}" for remark in _oddities(rows))
    return samples


def _options(row: Annotation) -> tuple[str, ...]:
    """Each text once, in an order that owes nothing to the file's or to which of them is right."""
    texts = {text.casefold(): text for text in (row.answer, *sorted(row.choices or ()))[::-1]}
    question = question_key(row.question)
    return tuple(texts[key] for key in sorted(texts, key=lambda key: digest([question, key])))


def _interval(row: Annotation) -> Span | None:
    if not row.windows or _backwards(row):
        return None
    return min(start for start, _ in row.windows), max(end for _, end in row.windows)


def _backwards(row: Annotation) -> bool:
    return any(start > end for start, end in row.windows)


def _repeats_an_option(row: Annotation) -> bool:
    listed = (row.choices or ()) if row.raw.get("choices") else (row.answer, *(row.choices or ()))
    return len({text.casefold() for text in listed}) < len(listed)


def _oddities(rows: Sequence[Annotation]) -> list[str]:
    """What real files have in a few rows: worth a line, but no reason to refuse the rest."""
    found = {
        "no interval, so no oracle or without-oracle frames": [row for row in rows if not row.windows],
        "an interval that ends before it starts, taken as none": [row for row in rows if _backwards(row)],
        "several intervals, taken as one that spans them": [row for row in rows if len(row.windows) > 1],
        "the same option twice, shown once": [row for row in rows if _repeats_an_option(row)],
        "the id of an earlier one, numbered with #": [row for row in rows if row.repeat],
    }
    return [
        f"{counted(len(odd), 'question has', 'questions have')} {what} "
        f"({', '.join(row.id for row in odd[:3])}{', ...' if len(odd) > 3 else ''})."
        for what, odd in found.items()
        if odd
    ]
