"""Which files of a folder are a clip's frames, and in what order."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby, pairwise
from typing import NamedTuple

from egoqa.errors import BadCell
from egoqa.harness.core.files import names_in
from egoqa.harness.data.clip_names import MEDIA_SUFFIXES, bare_name, is_image

_COUNTER, _DECIMAL = "[0-9]+", r"[0-9]+(?:\.[0-9]+)?"
_DOTTED = re.compile(r"([a-z]?)([0-9]+)\.([0-9]+)")
_NUMBER = re.compile(f"([a-z]*){_DECIMAL}")


class FolderFrames(NamedTuple):
    shown: list[str]  # the paths of the frames in order, or of the folder's one video
    unused: list[str]
    doubt: str | None  # why `shown` may be wrong, and so must not go to a model


def frames_in(folder: str, pattern: str | None, advice: str) -> FolderFrames:
    """`advice` says how to choose between two series. Raises `BadCell` if there is nothing to show."""
    names, wanted = names_in(folder), (pattern or "*").lower()
    media = [name for name in names if name.lower().endswith(MEDIA_SUFFIXES) and fnmatchcase(name.lower(), wanted)]
    if not media:
        raise BadCell(f"the folder {folder} holds no images" + (f" that match {pattern}" if pattern else ""))
    counted = _sorted(media, _COUNTER)
    timed = _sorted(media, _DECIMAL) if any(map(_DOTTED.search, media)) else counted
    ordered, doubt = counted if counted == timed else _by_dotted_numbers(counted, timed), None
    if pair := _of_two_series(counted, chosen=bool(pattern)):
        doubt = f"the folder {folder} holds both {pair[0]} and {pair[1]}, which may not be one series; {advice}"
    elif not ordered:
        one, other = next(pair for pair in zip(counted, timed, strict=True) if pair[0] != pair[1])
        doubt = f"in the folder {folder}, either {one} or {other} could come first; give their numbers the same length"
    shown = [*filter(is_image, ordered or timed)] or media[:1]
    unused = sorted(set(names).difference(shown))
    return FolderFrames([os.path.join(folder, n) for n in shown], [os.path.join(folder, n) for n in unused], doubt)


def _stem(name: str) -> str:
    return bare_name(name).casefold()


def _sorted(names: Sequence[str], number: str) -> list[str]:
    def key(name: str) -> list[str | float]:
        parts = re.split(f"({number})", _stem(name))
        return [float(part) if position % 2 else part for position, part in enumerate(parts)]

    return sorted(names, key=key)


def _of_two_series(names: Sequence[str], chosen: bool) -> tuple[str, str] | None:
    """Two files that may not both be frames of one clip. Those that a pattern has `chosen` may have any words."""
    if len(names) > 1 and (video := next((name for name in names if not is_image(name)), None)):
        return video, next(name for name in names if name != video)
    stems = [*map(_stem, names)]
    by_numbers: dict[object, str] = {}
    for name, stem in zip(names, stems, strict=True):
        if (first := by_numbers.setdefault(tuple(re.findall(_COUNTER, stem)) or stem, name)) != name:
            return first, name
    # A name's form is all but its numbers. A word's number that several files have, as in cam1, is part of the form.
    uses = Counter(found[0] for stem in stems for found in _NUMBER.finditer(stem) if len(found[1]) > 1)
    forms = [_NUMBER.sub(lambda found: found[0] if uses[found[0]] > 1 else f"{found[1]}/", stem) for stem in stems]
    # As in 1-open.jpg, 2-open.jpg and 3-pour.jpg, where no words come back once others have followed.
    steps = all(form.startswith("/") for form in forms) and len([*groupby(forms)]) == len(set(forms))
    if chosen or steps or not any(re.search(_COUNTER, stem) for stem in stems):
        return None
    return next(((names[0], name) for name, form in zip(names, forms, strict=True) if form != forms[0]), None)


def _by_dotted_numbers(counted: list[str], timed: list[str]) -> list[str] | None:
    """The order that fits, or None if both could. A dot starts a counter in take1.10, and decimals in 1.25."""
    dotted = [_DOTTED.findall(_stem(name)) for name in counted]
    if len(set(map(len, dotted))) > 1:
        return timed  # only a whole second is written without its dot
    found = Counter(number for numbers in dotted for number in set(numbers))
    varying = [number for number, count in found.items() if count < len(counted)]  # so not a date or a version
    letters, wholes, tails = ({number[part] for number in varying} for part in range(3))
    if any(len(tail) > 1 and tail.endswith("0") for tail in tails) and len(set(map(len, tails))) > 1:
        return counted  # no program writes both 1.2 and 1.10 for times
    if any(len(tail) > 1 and tail.startswith("0") for tail in tails) or (len(wholes) > 1 and letters == {""}):
        return timed
    if len(wholes) == 1 and _is_even([int(tail) for tail in tails]):
        return counted
    return timed if _is_even([float(f"{whole}.{tail}") for _, whole, tail in varying]) else None


def _is_even(numbers: Sequence[float]) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(sorted(numbers))]
    return len(gaps) > 1 and max(gaps) <= 1.1 * min(gaps)
