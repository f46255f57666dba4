"""Tables on a terminal, and as Markdown, LaTeX, CSV and JSON. Their text is data in every one of them."""

import csv
import io
import json
import math
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from textwrap import fill
from typing import TextIO

from egoqa.errors import EgoqaError
from egoqa.harness.report.table import Cell, Table

# Controls, line and paragraph separators, direction marks, zero-width spaces, lone surrogates and tag characters.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    r"\U000e0000-\U000e007f]"
)
# An underscore inside a word, as in max_frames, is never emphasis. The last three would start a link of their own.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|@|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': "''"}
    # After \\ or a rule, LaTeX would read these as that command's own options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "→": r"$\rightarrow$", "←": r"$\leftarrow$", "×": r"$\times$", "−": "$-$", "Δ": r"$\Delta$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "–": "--", "—": "---", "…": r"\ldots{}"}
    | {"†": r"\dag{}"}
)
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?%?")
_GAP = 2  # spaces between columns
_LATEX_ROWS = 30  # as many as fit on a page with a caption and notes
_LATEX_COLUMN = 60  # about as many characters as one of two columns takes, if shrunk a little
_LATEX_LABEL = re.compile(r"[A-Za-z0-9:./_-]*")

_TERMINAL_RANKS = {"best": "bold", "second": "underline", None: ""}
_MARKDOWN_RANKS = {"best": "**{}**", "second": "<ins>{}</ins>", None: "{}"}
_LATEX_RANKS = {"best": r"\textbf{{{}}}", "second": r"\underline{{{}}}", None: "{}"}


def plain(text: str) -> str:
    """Spell out the characters that could drive a terminal or disguise text. Newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), text)


def render(tables: Sequence[Table], format: str) -> str:
    """The tables as one document that ends in a newline. `show` handles the text format."""
    if format == "json":
        return json.dumps([_json(table) for table in tables], indent=2) + "\n"
    writers: dict[str, Callable[[Table], str]] = {"markdown": _markdown, "latex": _latex, "csv": _csv}
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n" if format == "latex" else ""
    return preamble + "\n".join(map(writers[format], tables))


def check_label(label: str) -> None:
    """A label goes into LaTeX as it is, so it is limited to characters that mean nothing there."""
    if not _LATEX_LABEL.fullmatch(label):
        raise EgoqaError(f"--label {label!r} can have only letters, digits and any of : . / _ -")


def show(tables: Sequence[Table], file: TextIO | None = None) -> None:
    """Print the tables. One too wide for the terminal continues below, with its key columns repeated."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console, JustifyMethod
    from rich.table import Table as Grid
    from rich.text import Text

    console = Console(file=file, markup=False, emoji=False, highlight=False)
    room = console.width

    def printable(text: str) -> str:
        return plain(text).encode(console.encoding, "backslashreplace").decode(console.encoding)

    def wrapped(text: str) -> str:
        """Between words only, so that a path or a model's name can be copied."""
        hang = "  " * text.startswith("- ")
        return fill(printable(text), room, subsequent_indent=hang, break_long_words=False, break_on_hyphens=False)

    def width(parts: Sequence[str]) -> int:
        return max([1, *map(cell_len, parts)])

    def narrowest(header: str, cells: Sequence[str], wrap_above: float) -> int:
        """Text wraps between words, and only once it is longer than `wrap_above`."""
        words = [word for text in (header, *cells) for word in text.split()]
        return max(width(words), int(min(width([part for text in cells for part in text.split("\n")]), wrap_above)))

    for position, table in enumerate(tables):
        if position:
            console.print()
        if table.title:
            console.print(Text(wrapped(table.title), "bold"), soft_wrap=True)
        numeric = table.numeric
        lines = [[printable(text) for text in row] for row in [table.columns, *table.texts]]
        columns = list(zip(*lines, strict=True))
        natural = [width([part for text in column for part in text.split("\n")]) for column in columns]
        # Numbers never wrap. Text wraps more tightly where that saves splitting the table.
        roomy, tight = (
            [narrowest(head, cells, math.inf if numeric[i] else limit) for i, (head, *cells) in enumerate(columns)]
            for limit in (room // 3, room // 5)
        )
        least = min(roomy, tight, key=lambda widths: len(_blocks(widths, room, table.keys)))
        for number, block in enumerate(_blocks(least, room, table.keys)):
            widths = _widen({index: least[index] for index in block}, natural, room)
            grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
            for index in block:
                justify: JustifyMethod = "right" if numeric[index] else "left"
                grid.add_column(Text(lines[0][index]), justify=justify, width=widths[index], overflow="fold")
            for line, row in zip(lines[1:], table.rows, strict=True):
                grid.add_row(*(Text.assemble((line[index], _TERMINAL_RANKS[_rank(row[index])])) for index in block))
            if number:
                console.print()
            # If even two columns do not fit, let the line run over: rich would otherwise cut them.
            console.width = max(room, sum(widths.values()) + _GAP * len(block))
            console.print(grid)
            console.width = room
        for note in table.notes:
            console.print(Text(wrapped(note), "dim" if table.columns else ""), soft_wrap=True)


def fits(table: Table) -> bool:
    """Whether the terminal has room for each row on one line."""
    widths = [max(map(len, column)) for column in zip(table.columns, *table.texts, strict=True)]
    return sum(widths) + _GAP * (len(widths) - 1) <= shutil.get_terminal_size().columns


def _blocks(widths: list[int], room: int, keys: int) -> list[list[int]]:
    """Column numbers, in consecutive blocks that each fit and begin with the key columns."""
    blocks = [[*range(keys)]] if widths else []
    for index in range(keys, len(widths)):
        if len(blocks[-1]) > keys and sum(widths[i] + _GAP for i in blocks[-1]) + widths[index] > room:
            blocks.append([*range(keys)])
        blocks[-1].append(index)
    return blocks


def _widen(widths: dict[int, int], natural: list[int], room: int) -> dict[int, int]:
    """Give the spare room to wrapped columns, first to those that need least to fit on one line."""
    spare = max(0, room - sum(widths.values()) - _GAP * (len(widths) - 1))
    wider = dict(widths)
    for done, index in enumerate(sorted(widths, key=lambda i: natural[i] - widths[i])):
        extra = min(natural[index] - widths[index], spare // (len(widths) - done))
        wider[index] += extra
        spare -= extra
    return wider


def _value(cell: str | Cell) -> str | float | None:
    if isinstance(cell, str):
        return cell
    return cell.value if cell.value is not None and math.isfinite(cell.value) else None


def _rank(cell: str | Cell) -> str | None:
    return cell.rank if isinstance(cell, Cell) else None


def _marked_up(table: Table, escape: Callable[[str], str], ranks: Mapping[str | None, str]) -> list[list[str]]:
    """The rows' text, escaped, with the best and the second best in their markup."""
    return [
        [ranks[_rank(cell)].format(escape(text)) for cell, text in zip(row, texts, strict=True)]
        for row, texts in zip(table.rows, table.texts, strict=True)
    ]


def _one_line(text: str) -> str:
    return plain(text).replace("\n", " ").strip()


def _json(table: Table) -> dict[str, object]:
    rows = [[_value(cell) for cell in row] for row in table.rows]
    return {"title": table.title, "columns": table.columns, "rows": rows, "notes": table.notes}


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    def paragraph(text: str) -> str:
        # At the start of a line, these would open a list or draw a rule.
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", escape(text))

    rule = line(["---:" if numeric else ":---" for numeric in table.numeric])
    header, *rows = map(line, [[*map(escape, table.columns)], *_marked_up(table, escape, _MARKDOWN_RANKS)])
    title = [f"### {escape(table.title)}"] if table.title else []
    return "\n\n".join([*title, "\n".join([header, rule, *rows]), *map(paragraph, table.notes)]) + "\n"


def _latex_text(text: str) -> str:
    text = re.sub(r"-(?=-)", "-\0", _one_line(text)).translate(_LATEX).replace("\0", "{}")  # keep --flag's hyphens
    return "{}" + text if text.startswith("(") else text


def _latex(table: Table) -> str:
    """A float cannot break across pages, so a long table becomes several. The last one has the notes."""
    check_label(table.label)
    first, *rest = [table.rows[start : start + _LATEX_ROWS] for start in range(0, len(table.rows) or 1, _LATEX_ROWS)]
    parts = [replace(table, rows=first, notes=[])]
    parts += [Table(f"{table.title} (continued)".strip(), table.columns, rows) for rows in rest]
    parts[-1] = replace(parts[-1], notes=table.notes)
    return "\n".join(map(_latex_float, parts))


def _latex_float(table: Table) -> str:
    cells = [[*map(_latex_text, table.columns)], *_marked_up(table, _latex_text, _LATEX_RANKS)]
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    characters = sum(max(map(len, column)) + _GAP for column in zip(table.columns, *table.texts, strict=True))
    environment = "table*" if characters > _LATEX_COLUMN else "table"  # on a page of two columns, table* takes both
    lines = [rf"\begin{{{environment}}}", r"\centering"]
    if table.title:
        lines.append(rf"\caption{{{_latex_text(table.title)}}}")
    if table.label:
        lines.append(rf"\label{{{table.label}}}")
    lines += [
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks it only if it is too wide
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
    ]
    if table.notes:
        lines += [r"\par\smallskip\footnotesize\raggedright", *map(_latex_text, table.notes), r"\par"]
    return "\n".join([*lines, rf"\end{{{environment}}}"]) + "\n"


def _csv(table: Table) -> str:
    def field(cell: str | Cell) -> str | float | None:
        value = _value(cell)
        if not isinstance(value, str):
            return value
        text = _one_line(value)
        if _NEGATIVE_NUMBER.fullmatch(text):
            return text
        # Where the list separator is a semicolon, a spreadsheet starts a new cell there.
        return re.sub(r"""(^|;)(?=[\s"]*[-=+@＝＋－＠])""", r"\1'", text)

    title = [[table.title]] if table.title else []
    rows: list[Sequence[str | Cell]] = [*title, table.columns, *table.rows, *([note] for note in table.notes)]
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([field(cell) for cell in row] for row in rows)
    return out.getvalue()
