"""Reading a predictions file from any source."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from egoqa.errors import BadCell, EgoqaError, InputError
from egoqa.harness.core import limits
from egoqa.harness.core.files import decode, parse_json_or_lines, read_bytes
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task
from egoqa.harness.data.cells import column_name, is_blank
from egoqa.harness.data.predictions.matching import IDS, match_rows
from egoqa.harness.data.predictions.own_options import OwnOptions, refuse_reordered_options
from egoqa.harness.data.tables import GRIDS, DataTable, from_json, is_measurement, read_data_table

# `answer` comes last: files that have one of the others keep the reference in it.
_PREDICTIONS = ("prediction", "pred_answer", "pred", "pred_choice", "answer")
# Any other column beside `answer` could hold the predictions, under a name that nobody can foresee.
_ASIDES = (
    *("dataset", "domain", "category", "primary_category", "type", "question_type", "video_id", "model", "method"),
    *("confidence", "reason", "reasoning", "rationale", "explanation", "note", "notes", "comment"),
)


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
            refuse_reordered_options(table, [name for name in unused if name not in ("answer", *_ASIDES)], matched.rows)
        source.remarks.append(f"These columns of {path.name} are not used: {', '.join(unused)}.")
    return found


def has_fixed_order(task: Task) -> bool:
    return not task.defaults.get("shuffles")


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
