"""Questions from a spreadsheet or a JSON file, with no code."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.layout import find_table, refuse_unread_options, roles_of, unread_columns
from egoqa.tasks.table.rows import has_options, read_questions, read_samples

OPEN_TEMPLATES = {
    "reply_format": "Answer with a short phrase and nothing else.",
    "answer": "{text}",
    "feedback_wrong": 'You answered "{given}", and the reference answer is "{right}". In two or three sentences, say '
    "which visual evidence supports the reference and, if your answer means something else, what misled you.",
    "feedback_none": 'Your reply gave no answer. The reference answer is "{right}". Say which visual evidence '
    "supports it.",
}


class TableTask(Task):
    name = "table"
    summary = "Your own questions, from CSV, TSV, xlsx, JSON or JSONL files"
    defaults: ClassVar[Json] = {"max_frames": 8}
    recipe: ClassVar[Json] = {"partner": "table-open"}
    how_to_obtain = (
        "--data is a folder with test.csv, and support.csv for examples. Their columns are clip, question, the "
        "options as A, B and so on, and answer."
    )

    def load(self, source: Source, split: str) -> list[Sample]:
        path, layout, folders = find_table(source, split)
        table = read_questions(path, layout.columns)
        roles = roles_of(table, layout.columns)
        if layout.columns.options is None and not has_options(table, layout.columns):
            refuse_unread_options(table, roles)
        if unread := unread_columns(table, roles):
            source.remarks.append(f"These columns of {path.name} are not used: {', '.join(unread)}.")
        return read_samples(table, layout, Clips(folders), source, self.open_ended)

    def variant(self, source: Source, split: str) -> str | None:
        for name in dict.fromkeys((split, *self.splits)):
            with suppress(EgoqaError):  # `load` says what is wrong
                path, layout, _ = find_table(source, name)
                is_open = not has_options(read_questions(path, layout.columns), layout.columns)
                return OpenTableTask.name if is_open and not self.open_ended else None
        return None


class OpenTableTask(TableTask):
    name = "table-open"
    summary = "The same with open answers; `table` turns into it where no row has options"
    open_ended = True
    recipe: ClassVar[Json] = {"partner": "table"}
    templates: ClassVar[Mapping[str, str]] = OPEN_TEMPLATES
