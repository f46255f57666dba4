"""Which of a table's columns holds what."""

import re

from msgspec.structs import asdict

from egoqa.errors import EgoqaError
from egoqa.harness.data.cells import column_name
from egoqa.harness.data.choices import lettered_columns, split_label
from egoqa.harness.data.tables import DataTable
from egoqa.tasks.table.layout import LAYOUT_FILE, Columns

ADVICE = f"rename the column, or give its name under [columns] in {LAYOUT_FILE}"

Roles = dict[str, list[str]]
"""For each field of `Columns`, the table's columns that hold it. Only `options` and `answer` can have several."""

_LIKE_AN_OPTION = re.compile(r".*(?:option|choice|candidate|distractor|wrong).*|(?:a|opt|ans|answer)?_?\d")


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
