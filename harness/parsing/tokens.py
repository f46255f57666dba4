"""Words, numbers and punctuation, each with a key under which different spellings are equal."""

import re
from functools import lru_cache
from typing import NamedTuple

HYPHEN = "_"  # a hyphen inside a compound, such as "C-arm", as opposed to a dash

_NUMBER = r"(?:\d++(?:[.:]\d++|,\d{3}\b)*+|(?<![\w.])\.\d++)"
_SECONDS = r"(?:[ -]?(?:seconds?|secs?|s)\b)"
_TOKEN = re.compile(
    rf"""(?P<low>{_NUMBER})(?P<unit>{_SECONDS})?
         (?:(?:[ ]?[-~][ ]?|[ ]to[ ])(?P<high>{_NUMBER})(?P<last_unit>{_SECONDS})?)?
        | (?P<hyphen>(?<=\w)-(?=\w)) | (?:[a-z]\.){{2,3}}(?!\w)
        | [\u4e00-\u9fff]+ | [^\W\u4e00-\u9fff]+(?:'\w+)? | \n\s* | \S""",
    re.I | re.X,
)
_SPELLED_OUT = [
    (re.compile(r"\b(?:can't|cannot)\b", re.I), "can not"),
    (re.compile(r"n't\b"), " not"),
    (re.compile(r"\b(it|that|there|answer|here)'s\b", re.I), r"\1 is"),
    (re.compile(r"\b(I|[Ww]e)'(?:d|ll)\b"), r"\1 would"),
    (re.compile(r"\bI'm\b"), "I am"),
    (re.compile(r"(between [\d.]{1,9} ?s?) and (?=\d)"), r"\1 to "),
]
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten
    eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"""
_SAME = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
_SAME |= {"centre": "center", "upper": "top", "lower": "bottom", "grey": "gray", "&": "and"}
_ENDING = re.compile(r"(?<=\w\w)(?:ing|(?<=\w\w\w)ed|es|(?<!s)s|(?<=\w\w\w)e)$|(?<=^us)ed?$")


class Token(NamedTuple):
    text: str
    key: str
    glued: bool = False  # no space stands before it
    timed: bool = False  # a number of seconds

    @property
    def is_word(self) -> bool:
        return self.text[-1:].isalnum()


def tokenize(text: str) -> list[Token]:
    for contraction, words in _SPELLED_OUT:
        text = contraction.sub(words, text)
    tokens = []
    for match in _TOKEN.finditer(text):
        glued = match.start() > 0 and not text[match.start() - 1].isspace()
        if match["low"]:  # a range is one token, so that neither end passes for an option
            key = "-".join(_number(end) for end in (match["low"], match["high"]) if end)
            tokens.append(Token(key, key, glued, bool(match["unit"] or match["last_unit"])))
        else:
            word = HYPHEN if match["hyphen"] else match[0].strip() or "\n"
            tokens.append(Token(word, _SAME.get(lower := word.lower()) or _stem(lower), glued))
    return tokens


def at(tokens: list[Token], index: int) -> Token:
    """The token, or a line break beyond either end."""
    return tokens[index] if 0 <= index < len(tokens) else Token("\n", "\n")


def between(tokens: list[Token], start: int, end: int) -> str:
    return " ".join(at(tokens, index).text for index in range(start, end))


def _number(text: str) -> str:
    text = text.replace(",", "")
    if text.count(".") == 1:
        return ("0" + text if text.startswith(".") else text).rstrip("0").rstrip(".")
    return text


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    """Enough to equate "curves left" with "Curve left", and "spinning" with "Spin"."""
    if len(word) <= 2 or not word.isalpha():
        return word
    root = _ENDING.sub("", word)
    return root[:-1] if len(root) > 3 and root[-1] == root[-2] else root
