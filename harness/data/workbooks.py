"""The cells of an Excel workbook, as the user sees them."""

import io
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import time, timedelta
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet._reader import WorkSheetParser
from xlfmt import format_value

from egoqa.errors import EgoqaError
from egoqa.harness.data.cells import Formatted

UNPACKED_BYTES = 64 << 20
CELLS = 2_000_000  # a sheet's filled rows, times the columns up to its last filled one

_DAY = 86_400  # seconds

Rows = dict[int, list[object]]
"""By their numbers, without the empty ones."""


def read_sheets(data: bytes, path: Path) -> dict[str, Rows]:
    """The rows of each visible sheet, by the sheet's name."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_BYTES:
                raise ValueError(f"unpacked, it is over the limit of {UNPACKED_BYTES >> 20} MB; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that we do not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, keep_links=False)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _rows(sheet, f"{path}: sheet {sheet.title}") for sheet in visible}
    except EgoqaError:
        raise
    except Exception as error:  # a damaged workbook can fail in any of openpyxl's parsers
        raise EgoqaError(f"{path}: cannot read it as an .xlsx workbook: {error}") from None


def _rows(sheet: Any, where: str) -> Rows:
    values, formulas = _parser(sheet, computed=True), _parser(sheet, computed=False)
    filled = {}
    for cell, typed in zip(_cells(sheet, values), _cells(sheet, formulas), strict=True):
        if cell.value is not None:
            filled[cell.row, cell.column] = _shown(cell.value, cell.number_format)
        elif typed.data_type == "f" and cell.data_type == "n":
            raise EgoqaError(
                f"{where}, cell {cell.coordinate}: the formula has no saved result; "
                "open the file in a spreadsheet program and save it"
            )
    numbers, width = sorted({row for row, _ in filled}), max((column for _, column in filled), default=0)
    if len(numbers) * width > CELLS:
        raise EgoqaError(f"{where} has {len(numbers):,} rows of {width:,} columns, over the limit of {CELLS:,} cells")
    rows = {row: [filled.get((row, column + 1)) for column in range(width)] for row in numbers}
    # A merged cell stands in its first column for each of its rows, and hides what the others hold.
    for merged in values.merged_cells.mergeCell if values.merged_cells else ():
        first = filled.get((merged.min_row, merged.min_col))
        for row in numbers[bisect_left(numbers, merged.min_row) : bisect_right(numbers, merged.max_row)]:
            for column in range(merged.min_col, min(merged.max_col, width) + 1):
                rows[row][column - 1] = first if column == merged.min_col else None
    return rows


def _parser(sheet: Any, computed: bool) -> Any:
    """openpyxl's public readers make an object for every cell of a range, or else leave out the merged ranges."""
    book = sheet.parent
    formats = book._date_formats, book._timedelta_formats
    return WorkSheetParser(sheet._get_source(), sheet._shared_strings, computed, book.epoch, *formats)


def _cells(sheet: Any, parser: Any) -> Iterator[Any]:
    return (ReadOnlyCell(sheet, **cell) for _, row in parser.parse() for cell in row)


def _shown(value: object, style: str) -> object:
    """A date stays a date, which `as_text` refuses."""
    if isinstance(value, time | timedelta):
        days = to_excel(value)  # type: ignore[no-untyped-call]
        # A typed 1:30 holds an hour and a half, so without seconds in the format only the text is what was meant.
        return Formatted(format_value(days, style), round(days * _DAY, 3) if "s" in style else None)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    number = float(f"{value:.15g}") if isinstance(value, float) else value  # a spreadsheet shows no more digits
    # With "General", the digits that are shown depend on the column's width.
    if style.lower() in ("general", "@") or not (text := format_value(value, style)).strip():
        return number
    return Formatted(text, None if "%" in style else number)
