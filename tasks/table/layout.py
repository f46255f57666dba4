"""Where a dataset's tables and clips are, and what its columns are called."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core.files import folder_of, naming, the_one, user_path
from egoqa.harness.core.judging import check_pattern
from egoqa.harness.core.settings import is_benchmark_file
from egoqa.harness.data.cells import AnswerForm, column_name, is_text, one_or_more, split_label
from egoqa.harness.data.tables import SUFFIXES, DataTable, json_path, lettered_columns

LAYOUT_FILE = "table.toml"

Roles = dict[str, list[str]]
"""For each field of `Columns`, the table's columns that hold it. Only `options` and `answer` can have several."""

_NEEDED = ("clip", "question")
_LIKE_AN_OPTION = re.compile(r".*(?:option|choice|candidate|distractor|wrong).*|(?:a|opt|ans|answer)?_?\d")


class Columns(Struct, frozen=True, forbid_unknown_fields=True):
    """For each role, a column's name, a path into a column, or a template of these. None stands for the usual name."""

    id: str | None = None
    clip: str | None = None
    question: str | None = None
    options: str | list[str] | None = None  # one column with all of them, or a column for each option
    answer: str | list[str] | None = None  # an open question can have several references
    type: str | None = None
    category: str | None = None
    domain: str | None = None
    source_video: str | None = None
    start: str | None = None
    end: str | None = None
    evidence_start: str | None = None
    evidence_end: str | None = None

    @property
    def given(self) -> dict[str, list[str]]:
        return {role: [*map(str, one_or_more(names))] for role, names in asdict(self).items() if names is not None}


class TableLayout(Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of a benchmark's file that say how to read its rows."""

    columns: Columns = Columns()
    extract: dict[str, str] = {}  # by role, a regular expression for the part of its cell to keep
    test: str | list[str] | None = None
    support: str | list[str] | None = None
    splits: dict[str, str | list[str] | None] = {}  # instead of those two
    support_split: str = "support"
    rows: str | None = None  # the JSON path of nested rows
    clips: str | list[str] | None = None
    answers: AnswerForm | None = None  # None takes a letter or an option's text
    repeated_letter: Literal["first", "last"] | None = None  # which is the label, in a line of lettered options
    fps: Annotated[float, Meta(gt=0, le=10_000)] | None = None  # of the images in a frame folder
    frames: str | None = None  # a pattern such as "*-rgb.png", for the files to show of a frame folder
    file: str = LAYOUT_FILE  # for messages; the file itself cannot set it

    def __post_init__(self) -> None:
        if self.splits and (self.test or self.support):
            raise ValueError("give either `test` and `support`, or [splits]")
        if unknown := self.extract.keys() - Columns.__struct_fields__:
            raise ValueError(f"[extract] cannot have {min(unknown)}; its keys are those of [columns]")
        for role, pattern in self.extract.items():
            check_pattern(f"extract.{role}", pattern)
        try:
            self.rows and json_path(self.rows)
        except ValueError as error:
            raise ValueError(f"rows: {error}") from None

    @property
    def advice(self) -> str:
        return f"rename the column, or give its name under [columns] in {self.file}"

    def with_column(self, role: str, name: str) -> Self:
        return replace(self, columns=replace(self.columns, **{role: name}))

    def patterns(self, split: str) -> list[str]:
        named = (self.splits or {"test": self.test, "support": self.support}).get(split)
        return [*map(str, one_or_more(named))] if named else []


def find_tables(layout: TableLayout, place: Path, split: str, is_support: bool = False) -> list[Path]:
    """The split's files. `place` is one of them, or is in their folder. `is_support` says that it is not the test's."""
    folder, support = folder_of(place), layout.support_split
    if place.is_file() and not is_benchmark_file(place.name):
        names = [*_alternatives("|".join(layout.patterns(support))), f"{support}.*"]
        is_support = is_support or any(fnmatchcase(place.name.lower(), name.lower()) for name in names)
        if is_support == (split == support):
            return [place]
        if is_support:
            raise NoSplit(f"{place}: this is the {support} split by its name; add --split {support}")
    if patterns := layout.patterns(split):
        return list(dict.fromkeys(path for pattern in patterns for path in _matching(folder, pattern, layout)))
    if found := find_file(folder, [split + suffix for suffix in SUFFIXES]):
        return [found]
    option = "--support-data" if split == support else "--data"
    raise NoSplit(
        f"{folder}: found no {split}.csv, .tsv, .xlsx, .json, .jsonl or .parquet; if it has another name, give it with "
        f"{option} or in {layout.file}"
    )


def _matching(folder: Path, pattern: str, layout: TableLayout) -> list[Path]:
    """The files of the first alternative that has any."""
    for name in (pattern, *_alternatives(pattern)):  # a file's own name may have a bar
        if found := [folder / each for each in matches(folder, name) if (folder / each).is_file()]:
            return found
        if os.path.isdir((path := folder / user_path(name)).parent) and (alike := find_file(path.parent, [path.name])):
            return [alike]
    # Users may well lack one of a benchmark's splits, but not a file that they named themselves.
    raise (NoSplit if layout.splits else EgoqaError)(f"{folder}: found no {' or '.join(_alternatives(pattern))}")


def matches(folder: Path, pattern: str) -> list[str]:
    """What has this very name, or else all that fits it."""
    name = str(user_path(pattern))
    return [name] if os.path.exists(folder / name) else sorted(glob(name, root_dir=folder, recursive=True))


def _alternatives(pattern: str) -> list[str]:
    return [name.strip() for name in pattern.split("|")]


def find_file(folder: Path, names: Sequence[str]) -> Path | None:
    """The one file in the folder that has one of these names, in upper or lower case."""
    with naming(folder):
        found = sorted(folder / name for name in os.listdir(folder) if name.lower() in map(str.lower, names))
    return the_one(found, "keep one, or name the file itself")


def roles_of(table: DataTable, layout: TableLayout) -> Roles:
    given = {role: [*map(column_name, names)] for role, names in layout.columns.given.items()}
    taken = {name for names in given.values() for name in names}
    free = [name for name in table.columns if name not in taken]
    roles = {role: given[role] if role in given else _usual(role, free, table) for role in asdict(layout.columns)}
    roles["answer"] = [name for name in roles["answer"] if name in table.columns]  # a test file may have none
    missing = [name for names in roles.values() for name in names if name not in table.columns]
    missing += [role for role in _NEEDED if not roles[role]]
    if missing:
        raise no_column(table, missing[0], layout)
    return roles


def no_column(table: DataTable, name: str, layout: TableLayout) -> EgoqaError:
    advice, cells = layout.advice, table.rows[0].cells if table.rows and not layout.rows else {}
    if any(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell in cells.values()):
        advice += '. For nested questions, set `rows` there, as in "videos[*].questions[*]"'
    return EgoqaError(f"{table.name}: it has no column {name}, only {', '.join(table.columns)}; {advice}")


def refuse_unread_options(table: DataTable, roles: Roles, unread: Sequence[str], file: str) -> None:
    """Multiple-choice questions whose options have other names must not be asked and scored as open ones."""
    answers = [str(cell).strip() for row in table.rows for name in roles["answer"] if (cell := row.cells.get(name))]
    lettered = bool(answers) and all(split_label(answer)[0] for answer in answers)
    if suspects := [name for name in unread if lettered or _LIKE_AN_OPTION.fullmatch(name)]:
        raise EgoqaError(
            f"{table.name}: it has no options A, B and so on, but they may be in {', '.join(suspects)}. Under "
            f"[columns] in {file}, list their columns as `options`, or write `options = []` for open questions"
        )


def _usual(role: str, free: list[str], table: DataTable) -> list[str]:
    if role == "options":
        return lettered_columns(free, table.name) or [name for name in free if name in ("options", "choices")][:1]
    if role == "category" and not all(is_text(row.cells.get(role)) for row in table.rows):
        return []  # a column of that name with something else, such as a list of tags
    return [role] if role in (table.columns if role in _NEEDED else free) else []
