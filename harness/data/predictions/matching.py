"""Finding the question that each row of a predictions file is about."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from egoqa.errors import BadCell, InputError
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import END_OF_CLIP, Sample, id_text
from egoqa.harness.core.task import Source, Task
from egoqa.harness.data.cells import as_id, as_seconds, decimal_marks, folded, is_blank, named_by, one_or_more
from egoqa.harness.data.clip_names import clip_key, public_name
from egoqa.harness.data.predictions.own_options import OwnOptions, are_alike
from egoqa.harness.data.tables import DataRow, DataTable

IDS = ("id", "sample_id", "question_id", "q_uid")
_CLIPS = ("clip", "clip_id", "clip_uid", "video_id", "video_name", "video", "video_uid", "video_path")
_QUESTIONS = ("question", "question_text")
_TIMES = (("start", "start_time", "start_sec"), ("end", "end_time", "end_sec"))
_ABSENT = ""  # no column has this name
_ADVICE = "correct the ids or, if they are right, rename that column"
_ROUNDING = 1.0  # seconds; a time must be nearer than this


@dataclass
class Matched:
    columns: set[str]  # those that were read
    rows: list[tuple[Sample, DataRow]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def match_rows(
    table: DataTable, predictions: str, task: Task, everything: Sequence[Sample], source: Source, own: OwnOptions
) -> Matched:
    """By id if nothing in the file contradicts its ids, or else by clip, question and times."""
    matcher = _Matcher(table, task, everything, source, own)
    reference = "answer" if predictions != "answer" else _ABSENT
    has_content = matcher.clip and matcher.question
    if has_content and table.rows[0].key is None and not {*IDS} & {*table.columns}:
        matched = matcher.by_content(reference)
    elif (matched := matcher.by_id()).problems and has_content:
        other = matcher.by_content(reference)
        if other.rows and not other.problems:
            source.remarks.append("The predictions' ids are not the dataset's, so clips and questions were matched.")
            return other
    if matched.problems:
        raise InputError([f"{table.name}: {problem}" for problem in matched.problems], more="")
    return matched


class _Matcher:
    def __init__(
        self, table: DataTable, task: Task, samples: Sequence[Sample], source: Source, own: OwnOptions
    ) -> None:
        self._table, self._task, self._source, self._own = table, task, source, own
        self._samples = {sample.id: sample for sample in samples}
        self.clip, self.question, *times = (
            next((name for name in names if name in table.columns), _ABSENT) for names in (_CLIPS, _QUESTIONS, *_TIMES)
        )
        self._times = times if any(sample.span for sample in samples) else [_ABSENT, _ABSENT]
        self._marks = decimal_marks(row.cells.get(name) for row in table.rows for name in self._times)
        self._columns = {self.clip, self.question, *self._times}
        self._wordings = {sample.id: self._wording(sample.question) for sample in samples}
        self._known_wordings = {*self._wordings.values()}
        self._by_clip: defaultdict[str, dict[str, Sample]] = defaultdict(dict)
        for sample in samples:
            names = sample.footage, sample.video, sample.clip and sample.clip.path
            for ending in (ending for name in names if name for ending in _endings(name)):
                self._by_clip[ending][sample.id] = sample

    def by_id(self) -> Matched:
        ids = {sample.alias: sample.id for sample in self._samples.values() if sample.alias}
        ids |= {name: name for name in (*self._samples, *self._source.dropped)}
        only_numbered = all(map(str.isdigit, ids))
        matched = Matched({*IDS, *self._columns})
        for row in self._table.rows:
            given = {key: id_text(row.cells[key]) for key in IDS if key in row.cells}
            given = {key: name if name in ids else name.removesuffix(".0") for key, name in given.items()}
            if (name := next(iter(given.values()), row.key and id_text(row.key))) is None:
                matched.problems.append(f"{row.place} needs one of {', '.join(IDS)}, or a clip and a question")
            elif name not in ids:
                hint = "; only the answers file has `question_id`s" if only_numbered and not name.isdigit() else ""
                matched.problems.append(f"{row.place}: unknown id {name!r}{hint}")
            elif sample := self._samples.get(ids[name]):
                alias = given.get("question_id") if "id" in given else None
                if alias and sample.alias not in (None, alias):
                    matched.problems.append(f"{row.place}: id {name} is {sample.alias} in the dataset, not {alias}")
                    continue
                others = [key for key, other in given.items() if ids.get(other, sample.id) != sample.id]
                try:
                    if columns := others or self._contradicting(row, sample):
                        cells = " and ".join(f"{column} {row.cells[column]!r:.80}" for column in columns)
                        raise BadCell(f"its {cells} cannot belong to the dataset's id {name}; {_ADVICE}")
                    matched.rows.append((sample, row))
                except BadCell as error:
                    matched.problems.append(f"{row.place}: {error}")
        return matched

    def by_content(self, reference: str) -> Matched:
        """Where the cells fit several questions, the order of the rows decides, if it is the dataset's order."""
        matched = Matched(self._columns)
        rows: defaultdict[tuple[str, ...], list[DataRow]] = defaultdict(list)
        for row in self._table.rows:
            try:
                rows[tuple(sample.id for sample in self._fitting(row, reference))].append(row)
            except BadCell as error:
                matched.problems.append(f"{row.place}: {error}")
        # Questions that cleaning dropped are known only by their ids, so as many rows as that may find no question.
        if len(unknown := rows.pop((), [])) > len(self._source.dropped):
            cause = "the dataset has no such question about this clip" + " at these times" * any(self._times)
            matched.problems += [f"{row.place}: {cause}" for row in unknown]
        firsts = [ids[0] for ids in rows]
        is_in_order = firsts == [*filter({*firsts}.__contains__, self._samples)]
        for ids, alike in rows.items():
            if len(ids) == 1:
                matched.rows += [(self._samples[ids[0]], row) for row in alike]
            elif len(alike) == len(ids) and is_in_order:
                matched.rows += zip(map(self._samples.__getitem__, ids), alike, strict=True)
            else:
                has = f"{counted(len(alike), 'row')} for it" if len(alike) != len(ids) else "its rows in another order"
                matched.problems.append(
                    f"{alike[0].place}: the dataset asks this {len(ids)} times about this clip, and the file has "
                    f"{has}; add an id column ({', '.join(ids)})"
                )
        return matched

    def _contradicting(self, row: DataRow, sample: Sample) -> list[str]:
        """Columns whose cells are about another question."""
        if clip := self._text(row, self.clip):
            about = self._about(clip)
            # Without `footage`, the dataset has no names for its clips that another system would have to use.
            if sample.id not in about and (about or sample.footage):
                return [self.clip]
        if (question := self._text(row, self.question)) and not self._asking(question, [sample]):
            return [self.question]
        if any(self._times):
            same_clip = self._about(sample.footage or sample.video).values()
            if sample not in self._nearest(row, self._asking(sample.question, [*same_clip])):
                return [column for column in self._times if not is_blank(row.cells.get(column))]
        return []

    def _fitting(self, row: DataRow, reference: str) -> list[Sample]:
        about = self._about(self._text(row, self.clip))
        fitting = self._nearest(row, self._asking(self._text(row, self.question), [*about.values()]))
        if len(fitting) > 1:
            fitting = [sample for sample in fitting if self._lists_options_of(row, sample)] or fitting
            fitting = [sample for sample in fitting if _is_answer_of(row.cells.get(reference), sample)] or fitting
        return fitting

    def _about(self, clip: str) -> dict[str, Sample]:
        """The questions about the clip that shares the longest end of its path with this one."""
        keys = [clip_key(public_name(clip)), *_endings(clip)]
        keys += _endings(re.sub(r"[/\\][^/\\]*\.(?:jpe?g|png|webp)$", "", clip))  # a frame in the clip's folder
        return next((self._by_clip[key] for key in keys if key in self._by_clip), {})

    def _asking(self, question: str, among: Sequence[Sample]) -> list[Sample]:
        """A text that is no question of the dataset may be one with other punctuation, or a prompt that holds one."""
        if (text := self._wording(question)) in self._known_wordings:
            return [sample for sample in among if self._wordings[sample.id] == text]
        return [sample for sample in among if _holds(text, self._wordings[sample.id])]

    def _nearest(self, row: DataRow, among: Sequence[Sample]) -> list[Sample]:
        times = [as_seconds(row.cells.get(name), self._marks or {self._table.decimal_mark}) for name in self._times]

        def distance(sample: Sample) -> float:
            pairs = zip(times, sample.span or (0, END_OF_CLIP), strict=True)
            return max((abs(time - own) for time, own in pairs if time is not None and own < END_OF_CLIP), default=0)

        least = min(map(distance, among), default=0)
        return [sample for sample in among if distance(sample) == least < _ROUNDING]

    def _lists_options_of(self, row: DataRow, sample: Sample) -> bool:
        with suppress(BadCell):  # it is reported once the row has its question
            return are_alike(self._own.of(row, sample.options), sample.options)
        return False

    def _wording(self, question: str) -> str:
        return folded(self._task.canonical_question(question))

    def _text(self, row: DataRow, column: str) -> str:
        try:
            return next(filter(None, map(as_id, one_or_more(row.cells.get(column)))), "")
        except BadCell as error:
            raise BadCell(f"column {column}: {error}") from None


def _endings(path: str) -> list[str]:
    """The keys of "a/b/c.mp4", "b/c.mp4" and "c.mp4"."""
    parts = re.split(r"[/\\]", path.rstrip("/\\"))
    return [clip_key("/".join(parts[number:])) for number in range(len(parts))]


def _is_answer_of(cell: object, sample: Sample) -> bool:
    text = str(cell).strip()
    return sample.answer in (text, *named_by(text, sample.options, "text"))


def _holds(text: str, question: str) -> bool:
    if re.findall(r"\w+", text) == re.findall(r"\w+", question):
        return True
    return question in text and bool(re.search(rf"(?<!\w){re.escape(question)}(?!\w)", text))
