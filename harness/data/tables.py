"""Rows with named columns, from a CSV, TSV, xlsx, JSON, JSONL or parquet file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from egoqa.errors import BadCell, EgoqaError, InputError
from egoqa.harness.core import limits
from egoqa.harness.core.files import decode, read_bytes, read_json
from egoqa.harness.core.sample import LETTERS
from egoqa.harness.data.cells import column_name, is_blank, whole_number

if TYPE_CHECKING:
    from jsonpath import JSONPath

T = TypeVar("T")

GRIDS = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*GRIDS, ".json", ".jsonl", ".parquet")

_TITLE_ROWS = 30  # the header is among this many rows
_SEPARATORS = "\t;,|"  # where a header has several, the first of these wins, since names can have commas
_SNIFFED = 1000  # characters of the header line
_LETTERED = re.compile(r"(?:(?:option|choice)_?)?([a-z])")
_LAST_LIKELY_OPTION = "H"  # columns such as x and y are something else
_CELLS_ADVICE = "Put quotation marks around a text that contains the separator, and keep the separators of empty cells"
_PATH_NAME = re.compile(r"""(?<=\[['"])[^'"]+|[\w-]+""")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")


class NoHeader(EgoqaError):
    """No row names the columns that the caller looks for."""


class DataRow(NamedTuple):
    place: str  # for messages, as in "row 7"
    cells: dict[str, Any]  # by `column_name`
    key: str | None = None  # in a JSON object of rows, the name that it stands under

    def read(self, column: str, meaning: Callable[[Any], T]) -> T:
        """What the cell means. A `BadCell` gets the column's name."""
        try:
            return meaning(self.cells.get(column))
        except BadCell as error:
            raise BadCell(f"column {column}: {error}") from None


@dataclass(frozen=True)
class DataTable:
    name: str  # of the file, for messages
    columns: list[str]
    rows: list[DataRow] = field(repr=False)
    decimal_mark: str = "."  # the one that goes with the file's separator


def read_data_table(path: Path, header: Collection[str], rows: str | None = None) -> DataTable:
    """The header is the first row with one of the columns in `header`; rows above it are taken as a title.

    `rows` is the JSON path of rows that are nested in other data.
    """
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise EgoqaError(f"{path}: a table must be one of {', '.join(SUFFIXES)}; save it in one of these forms")
    if suffix not in GRIDS:
        content = _from_parquet(path) if suffix == ".parquet" else read_json(path, object)
        return _from_nested(content, str(path), rows) if rows else from_json(content, str(path))
    if rows:
        raise EgoqaError(f"{path}: `rows` is for JSON and parquet files")
    if suffix == ".xlsx":
        return _from_workbook(path, header)
    return _from_text(decode(read_bytes(path), path), str(path), header)


@cache
def json_path(text: str) -> "JSONPath":
    """Raises ValueError."""
    import jsonpath

    try:
        path = jsonpath.compile(text)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"{text!r} is not a JSON path: {error.message}") from None
    if not isinstance(path, jsonpath.JSONPath):
        raise ValueError(f"{text!r} must be a single JSON path")
    return path


def from_json(content: Any, name: str) -> DataTable:
    """A list of rows or an object of rows by their ids, either of them also inside an object beside a summary."""
    if isinstance(content, dict) and (inner := [value for value in content.values() if _holds_rows(value)]):
        if len(inner) > 1:
            raise EgoqaError(f"{name}: it holds {len(inner)} lists of rows; keep one")
        content = inner[0]
    if isinstance(content, dict):
        entries = [(f"entry {key!r:.60}", row, key) for key, row in content.items()]
    elif isinstance(content, list):
        entries = [(f"row {number}", row, None) for number, row in enumerate(content, 1)]
    else:
        raise EgoqaError(f"{name}: expected a list of rows")
    return _from_objects(entries, name)


def _from_parquet(path: Path) -> list[Any]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size + group.num_rows * group.num_columns for group in groups) > limits.TEXT_FILE_BYTES:
            raise EgoqaError(f"{path}: unpacked, it is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB")
        table = file.read()
        # As a Python float, a 32-bit 1.1 would become 1.100000023.
        exact = (
            c.cast("string") if c.type == "float" or pyarrow.types.is_decimal(c.type) else c for c in table.columns
        )
        return list(pyarrow.table(list(exact), names=table.column_names).to_pylist())
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise EgoqaError(f"{path}: not a valid parquet file: {str(error).splitlines()[0]}") from None


def _from_nested(content: Any, name: str, rows: str) -> DataTable:
    """A row also has the fields of the objects around it. Where a name repeats, the innermost field is taken."""
    if not isinstance(content, dict | list) or not (matches := list(json_path(rows).finditer(content))):
        raise EgoqaError(f"{name}: it has nothing at `rows = {rows!r}`; check the names, and write [*] after each list")
    if all(isinstance(match.obj, list) for match in matches):
        matches = list(json_path(f"{rows}[*]").finditer(content))
    entries, around = [], []
    named = set(_PATH_NAME.findall(rows))  # an object of which any key matches holds rows' parents, not their fields
    for match in matches:
        row, inner, parents = match.obj, match, []
        while isinstance(row, dict) and (outer := inner.parent):
            if isinstance(outer.obj, dict) and inner.parts[-1] in named:
                parents.append(outer.obj)
                row = {key: value for key, value in outer.obj.items() if key != inner.parts[-1]} | row
            inner = outer
        key = match.parts[-1] if match.parts else None
        entries.append((f"entry {match.path:.80}", row, key if isinstance(key, str) else None))
        around.append({"parent": next(iter(parents), None), "keys": list(match.parts)})
    table = _from_objects(entries, name)
    return replace(
        table, rows=[row._replace(cells=more | row.cells) for row, more in zip(table.rows, around, strict=True)]
    )


def _from_objects(entries: Iterable[tuple[str, Any, str | None]], name: str) -> DataTable:
    rows = []
    for place, row, key in entries:
        if not isinstance(row, dict):
            raise EgoqaError(f"{name}: {place}: expected an object with named columns")
        place += f" (index {row['']!s:.60})" if "" in row else ""  # pandas gives its index a column without a name
        rows.append(DataRow(place, _named(_names(row, f"{name}: {place}"), row.values()), key))
    return DataTable(name, list(dict.fromkeys(column for row in rows for column in row.cells)), rows)


def lettered_columns(columns: Sequence[str], file: str) -> list[str]:
    """A, B and so on, also as `Option A`."""
    options: list[str] = []
    for letter, name in sorted((found[1].upper(), name) for name in columns if (found := _LETTERED.fullmatch(name))):
        if LETTERS.index(letter) == len(options):
            options.append(name)
        elif LETTERS.index(letter) < len(options):
            raise EgoqaError(f"{file}: both {options[-1]} and {name} could hold option {letter}; rename one")
        elif letter <= _LAST_LIKELY_OPTION:
            raise EgoqaError(f"{file}: it has a column for option {letter}, but none for {LETTERS[len(options)]}")
    return options


def is_measurement(table: DataTable, column: str) -> bool:
    """Whether the column has nothing but numbers, and not only whole ones, as for a latency."""
    texts = [str(cell).strip() for row in table.rows if not is_blank(cell := row.cells.get(column))]
    return all(map(_NUMBER.fullmatch, texts)) and any(whole_number(text) is None for text in texts)


def _holds_rows(value: object) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, list) and bool(items) and all(isinstance(item, dict) for item in items)


def _from_text(text: str, name: str, header: Collection[str]) -> DataTable:
    if "\0" in text:
        raise EgoqaError(f"{name}: it holds NUL characters, as UTF-16 text does; save it as UTF-8")
    lines = io.StringIO(text, newline="").readlines()
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    for skipped, line in enumerate(lines[:_TITLE_ROWS]):
        try:
            separator = sniffer.sniff(line.strip("\r\n")[:_SNIFFED], _SEPARATORS).delimiter
            first = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        if _is_header(first, header):
            records = _records(lines[skipped:], separator, name, skipped)
            return _from_grid(records, name, decimal_mark="," if separator == ";" else ".")
    raise _no_header(name, header, lines[0].strip() if lines else "")


def _records(lines: Sequence[str], separator: str, name: str, skipped: int) -> Iterator[tuple[str, Sequence[object]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise EgoqaError(f"{name}: line {line}: {error}; check the quotation marks in this row") from None


def _from_workbook(path: Path, header: Collection[str]) -> DataTable:
    from egoqa.harness.data.workbooks import read_sheets

    sheets = read_sheets(read_bytes(path), path)
    starts = {}
    for title, rows in sheets.items():
        found = [number for number, row in rows.items() if number <= _TITLE_ROWS and _is_header(row, header)]
        if found:
            starts[title] = found[0]
    if not starts:
        first = next((row for rows in sheets.values() for row in rows.values()), [])
        raise _no_header(str(path), header, ", ".join(str(cell) for cell in first if cell is not None))
    if len(starts) > 1:
        raise EgoqaError(f"{path}: the sheets {', '.join(starts)} each hold such a table; save each as its own file")
    ((title, start),) = starts.items()
    return _from_grid(((f"row {number}", row) for number, row in sheets[title].items() if number >= start), str(path))


def _from_grid(records: Iterator[tuple[str, Sequence[object]]], name: str, decimal_mark: str = ".") -> DataTable:
    place, header = next(records)
    columns = _names(header, f"{name}: {place}")
    named = max(number for number, column in enumerate(columns, 1) if column)
    rows, problems = [], []
    for place, cells in records:
        if all(map(is_blank, cells)):
            continue
        # A cell too many or too few moves the others into the wrong columns, and nothing says which one it is.
        if named <= len(cells) <= len(columns):
            rows.append(DataRow(place, _named(columns, cells)))
        else:
            problems.append(f"{name}: {place}: it has {len(cells)} cells for {len(columns)} columns")
    if problems:
        raise InputError(problems, more="", advice=_CELLS_ADVICE)
    return DataTable(name, [column for column in columns if column], rows, decimal_mark)


def _is_header(cells: Sequence[object], header: Collection[str]) -> bool:
    names = [column_name(cell) for cell in cells if not is_blank(cell)]
    return len(names) > 1 and any(name in header for name in names)


def _names(header: Iterable[object], where: str) -> list[str]:
    names = ["" if is_blank(cell) else column_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise EgoqaError(f"{where}: two columns are named {repeated[0]!r}; rename one")
    return names


def _named(columns: Iterable[str], cells: Iterable[object]) -> dict[str, object]:
    return {column: cell for column, cell in zip(columns, cells, strict=False) if column}


def _no_header(name: str, header: Collection[str], first: str) -> NoHeader:
    begins = f"it begins {first!r:.100}" if first else "it is empty, or begins with an empty row"
    return NoHeader(f"{name}: found no header row with the column {' or '.join(header)}; {begins}")
