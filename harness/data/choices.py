"""Options as tables list them, and the ways in which a cell names one of them."""

import re
from collections.abc import Sequence
from typing import Literal

from egoqa.errors import EgoqaError
from egoqa.harness.core.sample import LETTERS
from egoqa.harness.data.cells import BadCell, as_literal, as_text, folded

Form = Literal["letter", "text", "from-0", "from-1"]

_LABELLED = re.compile(r"\(?([A-Za-z])(?:\s?[.:)](?:\s+(.*))?)?", re.DOTALL)
_LETTERED = re.compile(r"(?:(?:option|choice)_?)?([a-z])")
_LAST_LIKELY_OPTION = "H"  # columns such as x and y are something else
_WHOLE_NUMBER = re.compile(r"(-?\d{1,9})(?:\.00?)?", re.ASCII)


def split_label(text: str) -> tuple[str | None, str]:
    """The letter and the rest of "B: a knife", "(b)" or "B". "C is cooking" has no letter."""
    found = _LABELLED.fullmatch(text)
    return (found[1].upper(), found[2] or "") if found else (None, text)


def without_labels(options: Sequence[str]) -> tuple[str, ...]:
    """The options without their letters, if each has its own in front of a text."""
    parts = [split_label(option) for option in options]
    labelled = all(letter == own and rest for (letter, rest), own in zip(parts, LETTERS, strict=False))
    return tuple(rest for _, rest in parts) if labelled else tuple(options)


def listed_options(value: object) -> list[str]:
    """From one cell that has them all: a list, or an object with the keys A, B and so on."""
    listed = as_literal(value)
    if isinstance(listed, dict) and sorted(str(key).upper() for key in listed) == list(LETTERS[: len(listed)]):
        listed = [listed[key] for key in sorted(listed, key=str.upper)]
    if not isinstance(listed, list | tuple):
        raise BadCell(f'it must be a list such as ["a whisk", "a knife"], not {value!r:.40}')
    return [as_text(option) for option in listed]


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


def whole_number(text: str) -> int | None:
    found = _WHOLE_NUMBER.fullmatch(text)
    return int(found[1]) if found else None


def named_by(text: str, options: Sequence[str], form: Form) -> list[str]:
    """The letters of the options that the text names in this form. There are several where options repeat."""
    lettered = dict(zip(LETTERS, options, strict=False))
    if form == "text":
        exact = [letter for letter, option in lettered.items() if option == text]
        return exact or [letter for letter, option in lettered.items() if _plain(option) == _plain(text)]
    if form == "letter":
        letter, rest = split_label(text)
        return [letter] if letter in lettered and (not rest or _plain(rest) == _plain(lettered[letter])) else []
    number, first = whole_number(text), 1 if form == "from-1" else 0
    return [letter for position, letter in enumerate(lettered, first) if position == number]


def _plain(text: str) -> str:
    number = whole_number(text)
    return folded(text) if number is None else str(number)
