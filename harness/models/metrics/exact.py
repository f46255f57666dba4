"""Exact match, which needs none of the metrics' libraries."""

import regex

from egoqa.harness.models.metrics.words import WORD, plain

_ARTICLES = frozenset({"a", "an", "the"})
_SPELLINGS = str.maketrans("−–⁄", "--/", "'’")
_THOUSANDS = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_BARE_POINT = regex.compile(r"(?<![\w.])\.(?=\d)")
_MINUS = r"(?<![\p{LC}\d%°)-])-(?=\p{Sc}?\d)"  # not the hyphen of "3-4" or "covid-19"
# A point or a stroke between digits belongs to its number: "1.5" is neither "15" nor "1 5".
_WORD = regex.compile(rf"{_MINUS}|\d+(?:[./]\d+)+|{WORD}", regex.V1)


def exact_match(reference: str, prediction: str) -> bool:
    """Equal but for case, punctuation, spacing and articles. An empty prediction matches nothing."""
    return bool(prediction.strip()) and _words(reference) == _words(prediction)


def _words(text: str) -> list[str]:
    text = plain(text)
    numbers = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text.translate(_SPELLINGS))
    words: list[str] = _WORD.findall(_BARE_POINT.sub("0.", numbers))
    # The last word is no article, as in "gate A". An answer such as "+" would be empty, and equal to any other such.
    return [word for word in words[:-1] if word not in _ARTICLES] + words[-1:] or text.split()
