"""A table, apart from how it is shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal, Self

Rank = Literal["best", "second"]


@dataclass(frozen=True)
class Cell:
    """A number and how it reads. CSV and JSON take the value; the other formats take the text."""

    value: float | None
    text: str
    rank: Rank | None = None  # shown in bold, or underlined


Cells = list[str | Cell]
Column = tuple[str, Sequence[str | Cell]]  # a header with its cells
NOTHING = Cell(None, "-")


class Detail(str):
    """A note that only explains, which the terminal leaves to --details. Every other note is always shown."""


@dataclass(frozen=True)
class Table:
    """A `str` anywhere in it is plain text, and may come from a user, a dataset or a model."""

    title: str
    columns: list[str]
    rows: list[Cells]
    notes: list[str] = field(default_factory=list)
    label: str = ""  # for LaTeX's \ref
    keys: int = 1  # how many of the first columns it takes to tell the rows apart

    @classmethod
    def by_columns(cls, title: str, columns: Sequence[Column], notes: Sequence[str] = (), keys: int = 1) -> Self:
        rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
        return cls(title, [header for header, _ in columns], rows, list(notes), keys=keys)

    @classmethod
    def of_text(cls, title: str = "", notes: Sequence[str] = ()) -> Self:
        return cls(title, [], [], list(notes))

    def brief(self, without: Sequence[str] = ()) -> Self:
        """Without its explanations, and without the columns of these names."""
        kept = [index for index, name in enumerate(self.columns) if name not in without or index < self.keys]
        rows = [[row[index] for index in kept] for row in self.rows]
        notes = [note for note in self.notes if not isinstance(note, Detail)]
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows, notes=notes)

    @property
    def texts(self) -> list[list[str]]:
        """The rows as they read."""
        return [[cell.text if isinstance(cell, Cell) else cell for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [any(isinstance(row[index], Cell) for row in self.rows) for index in range(len(self.columns))]


def count(value: int | None) -> Cell:
    return Cell(value, "unknown" if value is None else f"{value:,}")


def count_range(values: Sequence[int]) -> str:
    least, most = min(values, default=0), max(values, default=0)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def points(share: float, digits: int = 1) -> str:
    """A share in percentage points. Every percentage is made here, so that it reads the same everywhere."""
    return _rounded(share * 100, digits)


def percent(value: float | None, digits: int = 1) -> Cell:
    return Cell(value, "-" if value is None else f"{points(value, digits)}%")


def number(value: float | None, digits: int = 2) -> Cell:
    return Cell(value, "-" if value is None else _rounded(value, digits))


def span(bounds: Sequence[float] | None, share: bool = True) -> str:
    """An interval of shares or, unless `share`, of plain numbers."""
    if not bounds:
        return "-"
    low, high = bounds
    return f"{points(low)} to {percent(high).text}" if share else f"{number(low).text} to {number(high).text}"


def dollars(value: float | None, beside: float | None = None, known: float = 0.0) -> Cell:
    """Small amounts get four decimals. Those in one table get the same number, by the largest that is `beside` them.

    Of an unknown amount, a part may be `known`.
    """
    if value is None:
        return Cell(None, f"{dollars(known, beside).text} + unknown" if known else "unknown")
    scale = abs(value) if beside is None else beside
    return Cell(
        value, f"{'-' if value < 0 else ''}${abs(value):,.{4 if 0 < scale < 0.1 else 3 if 0 < scale < 1 else 2}f}"
    )


def duration(seconds: float | None) -> Cell:
    if seconds is None:
        return NOTHING
    return Cell(seconds, f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min")


def memory(size: int | None) -> Cell:
    if size is None:
        return NOTHING
    return Cell(size, f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB")


def _rounded(value: float, digits: int) -> str:
    """Halves go up, as they do by hand: 31.25 is 31.3. The last bits of a float do not decide what is a half."""
    if not math.isfinite(value):
        return str(value)
    return str(Decimal(f"{value:.9f}").quantize(Decimal(10) ** -digits, ROUND_HALF_UP))
