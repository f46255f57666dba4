"""Reading a predictions file from any source."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core import limits
from egoqa.harness.core.files import decode, parse_json_or_lines, read_bytes
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.harness.data.cells import BadCell, column_name, folded, is_blank
from egoqa.harness.data.predictions.matching import IDS, match_rows
from egoqa.harness.data.predictions.own_options import OwnOptions
from egoqa.harness.data.tables import GRIDS, DataTable, Row, from_json, is_measurement, read_data_table

# `answer` comes last: files that have one of the others keep the reference in it.
_PREDICTIONS = ("prediction", "pred_answer", "pred", "pred_choice", "answer")
# Any other column beside `answer` could hold the predictions, under a name that nobody can foresee.
_ASIDES = (
    *("dataset", "domain", "category", "primary_category", "type", "question_type", "video_id", "model", "method"),
    *("confidence", "reason", "reasoning", "rationale", "explanation", "note", "notes", "comment"),
)
_ORDER = re.compile("order|perm|shuffle")
_MOST = 0.75  # of the rows


class Prediction(NamedTuple):
    place: str  # of its row, for messages
    text: str
    options: tuple[str, ...] = ()  # in the order in which the other system saw them, if its file lists them


def read_predictions(
    path: Path, task: Task, everything: Sequence[Sample], column: str | None, source: Source
) -> dict[str, Prediction]:
    """By question id. Rows may be about the questions of `everything` and those that `source` has dropped."""
    table = _table(path)
    if not table.rows:
        raise EgoqaError(f"{table.name}: the file holds no predictions")
    # One column for the whole file: where a row lacks its prediction, `answer` may well be the reference.
    column = _column(table, column)
    own = OwnOptions(table, [] if task.open_ended else [name for name in table.columns if name != column])
    matched = match_rows(table, column, task, everything, source, own)
    found: dict[str, Prediction] = {}
    problems = []
    for sample, row in matched.rows:
        if column not in row.cells:
            continue
        try:
            if not isinstance(value := row.cells[column], str | int | float | None):
                raise BadCell(f"id {sample.id}: the prediction must be text, not {value!r:.40}")
            text = "" if is_blank(value) else str(value).strip()
            options = own.of(row, sample.options) if text else ()
            first = found.setdefault(sample.id, Prediction(row.place, text, options))
            if (first.text.casefold(), first.options) != (text.casefold(), options):
                raise BadCell(f"id {sample.id} is repeated with different predictions")
        except BadCell as error:
            problems.append(f"{table.name}: {row.place}: {error}")
    if problems:
        raise InputError(problems, more="")
    if unused := [name for name in table.columns if name not in {column, *matched.columns, *own.used}]:
        if has_fixed_order(task) and not own.used:
            _refuse_unread_options(table, unused, matched.rows)
        source.remarks.append(f"These columns of {path.name} are not used: {', '.join(unused)}.")
    return found


def has_fixed_order(task: Task) -> bool:
    return not task.defaults.get("shuffles")


def _refuse_unread_options(table: DataTable, unused: Sequence[str], rows: Sequence[tuple[Sample, Row]]) -> None:
    """Other cells may show that the options were shuffled, without saying which letter each one had."""
    columns, listing, shuffled = [name for name in unused if name not in ("answer", *_ASIDES)], 0, []
    for sample, row in rows:
        cells = {name: folded(str(row.cells.get(name))) for name in columns}
        text, options = " ".join(cells.values()), [*map(folded, sample.options)]
        if columns and all(_end_of(option, text) for option in options):
            listing += 1
            if not _are_in_order(options, text):
                shuffled.append((row, [name for name in columns if any(_end_of(o, cells[name]) for o in options)]))
        for name in filter(_ORDER.search, columns):
            if (order := re.findall(r"\d+", cells[name])) != sorted(order) and len({*order}) == len(options):
                raise EgoqaError(f"{table.name}: {row.place}: {name} reorders the options; list them in `choices`")
    # A reply that mentions all the options does so in few rows, and mostly in their order.
    if listing >= _MOST * len(rows) and len(shuffled) > (1 - _MOST) * len(rows):
        row, names = shuffled[0]
        raise EgoqaError(
            f"{table.name}: {row.place}: the options are in {', '.join(names)}, in another order than the dataset's; "
            "if the predictions refer to it, list them in `choices`, or else remove that column"
        )


def _are_in_order(options: Sequence[str], text: str) -> bool:
    end = 0
    return all(end := _end_of(option, text, end) for option in options)


def _end_of(option: str, text: str, start: int = 0) -> int:
    """Where the option's first mention as whole words ends, or 0 if there is none."""
    while (found := text.find(option, start)) >= 0:
        start, end = found + 1, found + len(option)
        if not (text[found - 1 : found].isalnum() or text[end : end + 1].isalnum()):
            return end
    return 0


def _table(path: Path) -> DataTable:
    if path.suffix.lower() in GRIDS:
        return read_data_table(path, (*IDS, "question"))
    data, name = read_bytes(path), str(path)
    if data.startswith(b"PK"):
        data, name = _from_zip(data, path)
    content = parse_json_or_lines(decode(data, name), name)
    if isinstance(content, dict) and not any(isinstance(value, dict | list) for value in content.values()):
        content = {key: {"prediction": value} for key, value in content.items()}
    return from_json(content, name)


def _column(table: DataTable, asked: str | None) -> str:
    columns = set(table.columns)
    found = next((key for key in ([column_name(asked)] if asked else _PREDICTIONS) if key in columns), None)
    rivals = sorted(name for name in columns - {"answer", *IDS, *_ASIDES} if not is_measurement(table, name))
    if found is None or (found == "answer" and rivals and not asked):
        cause = f"beside `{rivals[0]}`, `answer` may be the reference" if found else "found no column of predictions"
        names = ", ".join(sorted(columns))
        raise EgoqaError(f"{table.name}: {cause}; name one of {names} with `egoqa score --column`")
    return found


def _from_zip(data: bytes, path: Path) -> tuple[bytes, str]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [m for m in archive.infolist() if PurePosixPath(m.filename).name == "predictions.json"]
            if len(members) != 1:
                raise EgoqaError(f"{path}: the zip must hold one predictions.json, and holds {len(members)}")
            if members[0].file_size > limits.TEXT_FILE_BYTES:
                raise EgoqaError(f"{path}: predictions.json is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB")
            with archive.open(members[0]) as member:
                return member.read(limits.TEXT_FILE_BYTES), f"{path}/{members[0].filename}"
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise EgoqaError(f"{path}: cannot read the zip: {error}") from None
