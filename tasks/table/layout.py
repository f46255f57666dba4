"""Where a dataset's tables and clips are, and what its columns are called."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import asdict

from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core.files import folder_of, naming, read_table, the_one, user_path
from egoqa.harness.core.task import Source
from egoqa.harness.data.cells import AnswerForm, column_name, split_label
from egoqa.harness.data.tables import SUFFIXES, DataTable, lettered_columns

LAYOUT_FILE = "table.toml"
SUPPORT = "support"

ADVICE = f"rename the column, or give its name under [columns] in {LAYOUT_FILE}"

Roles = dict[str, list[str]]
"""For each field of `Columns`, the table's columns that hold it. Only `options` and `answer` can have several."""

_LIKE_AN_OPTION = re.compile(r".*(?:option|choice|candidate|distractor|wrong).*|(?:a|opt|ans|answer)?_?\d")


class Columns(Struct, frozen=True, forbid_unknown_fields=True):
    """The dataset's name for each column. None stands for the usual name."""

    id: str | None = None
    clip: str | None = None
    question: str | None = None
    options: str | tuple[str, ...] | None = None  # one column with a list, or a column for each option
    answer: str | tuple[str, ...] | None = None  # an open question can have several references
    type: str | None = None
    domain: str | None = None
    source_video: str | None = None
    start: str | None = None
    end: str | None = None
    evidence_start: str | None = None
    evidence_end: str | None = None


class TableLayout(Struct, frozen=True, forbid_unknown_fields=True):
    """The content of table.toml. Paths are relative to that file."""

    columns: Columns = Columns()
    test: str | None = None
    support: str | None = None
    clips: str | None = None
    answers: AnswerForm | None = None  # None takes a letter or an option's text
    fps: Annotated[float, Meta(gt=0, le=10_000)] | None = None  # of the images in a frame folder
    frames: str | None = None  # a pattern such as "*-rgb.png", for the files to show of a frame folder


def find_table(source: Source, split: str) -> tuple[Path, TableLayout, list[Path]]:
    """The split's file, its layout, and the folders that its clips are in or under."""
    elsewhere = source.support if split == SUPPORT else None
    place = elsewhere or source.data
    folder = folder_of(place)
    home, layout = _layout(place, source.data)
    named = layout.support if split == SUPPORT else layout.test
    is_table = place.is_file() and place.suffix.lower() != ".toml"
    is_support = bool(elsewhere) or place.stem.lower() == SUPPORT or place.name == layout.support
    if is_table and is_support == (split == SUPPORT):
        path = place
    elif is_table and is_support:
        raise NoSplit(f"{place}: this is the support split by its name; add --split support")
    elif named:
        path = folder / user_path(named)
    elif found := find_file(folder, [split + suffix for suffix in SUFFIXES]):
        path = found
    else:
        option = "--support-data" if split == SUPPORT else "--data"
        raise NoSplit(
            f"{folder}: found no {split}.csv, .tsv, .xlsx, .json or .jsonl; if it has another name, give it with "
            f"{option} or in {LAYOUT_FILE}"
        )
    return path, layout, [home / user_path(layout.clips)] if layout.clips else [path.parent, folder, home]


def find_file(folder: Path, names: Sequence[str]) -> Path | None:
    """The one file in the folder that has one of these names, in upper or lower case."""
    with naming(folder):
        found = sorted(folder / name for name in os.listdir(folder) if name.lower() in map(str.lower, names))
    return the_one(found, "keep one, or name the file itself")


def roles_of(table: DataTable, columns: Columns) -> Roles:
    given = {
        role: [column_name(name) for name in ([names] if isinstance(names, str) else names)]
        for role, names in asdict(columns).items()
        if names is not None
    }
    taken = {name for names in given.values() for name in names}
    free = [name for name in table.columns if name not in taken]
    roles = {role: given[role] if role in given else _usual(role, free, table) for role in asdict(columns)}
    roles["answer"] = [name for name in roles["answer"] if name in table.columns]  # a test file may have none
    missing = [name for names in roles.values() for name in names if name not in table.columns]
    missing += [role for role in ("clip", "question") if not roles[role]]
    if missing:
        raise EgoqaError(f"{table.name}: it has no column {missing[0]}, only {', '.join(table.columns)}; {ADVICE}")
    return roles


def unread_columns(table: DataTable, roles: Roles) -> list[str]:
    read = {name for names in roles.values() for name in names}
    return [name for name in table.columns if name not in read]


def refuse_unread_options(table: DataTable, roles: Roles) -> None:
    """Multiple-choice questions whose options have other names must not be asked and scored as open ones."""
    unread = unread_columns(table, roles)
    answers = [str(cell).strip() for row in table.rows for name in roles["answer"] if (cell := row.cells.get(name))]
    lettered = bool(answers) and all(split_label(answer)[0] for answer in answers)
    if suspects := [name for name in unread if lettered or _LIKE_AN_OPTION.fullmatch(name)]:
        raise EgoqaError(
            f"{table.name}: it has no options A, B and so on, but they may be in {', '.join(suspects)}. Under "
            f"[columns] in {LAYOUT_FILE}, list their columns as `options`, or write `options = []` for open questions"
        )


def _usual(role: str, free: list[str], table: DataTable) -> list[str]:
    if role == "options":
        return lettered_columns(free, table.name) or [name for name in free if name in ("options", "choices")][:1]
    return [role] if role in free else []


def _layout(*places: Path) -> tuple[Path, TableLayout]:
    """That of the first place to have one, with its folder."""
    for place in places:
        path = place if place.suffix.lower() == ".toml" else folder_of(place) / LAYOUT_FILE
        if path.is_file():
            with naming(path):
                return path.parent, convert(read_table(path), TableLayout)
    return folder_of(places[-1]), TableLayout()
