"""Failures that the user can act on. The command line prints them without a traceback."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

_CASES_SHOWN = 3
# What two cases of one mistake differ in: the file, the row or question, quoted values, numbers and file names.
_PARTICULARS = (
    r"^.*?: |\b(row|line|question|id) [^:]*: | \(question .*\)$|(?<!\w)('.*?('(?!\w)|$)|\".*?\")"
    r"|\b(id|folder) \w\S*|(?<!\S)\S*?(\d|/|\w\.\w)\S*"
)


class EgoqaError(Exception):
    """The message names the cause and, where there is one, the file and the fix."""


def by_kind(problems: Sequence[str], more: str, shown: int = 20) -> list[str]:
    """Lines with the first few cases of each kind of problem, and its count. `more` says how to see the rest."""
    kinds: dict[str, list[str]] = {}
    for problem in problems:
        kinds.setdefault(re.sub(_PARTICULARS, "", problem), []).append(problem)
    lines, groups = [], list(kinds.values())
    for cases in groups[:shown]:
        rest = f"... and {len(cases) - _CASES_SHOWN:,} more like these, {len(cases):,} in all{more}"
        lines += cases if len(cases) <= _CASES_SHOWN + 1 else [*cases[:_CASES_SHOWN], rest]
    if others := sum(map(len, groups[shown:])):
        lines.append(f"... and {others:,} more{more}")
    return lines


class InputError(EgoqaError):
    """One or more faults in the user's files, found in one pass."""

    def __init__(
        self,
        problems: Sequence[str],
        shown: int = 20,
        more: str = "; `egoqa data check TASK --data DIR --all` lists them",
        advice: str = "",
    ) -> None:
        self.problems = list(problems)
        lines = by_kind(self.problems, more, shown)
        listing = lines[0] if len(lines) == 1 else "\n  ".join([f"{len(self.problems)} problems:", *lines])
        super().__init__(f"{listing}\n{advice}".strip())


class BadCell(Exception):
    """A fault in one row of a user's file. `noted_in` adds the file and the row."""


@contextmanager
def noted_in(problems: list[str], row: str) -> Iterator[None]:
    """A `BadCell` ends the block, and is added to `problems` behind the name of its file and row."""
    try:
        yield
    except BadCell as error:
        problems.append(f"{row}: {error}")


class NotFound(EgoqaError):
    """A part of the data is absent, which is not the same as damaged."""


class NoSplit(NotFound):
    """The data does not include this split, which many users will never need."""


class Stopped(EgoqaError):
    """No further call can be made now. What is finished is kept, and the same command resumes."""


class Unavailable(EgoqaError):
    """Something that this step needs is not installed or cannot be fetched."""


def require(extra: str, *modules: str) -> None:
    """Name the install command unless all the modules are present. Imports none of them."""
    for module in modules:
        if find_spec(module) is None:
            commands = f'pip install ".[{extra}]" in a clone of egoqa, or pip install "egoqa[{extra}] @ git+URL"'
            raise Unavailable(f"{module} is not installed. Run {commands}")
