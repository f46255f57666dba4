"""A split's files as one table, with the columns that a benchmark's file makes from paths and templates."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from egoqa.errors import BadCell, EgoqaError, InputError, noted_in
from egoqa.harness.data.cells import as_id, as_literal, column_name, is_blank
from egoqa.harness.data.tables import DataRow, DataTable, NoHeader, json_path, read_data_table
from egoqa.harness.parsing.patterns import found_by
from egoqa.tasks.table.layout import TableLayout, no_column, roles_of
from egoqa.tasks.table.lettered import with_listed_options

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_STEP = re.compile(r"[.\[]")


class Questions(NamedTuple):
    table: DataTable
    layout: TableLayout  # its `columns` name those of `table`
    unread: list[str]  # the columns that nothing uses


def read_questions(paths: Sequence[Path], layout: TableLayout) -> Questions:
    table, used = _joined([_read(path, layout) for path in paths], paths), set[str]()
    for role, names in layout.columns.given.items():
        for name in (name for name in names if column_name(name) not in table.columns):
            fields = _PLACEHOLDER.findall(name) or [name]
            used.update(sources := [_split(field, table)[0] for field in fields])
            if absent := [source for source in sources if not any(source in row.cells for row in table.rows)]:
                if role == "answer":
                    continue  # a test file may have no answers
                raise no_column(table, absent[0] or repr(name), layout)
            for field in fields if role != "answer" else ():
                _refuse_unmatched(field, table, layout)
            table = _with_column(table, column_name(name), partial(_value, name, table))
    roles = roles_of(table, layout)
    used.update(name for names in roles.values() for name in names)
    unread = [name for name in table.columns if name not in used]
    for role, pattern in layout.extract.items():
        if len(roles[role]) != 1:
            raise EgoqaError(f"{layout.file}: [extract] has {role}, which needs one column under [columns]")
        # A column of its own, since another role may use the whole cell.
        table = _with_column(table, name := f"{roles[role][0]}/{role}", partial(_part, roles[role][0], pattern))
        layout = layout.with_column(role, name)
        if role in ("question", "options") and roles["options"] == roles["question"]:  # cut first, and then split
            layout = layout.with_column("question", name).with_column("options", name)
            roles["question"] = roles["options"] = [name]
    return Questions(*with_listed_options(table, layout), unread)


def _read(path: Path, layout: TableLayout) -> DataTable:
    question = layout.columns.question or "question"
    sources = [_STEP.split(field)[0] for field in _PLACEHOLDER.findall(question) or [question]]
    try:
        table = read_data_table(path, dict.fromkeys(map(column_name, [question, *sources])), layout.rows)
    except NoHeader as error:
        raise EgoqaError(f"{error}; {layout.advice}") from None
    if not table.rows:
        raise EgoqaError(f"{path}: the file holds no questions")
    return table


def _joined(tables: Sequence[DataTable], paths: Sequence[Path]) -> DataTable:
    """Each row gets `file`, `row_number` and `keys`. Its key is its id only if no other row has that key."""
    keys = Counter(row.key for table in tables for row in table.rows)
    folder = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    columns = list(dict.fromkeys(name for table in tables for name in table.columns))
    rows = []
    for table, path in zip(tables, paths, strict=True):
        file = Path(os.path.relpath(path, folder))
        stem = file.with_suffix("").as_posix()
        for number, row in enumerate(table.rows, 1):
            made = {"file": stem, "row_number": number, "keys": [row.key]}
            cells = {name: value for name, value in made.items() if name not in columns} | row.cells
            place = f"{file}, {row.place}" if len(paths) > 1 else row.place
            rows.append(DataRow(place, cells, row.key if keys[row.key] == 1 else None))
    return replace(tables[0], name=folder if len(paths) > 1 else tables[0].name, columns=columns, rows=rows)


def _with_column(table: DataTable, name: str, value: Callable[[DataRow], object]) -> DataTable:
    problems: list[str] = []
    for row in table.rows:
        with noted_in(problems, f"{table.name}: {row.place}"):
            row.cells[name] = value(row)
    if problems:
        raise InputError(problems, shown=3, more="")
    return replace(table, columns=[*table.columns, name])


def _split(field: str, table: DataTable) -> tuple[str, str]:
    """The column and the rest of `meta.answers[0]`. A column's own name may have dots too."""
    column = field if column_name(field) in table.columns else _STEP.split(field)[0]
    return column_name(column), field[len(column) :]


def _refuse_unmatched(field: str, table: DataTable, layout: TableLayout) -> None:
    """A mistyped path would otherwise read as an empty cell in every row."""
    column, _ = _split(field, table)
    filled = [row for row in table.rows if not is_blank(row.cells.get(column))]
    if filled and not any(_matches(field, table, row) for row in filled):
        raise EgoqaError(f"{table.name}: no row has {field}, which [columns] in {layout.file} names")


def _value(name: str, table: DataTable, row: DataRow) -> object:
    def text(found: re.Match[str]) -> str:
        try:
            return as_id(_at(found[1], table, row))
        except BadCell as error:
            raise BadCell(f"{found[0]}: {error}") from None

    return _PLACEHOLDER.sub(text, name) if _PLACEHOLDER.search(name) else _at(name, table, row)


def _at(field: str, table: DataTable, row: DataRow) -> object:
    """The value at a path, or a list of them if the path can match several."""
    column, rest = _split(field, table)
    if not rest or is_blank(row.cells.get(column)):
        return row.cells.get(column)
    found = _matches(field, table, row)
    return next(iter(found), None) if json_path(f"${rest}").singular_query() else found


def _matches(field: str, table: DataTable, row: DataRow) -> Sequence[object]:
    column, rest = _split(field, table)
    if not rest:
        return [row.cells.get(column)]
    try:
        path = json_path(f"${rest}")
    except ValueError as error:
        raise EgoqaError(f"{table.name}: [columns] has {field!r}, in which {error}") from None
    return path.findall(nested) if isinstance(nested := as_literal(row.cells.get(column)), dict | list) else []


def _part(column: str, pattern: str, row: DataRow) -> str:
    if (text := row.read(column, as_id)) and (part := found_by(pattern, text)) is None:
        raise BadCell(f"column {column}: {pattern!r} of [extract] finds nothing in {text!r:.60}")
    return (text and part) or ""
