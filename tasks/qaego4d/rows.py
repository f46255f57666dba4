"""The three annotation forms, read into one, and that as a sample."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from egoqa.cache.keys import Json, digest
from egoqa.errors import BadCell, noted_in
from egoqa.harness.core.chat import Span
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import LETTERS, Clip, Sample, listed_ids
from egoqa.tasks.qaego4d.layout import plain_name
from egoqa.tasks.qaego4d.rules import question_type

MOMENT_RATE = 30  # moments count thirtieths of a second, whatever the clip's own frame rate


@dataclass(frozen=True)
class Annotation:
    id: str
    video_id: str
    parent: str  # the video that the clip was cut from, where the form names it
    video_path: str
    question: str
    answer: str
    choices: tuple[str, ...] | None  # as listed: the wrong answers, or all of ReKV's options
    windows: tuple[Span, ...]
    repeat: bool = False  # an earlier row had the same id
    raw: Json = field(default_factory=dict, compare=False)  # the file's own object


def parse_rows(entries: Sequence[Any], path: Path, problems: list[str], *, choices: bool = True) -> list[Annotation]:
    """Every sound row, in file order. Without `choices` the options are not read, so they cannot be at fault."""
    rows: list[Annotation] = []
    taken: set[str] = set()
    seen: Counter[str] = Counter()
    for label, clip, raw in _questions(entries):
        with noted_in(problems, f"{path}: {label}"):
            row = _row(clip, raw, choices)
            name = row.id
            while name in taken:
                seen[row.id] += 1
                name = f"{row.id}#{seen[row.id] + 1}"
            taken.add(name)
            rows.append(row if name == row.id else replace(row, id=name, repeat=True))
    return rows


def question_key(question: str) -> str:
    """Without case, and with a lone "l" as "i". Ids and option orders are hashed from it, so it must never change."""
    return re.sub(r"\bl\b", "i", " ".join(question.lower().split()))


def _questions(entries: Sequence[Any]) -> Iterator[tuple[str, Any, Any]]:
    """A label for messages, the object that names the clip, and the one that holds the question."""
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, dict) and isinstance(entry.get("conversations"), list):
            for turn, raw in enumerate(entry["conversations"], 1):
                yield f"row {number}, question {turn}", entry, raw
        else:
            yield f"row {number}", entry, entry


def _row(clip: Any, raw: Any, read_choices: bool) -> Annotation:
    if not isinstance(raw, dict):
        raise BadCell("expected an object with video_id, question and answer")
    video_id = _text(clip.get("video_id"), "video_id")
    if not plain_name(video_id):
        raise BadCell(f"video_id must be a clip's name, not the path {video_id!r}")
    question, answer = _text(raw.get("question"), "question"), _text(raw.get("answer"), "answer")
    windows = _windows(raw)
    # Without an id of its own, a row is named by its content, so that reordering the file changes nothing.
    name = _optional(raw, "sample_id") or f"{video_id}_{digest([question_key(question), windows])[:8]}"
    parent, video_path = _optional(clip, "video_uid") or video_id, _optional(clip, "video_path")
    choices = _choices(raw, answer) if read_choices else None
    return Annotation(name, video_id, parent, video_path, question, answer, choices, windows, raw=raw)


def choices_key(raw: Json) -> str:
    return "choices" if raw.get("choices") is not None else "wrong_answers"


def _choices(raw: Json, answer: str) -> tuple[str, ...] | None:
    key = choices_key(raw)
    if (listed := raw.get(key)) is None:
        return None
    if not isinstance(listed, list):
        raise BadCell(f"{key} must be a list")
    choices = tuple(_text(choice, f"an entry of {key}") for choice in listed)
    if key == "choices" and answer.casefold() not in map(str.casefold, choices):
        raise BadCell(f"the answer {answer!r} is not one of the choices")
    return choices


def _windows(raw: Json) -> tuple[Span, ...]:
    if (listed := raw.get("temporal_windows")) is None:
        pairs, rate, name = [[raw.get("moment_start_frame"), raw.get("moment_end_frame")]], MOMENT_RATE, "a moment"
    elif isinstance(listed, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in listed):
        pairs, rate, name = listed, 1, "a time in temporal_windows"
    else:
        raise BadCell("temporal_windows must be a list of [start, end] pairs")
    numbers = [(_number(start, name), _number(end, name)) for start, end in pairs]
    return tuple((start / rate, end / rate) for start, end in numbers if start is not None and end is not None)


def _number(value: Any, name: str) -> float | None:
    """None where it is missing, which pandas writes as NaN."""
    if value is None or value == "":
        return None
    try:
        if not isinstance(value, bool) and not math.isinf(number := float(value)):
            return None if math.isnan(number) else number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadCell(f"{name} must be a number, not {value!r:.40}")


def _optional(raw: Json, key: str) -> str:
    return "" if raw.get(key) in (None, "") else _text(raw[key], key)


def _text(value: Any, name: str) -> str:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return str(int(value) if value == int(value) else value)
    if not isinstance(value, str) or not value.strip():
        raise BadCell(f"{name} is missing, empty or not text: {value!r:.40}")
    return value.strip()


def as_sample(row: Annotation, closed: bool, clip: str, origin: Path) -> Sample:
    """`clip` is its video's path. A row with too few or too many options is left for `Sample.fault` to name."""
    options = _options(row) if closed else ()
    letters = dict(zip(map(str.casefold, options), LETTERS, strict=False))
    return Sample(
        row.id,
        row.question,
        options,
        letters.get(row.answer.casefold()) if closed else row.answer,
        type=question_type(row.question),
        video=row.parent,
        footage=row.video_id,
        clip=Clip(clip, _interval(row)),
        origin=str(origin),
    )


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


def oddities(rows: Sequence[Annotation]) -> list[str]:
    """What real files have in a few rows: worth a line, but no reason to refuse the rest."""
    found = {
        "no interval, so no oracle or without-oracle frames": [row for row in rows if not row.windows],
        "an interval that ends before it starts, taken as none": [row for row in rows if _backwards(row)],
        "several intervals, taken as one that spans them": [row for row in rows if len(row.windows) > 1],
        "the same option twice, shown once": [row for row in rows if _repeats_an_option(row)],
        "the id of an earlier one, numbered with #": [row for row in rows if row.repeat],
    }
    return [
        f"{counted(len(odd), 'question has', 'questions have')} {what} {listed_ids([row.id for row in odd])}."
        for what, odd in found.items()
        if odd
    ]
