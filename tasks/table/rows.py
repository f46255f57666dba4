"""From a table's rows to samples."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from egoqa.cache.keys import digest
from egoqa.errors import BadCell, noted_in
from egoqa.harness.core.chat import Span
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import END_OF_CLIP, LETTERS, Sample
from egoqa.harness.core.task import Source
from egoqa.harness.data.cells import (
    AnswerForm,
    as_answer,
    as_id,
    as_seconds,
    as_text,
    bare_name,
    decimal_marks,
    folded,
    is_blank,
    listed_options,
    named_by,
    one_or_more,
    public_name,
    without_labels,
)
from egoqa.harness.data.tables import DataRow, DataTable
from egoqa.tasks.table.clips import Clips, FoundMedia, media_at, with_one_name_per_video
from egoqa.tasks.table.layout import Roles, TableLayout, roles_of

T = TypeVar("T")
Kind = Literal["choice", "open", "mixed"]

_TIMES = ("start", "end", "evidence_start", "evidence_end")
_POSITIONS: tuple[AnswerForm, ...] = ("from-0", "from-1")


def has_options(table: DataTable, layout: TableLayout) -> bool:
    names = roles_of(table, layout)["options"]
    return not all(is_blank(cell := row.cells.get(name)) or cell in ([], "[]") for row in table.rows for name in names)


def read_samples(table: DataTable, layout: TableLayout, clips: Clips, source: Source, kind: Kind) -> list[Sample]:
    """The sound rows, in order. In an open set, a row that has options is asked without them."""
    roles = roles_of(table, layout)
    times = (row.cells.get(name) for row in table.rows for role in _TIMES for name in roles[role])
    reader = _RowReader(roles, layout, clips, decimal_marks(times) or {table.decimal_mark})
    samples: dict[str, tuple[DataRow, Sample]] = {}
    for row in table.rows:
        with noted_in(source.problems, f"{table.name}: {row.place}"):
            sample = replace(reader.sample(row, kind), origin=table.name)
            if earlier := samples.get(sample.id):
                raise BadCell(f"it has the same {'id' if roles['id'] else 'clip and question'} as {earlier[0].place}")
            samples[sample.id] = row, sample
    if not layout.answers and (doubt := next(reader.doubts_about_numbers([row for row, _ in samples.values()]), None)):
        source.problems.append(f"{table.name}: {doubt}")
    source.media_problems += [f"{table.name}: {doubt}" for doubt in reader.doubts]
    if unused := reader.unused:
        example = "/".join(Path(min(unused)).parts[-2:])
        source.remarks += [f"Not shown from the folders of frames: {counted(len(unused), 'file')}, such as {example}."]
    return with_one_name_per_video([sample for _, sample in samples.values()], reader.files)


@dataclass(frozen=True)
class _RowReader:
    roles: Roles
    layout: TableLayout
    clips: Clips
    decimal_marks: set[str]
    unused: set[str] = field(default_factory=set)  # the paths of other files in folders of frames
    doubts: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # by a clip's name as typed, the file or folder that it means
    media: dict[object, FoundMedia] = field(default_factory=dict)  # so that a folder of frames is listed once

    def doubts_about_numbers(self, rows: Sequence[DataRow]) -> Iterator[str]:
        """Where options are counts, answers that were read as their texts may all be their positions instead."""
        given = [(row, text, self._options(row)) for row in rows for text in self._given(row)]
        given = [(row, text, options) for row, text, options in given if options]
        for form in _POSITIONS:
            if all(named_by(text, options, form) for _, text, options in given):
                yield from (
                    f"{row.place}: the answer {text} could be an option's text or its number; set "
                    f'`answers = "text"`, `"from-0"` or `"from-1"` in {self.layout.file}'
                    for row, text, options in given
                    if named_by(text, options, form) != named_by(text, options, "text")
                )

    def sample(self, row: DataRow, kind: Kind) -> Sample:
        question, options = self._required(row, "question", as_text), self._options(row)
        if not options and kind == "choice":
            raise BadCell(f'it has no options; if it is an open question, set `kind = "mixed"` in {self.layout.file}')
        answers = self._answers(row, options)
        if not options and kind == "mixed" and answers and answers[0] in tuple(LETTERS):
            raise BadCell(f"its answer is the letter {answers[0]}, but it has no options")
        names = self._required(row, "clip", lambda cell: [*filter(None, map(as_id, one_or_more(cell)))])
        footage, span = public_name(names[0]), self._span(row)
        paths = [*map(self.clips.path, names)]
        if (wanted := (*paths, span, evidence := self._evidence(row))) not in self.media:
            self.media[wanted] = media_at(paths, self.layout, span, evidence)
            self.unused.update(self.media[wanted].unused)
        frames, clip, _, doubt = self.media[wanted]
        self.files[footage] = paths[0]
        self.doubts.extend([f"{row.place}: {doubt}"] if doubt else [])
        name = self._required(row, "id", as_id) if self.roles["id"] else as_id(row.key)
        name = name or _id_from_content(names, span, question, options)
        if options and kind == "open":
            options, answers = (), [options[LETTERS.index(letter)] for letter in answers]
        return Sample(
            name,
            question,
            options,
            answers[0] if answers else None,
            domain=self._label(row, "domain") or "all",
            type=self._label(row, "type"),
            category=self._label(row, "category"),
            video=public_name(self._cell(row, "source_video", as_id) or "") or footage,
            frames=frames,
            clip=clip,
            footage=footage,
            span=span,
            other_answers=tuple(answers[1:]),
        )

    def _cell(self, row: DataRow, role: str, read: Callable[[Any], T]) -> T | None:
        return row.read(self.roles[role][0], read) if self.roles[role] else None

    def _required(self, row: DataRow, role: str, read: Callable[[Any], T]) -> T:
        if not (value := self._cell(row, role, read)):
            raise BadCell(f"column {self.roles[role][0]} is empty")
        return value

    def _label(self, row: DataRow, role: str) -> str | None:
        return folded(self._cell(row, role, as_id) or "") or None

    def _options(self, row: DataRow) -> tuple[str, ...]:
        if len(self.roles["options"]) == 1:
            options = self._cell(row, "options", lambda cell: [] if is_blank(cell) else listed_options(cell)) or []
        else:
            options = [row.read(name, as_answer) for name in self.roles["options"]]
        while options and not options[-1]:
            options.pop()
        if options and not 2 <= len(options) <= len(LETTERS):
            raise BadCell(f"its options are {options!r:.80}; give 2 to {len(LETTERS)} (in a list, with commas)")
        if "" in options:
            raise BadCell(f"option {LETTERS[options.index('')]} is empty, and a later one is not")
        return without_labels(options)

    def _answers(self, row: DataRow, options: Sequence[str]) -> list[str]:
        """The right letter, or the references of an open question. None at all where the row is unlabelled."""
        answers = self._given(row)
        if options:
            answers = [_letter(text, options, self.layout) for text in answers]
            if len(set(answers)) > 1:
                raise BadCell(f"it has the answers {' and '.join(answers)}; a question with options takes one")
        return list(dict.fromkeys(answers))

    def _given(self, row: DataRow) -> list[str]:
        cells = (row.read(name, lambda cell: [*map(as_answer, one_or_more(cell))]) for name in self.roles["answer"])
        return [text for cell in cells for text in cell if text]

    def _times(self, row: DataRow, *roles: str) -> list[float | None]:
        times = [self._cell(row, role, partial(as_seconds, marks=self.decimal_marks)) for role in roles]
        if (start := times[0]) is not None and (end := times[1]) is not None and start > end:
            raise BadCell(f"{roles[1]} ({end:g} s) comes before {roles[0]} ({start:g} s)")
        return times

    def _span(self, row: DataRow) -> Span | None:
        start, end = self._times(row, "start", "end")
        if end is None:
            return (start, END_OF_CLIP) if start else None
        return start or 0.0, end

    def _evidence(self, row: DataRow) -> Span | None:
        start, end = self._times(row, "evidence_start", "evidence_end")
        if (start is None) != (end is None):
            raise BadCell("give both evidence_start and evidence_end, or neither")
        return None if start is None or end is None else (start, end)


def _id_from_content(clips: Sequence[str], span: Span | None, question: str, options: Sequence[str]) -> str:
    """Unlike a row's number, this stays with its question when rows are sorted or added."""
    names = [bare_name(clip) for clip in clips]
    content = digest([names, span, folded(question), [*map(folded, options)]])
    return f"{os.path.basename(names[0])}-{content[:8]}"


def _letter(text: str, options: Sequence[str], layout: TableLayout) -> str:
    forms: Sequence[AnswerForm] = [layout.answers] if layout.answers else ["letter", "text"]
    letters = sorted({letter for each in forms for letter in named_by(text, options, each)})
    if len(letters) == 1:
        return letters[0]
    if letters:
        fix = f'write its letter, and set `answers = "letter"` or `"text"` in {layout.file} if options are letters'
        raise BadCell(f"the answer {text!r:.60} could be option {' or '.join(letters)}; {fix}")
    raise BadCell(
        f"the answer {text!r:.60} names none of the {len(options)} options, read as {' or '.join(forms)}; "
        f'`answers` in {layout.file} can be "letter", "text", or "from-0" or "from-1" for option numbers'
    )
