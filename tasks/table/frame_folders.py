"""Which files of a folder are a clip's frames, and in what order."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from egoqa.harness.data.cells import BadCell
from egoqa.harness.data.clip_names import MEDIA_SUFFIXES, bare_name, is_image
from egoqa.tasks.table.layout import LAYOUT_FILE

_DOTTED = re.compile(r"([a-z]?)([0-9]+)\.([0-9]+)")
_CHOOSE = f'move the others, or name the files to show in {LAYOUT_FILE}, as in `frames = "*-rgb.png"`'


def entries(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (OSError, ValueError):
        return []


def frames_in(folder: str, pattern: str | None) -> tuple[list[str], list[str]]:
    """The paths of the folder's frames in order, or of its one video; and the paths of all else. Raises `BadCell`."""
    names = entries(folder)
    media = [
        n for n in names if n.lower().endswith(MEDIA_SUFFIXES) and fnmatchcase(n.lower(), (pattern or "*").lower())
    ]
    if not media:
        raise BadCell(f"the folder {folder} holds no images" + (f" that match {pattern}" if pattern else ""))
    if pair := _of_two_series(media, chosen=bool(pattern)):
        raise BadCell(f"the folder {folder} holds both {pair[0]} and {pair[1]}, which are not one series; {_CHOOSE}")
    others = sorted(set(names).difference(media))
    return [os.path.join(folder, n) for n in _in_order(media, folder)], [os.path.join(folder, n) for n in others]


def _of_two_series(names: Sequence[str], chosen: bool) -> tuple[str, str] | None:
    """Two files that cannot both be frames of one clip. Those that a pattern has `chosen` may have any names."""
    if len(names) > 1 and (video := next((name for name in names if not is_image(name)), None)):
        return video, next(name for name in names if name != video)
    stems = {name: bare_name(name).casefold() for name in names}
    by_numbers: dict[object, str] = {}
    for name, stem in stems.items():
        if (first := by_numbers.setdefault(tuple(re.findall("[0-9]+", stem)) or stem, name)) != name:
            return first, name
    forms = {name: re.sub("[0-9]+(?:[.][0-9]+)?", "/", stem) for name, stem in stems.items()}
    if max(Counter(forms.values()).values()) == 1:  # each has words of its own, as in 1-open.jpg and 2-pour.jpg
        forms = {name: str("/" in form) for name, form in forms.items()}
    odd = next((name for name in names if forms[name] != forms[names[0]]), None)
    return (names[0], odd) if odd and not chosen else None


def _in_order(names: Sequence[str], folder: str) -> list[str]:
    """By their numbers. A dot may start a counter, as in take1.2 and take1.10, or decimals, as in 1.25 and 1.5."""

    def by(number: str) -> list[str]:
        def key(name: str) -> list[str | float]:
            parts = re.split(f"({number})", bare_name(name).casefold())
            return [float(part) if position % 2 else part for position, part in enumerate(parts)]

        return sorted(names, key=key)

    counted = by("[0-9]+")
    dotted = [found for name in names for found in _DOTTED.findall(bare_name(name).casefold())]
    if not dotted or (timed := by(r"[0-9]+(?:\.[0-9]+)?")) == counted:
        return counted
    letters, wholes, tails = map(set, zip(*dotted, strict=True))
    if any(len(tail) > 1 and tail.endswith("0") for tail in tails):  # no program writes both 1.2 and 1.10 for times
        return counted if len(set(map(len, tails))) > 1 else timed
    if "" not in letters and len(wholes) == 1 and "0" not in wholes:
        return counted
    if "0" in wholes or any(tail.startswith("0") for tail in tails) or ("" in letters and len(wholes) > 1):
        return timed
    one, other = next(pair for pair in zip(counted, timed, strict=True) if pair[0] != pair[1])
    raise BadCell(
        f"in the folder {folder}, either {one} or {other} could come first; give all their numbers the same length"
    )
