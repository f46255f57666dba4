"""Options that refer to other options, such as "Both A and B" and "None of the above".

A letter alone proves nothing: in Ego4D's texts, C is the camera wearer, other letters are people, and A is an article.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from egoqa.harness.core.sample import LETTERS

_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_COUNTS = ("one", "two", "three", "four", "five")
_NOUN = r"(?:option|choice|answer|alternative|statement)s?"
_COUNT = "|".join(_COUNTS)

_ALL = r"\b(?:all|none|both|neither|either|any)"
_UP = r"above(?:[- ](?:mentioned|listed))?|aforementioned|foregoing"
# The named group that matches is the part of the text that stands for other options.
_SIDE = re.compile(
    rf"(?:{_ALL}|\b(?:{_COUNT}|some|combination|mix))(?: (?:{_COUNT}))? of (?P<a>the (?:{_UP}|below)(?: {_NOUN})?)\b"
    rf"|{_ALL}(?: (?:{_COUNT}))?(?: of)? (?P<b>(?:the )?(?:{_NOUN} )?(?:(?:listed|mentioned|given) )?"
    rf"(?:{_UP}|below|previous|preceding|following)(?: (?:{_COUNT}))?(?: {_NOUN}| ones)?)(?=\W*$| (?:is|are)\b)"
    rf"|{_ALL} of (?P<anywhere>(?:these|the others)(?=\W*$| (?:is|are)\b)|(?:the|these) (?:other |given )?{_NOUN}\b)"
    rf"|(?P<c>(?:\bthe (?:{_UP})|\b(?:them|those|listed|mentioned|everything) above)(?=\W*$)"
    r"|(?<=both )the above|(?<=all )the above"
    r"|^(?:以上|上述|上記)|l[ao]s anteriores|ci-dessus|oben genannten|\w*(?:вышеперечисленн|вышеуказанн)\w+)",
    re.IGNORECASE,
)
# A place, as in "the first two", or a letter or number, as in "option (b)" and "A-C".
_NAME = re.compile(
    rf"(?:\bthe )?\b(?P<place>{'|'.join(_ORDINALS)}|last|previous|preceding|above)\b(?: (?P<count>{_COUNT})\b)?"
    rf"(?P<after> {_NOUN}\b)?"
    rf"|(?P<before>\b{_NOUN} )?(?<![\w'/])\(?(?P<sign>[a-z1-9])"
    r"(?: ?(?:-|to|through) ?\(?(?P<to>[a-z1-9]))?\)?(?![\w'/])",
    re.IGNORECASE | re.ASCII,
)
_AND = r"and|or|nor|then|y|et|und|и|和|与|或|及"
_BETWEEN = re.compile(rf" ?(?:[,&+/、]|,? ?(?:{_AND})) ?", re.IGNORECASE)
# The words that can stand around names without adding content of their own.
_GLUE = re.compile(
    rf"{_AND}|{_NOUN}|both|neither|either|all|any|none|only|not|but|except|same|as|of|the|is|are|correct|incorrect"
    r"|true|false|right|wrong|together|followed|by|in|that|order|at|time|above|[都均]?(?:正确|对)",
    re.IGNORECASE,
)
_EVEN_ONE = re.compile(rf"{_NOUN}|same as|except|all but|^(?:only|not) [abd-z]\b|^[abd-z] only", re.IGNORECASE)


class Reference(NamedTuple):
    """Words in one option that stand for other options."""

    words: tuple[int, int]  # where they are in the option's text
    targets: tuple[int, ...]
    by: Literal["name", "side", "neither"]  # as in "A and B", "none of the above" and "none of these"


@lru_cache(maxsize=256)
def references(options: tuple[str, ...]) -> list[list[Reference]]:
    """Those of each option, in the order of its text."""
    options = _single_spaced(options)
    named = [_by_name(options, own) for own in range(len(options))]
    # Where option A is "A and B", letters are the question's own labels.
    if any(own in reference.targets for own, found in enumerate(named) for reference in found):
        named = [[] for _ in options]
    sides = [[*_by_side(options, own)] for own in range(len(options))]
    # "Any of the above except B" has both kinds. In "both the above two", they are the same words.
    return [
        [*side, *(name for name in found if all(name.words[0] >= one.words[1] for one in side))]
        for side, found in zip(sides, named, strict=True)
    ]


def movable(options: tuple[str, ...]) -> list[list[int]]:
    """The sets of positions within which options can change places without changing what any of them means."""
    found = [(own, reference) for own, own_references in enumerate(references(options)) for reference in own_references]
    walls = {own for own, reference in found if reference.by == "side"}
    fixed = walls.union(*({own, *reference.targets} for own, reference in found if reference.by == "name"))
    sets: dict[int, list[int]] = {}
    for position in range(len(options)):
        if position not in fixed:
            sets.setdefault(sum(wall < position for wall in walls), []).append(position)
    return [*sets.values()]


def meanings(options: tuple[str, ...]) -> dict[str, str]:
    """For each option that refers to others, its text with theirs in place of the reference."""
    texts, found = [*_single_spaced(options)], references(options)
    for own in range(len(options)):
        for (start, end), targets, by in reversed(found[own]):
            # "None of the above" says nothing more for taking in "Both A and B".
            quoted = sorted(f"'{texts[target]}'" for target in targets if by == "name" or not found[target])
            texts[own] = texts[own][:start] + (", ".join(quoted) or texts[own][start:end]) + texts[own][end:]
    return {options[own]: text for own, text in enumerate(texts) if found[own]}


def _single_spaced(options: Sequence[str]) -> tuple[str, ...]:
    return tuple(" ".join(text.split()) for text in options)


def _by_side(options: Sequence[str], own: int) -> Iterator[Reference]:
    if found := _SIDE.search(options[own]):
        part, before, after = found.lastgroup or 0, range(own), range(own + 1, len(options))
        if part == "anywhere":
            yield Reference(found.span(part), (*before, *after), "neither")
        else:
            down = re.search("below|following", found[part], re.IGNORECASE)
            yield Reference(found.span(part), (*(after if down else before),), "side")


def _by_name(options: Sequence[str], own: int) -> list[Reference]:
    """An option that consists of little but names needs less proof than a sentence does."""
    text = options[own]
    found = [(name, _targets(name, own, len(options))) for name in _NAME.finditer(text)]
    targets = {name: those for name, those in found if those and those[0] >= 0 and those[-1] < len(options)}
    names = [*targets]
    rest = _NAME.sub(lambda name: " " if name.span() in map(re.Match.span, names) else name[0], text)
    if all(map(_GLUE.fullmatch, re.findall(r"\w+", rest))):
        several = sum(map(len, targets.values())) > 1
        if any((name["sign"] or "").isdigit() for name in names):  # "1 and 2" may be counts, or the question's labels
            several &= bool(re.match(_ALL, text, re.IGNORECASE)) and not re.search(r"\d", options[0])
        chosen = names if several or _EVEN_ONE.search(text) else []
    else:
        chosen = [name for run in _runs(text, names) if _is_list_of_options(text, run, options) for name in run]
    return [Reference(name.span(), targets[name], "name") for name in chosen]


def _targets(name: re.Match[str], own: int, size: int) -> tuple[int, ...]:
    if name["sign"]:
        first, last = (
            int(sign) - 1 if sign.isdigit() else LETTERS.index(sign.upper())
            for sign in (name["sign"], name["to"] or name["sign"])
        )
        return (*range(first, last + 1),)
    place, count = name["place"].lower(), _COUNTS.index((name["count"] or "one").lower()) + 1
    if place in _ORDINALS:
        return (*range(_ORDINALS.index(place), _ORDINALS.index(place) + count),)
    end = size if place == "last" and own < size - 1 else own
    return (*range(end - count, end),) if place != "above" or count > 1 else ()


def _runs(text: str, names: Sequence[re.Match[str]]) -> list[list[re.Match[str]]]:
    """The names, in lists such as "A, B and C"."""
    runs: list[list[re.Match[str]]] = []
    for name in names:
        if runs and _BETWEEN.fullmatch(text[runs[-1][-1].end() : name.start()]):
            runs[-1].append(name)
        else:
            runs.append([name])
    return runs


def _is_list_of_options(text: str, run: Sequence[re.Match[str]], options: Sequence[str]) -> bool:
    """For names inside a longer sentence, where they may as well be people or things."""
    signs = [name["sign"] or "" for name in run]
    if "option" in (run[0]["before"] or run[-1]["after"] or "").lower():
        return signs != ["a"] or "(" in run[0][0]
    if len(run) < 2 or signs != sorted(signs) or not all(map(str.isalpha, signs)):
        return False
    if all(name[0].startswith("(") for name in run):
        return True
    lead = text[: run[0].start()].lower().split()
    if not "".join(signs).isupper():
        return False
    if lead:
        return lead[-1] in ("both", "neither", "either")
    return not any(re.search(r"\bC\b", option) for option in options)
