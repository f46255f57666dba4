"""What a question asks for, and the rules of QaEgo4Dv2, reconstructed from the paper's description.

Where a rule is unsure, it leaves the row.
"""

import re
from collections.abc import Callable

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_NUMBER = rf"\d+|{'|'.join(_NUMBERS)}|(?:thir|four|fif|six|seven|eigh|nine)teen|twenty"
_PREPOSITION = (
    "in|inside|into|on|onto|at|under|underneath|beneath|below|above|behind|beside|between|near|next to|outside"
)
# Only verbs that cannot name a thing: "drill", "saw", "paint" and "water" are good answers to "what".
_VERBS = frozenset(
    "add added ate bring brought carried carry closed dropped eat gave give held hold keep kept moved opened picked "  # noqa: SIM905
    "placed pour poured pull pulled push pushed put remove removed take threw throw took used wash washed wiped".split()
)
_LONE_L = re.compile(r"(?<![\w'’/.-])l(?![\w/-]|\.\w)")
_L_WORD = re.compile(r"(?<![\w'’/.-])l(n|nto|nside|t|ts|s|f)(?![\w/-])")
_LETTER_BEFORE = re.compile(rf"\b(?:the|an?|my|your|his|her|our|their|letter|size|capital|many|{_NUMBER})\s+$", re.I)
_LETTER_AFTER = re.compile(r"\s+(?:shaped|square|keys?|brackets?|wrench|spanner|ruler|joint|pipe|bar|sized?)\b", re.I)
_SUBJECT_BEFORE = re.compile(r"\b(?:did|do|have|had|am|can|could|when|before|after|while)\s+$", re.I)
_NO_THING = re.compile(
    rf"\b(?:do|doing|done|happen\w*|action|activity|position|state|side|part|area|time)\b|\b(?:{_PREPOSITION})\W*$"
    rf"|^(?:{_PREPOSITION})\b|\b(?:{_PREPOSITION}) (?:what|which)\b"
)
_LEAD_IN = re.compile(
    r"^(?:(?:it|they|there) (?:is|are|was|were)|it['’]s|(?:I|you) (?:put|placed|left|kept|dropped) (?:it|them)) "
    r"(?!not\b)"
)
# In "a few" and "a bit of glue" the "a" is part of an amount. In "a little stick" it is an article.
_AMOUNT = re.compile(r"a (?:few|little bit|(?:lot|bit|couple|little) (?:of|more|while))\b|a (?:lot|bit|couple|little)$")

TYPES = ("where", "what", "colour", "how many", "who", "yes/no", "other")

_AUXILIARY = r"did|do|does|is|are|was|were|am|has|have|had|can|could|will|would|should"
_THE = r"(?:['’]?s|\s+(?:is|are|was|were))?(?:\s+the)?"
_PLACE = r"locations?|places?|rooms?"
# The pattern that matches earliest in the question decides; at one position, the one listed first.
_PATTERNS = {
    "where": rf"\bwhere(?:s|abouts)?\b|^were\s+did\b|\b(?:what|which){_THE}\s+(?:{_PLACE})\b(?!\s+mat)",
    "yes/no": rf"^(?:{_AUXILIARY})(?:n['’]?t)?\b",
    "colour": rf"\b(?:what|which){_THE}(?:\s+(?:kind|type)\s+of)?\s+colou?r(?:s|ed)?\b",
    "how many": rf"\bhow\s+many\b|\bwhat{_THE}\s+number\s+of\b",
    "who": r"\bwho(?:m|se)?\b",
    "what": r"\b(?:whats?|which)\b",
    "other": r"^(?:why|how)\b|^when\s+(?:did|was|were|is)\b",
}
_ASKING = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS.values()))


def question_type(question: str) -> str:
    found = _ASKING.search(question.lower().lstrip(" \t\n\"'“"))
    return list(_PATTERNS)[found.lastindex - 1] if found and found.lastindex else "other"


def mend_question(question: str) -> str:
    """An "l" that was typed for "I" is mended, alone or as in "ln". One that names a shape, size or litres stays."""

    def mended(found: re.Match[str]) -> str:
        before = question[max(0, found.start() - 20) : found.start()]
        letter = _LETTER_BEFORE.search(before) or _LETTER_AFTER.match(question, found.end())
        return "l" if letter and not _SUBJECT_BEFORE.search(before) else "I"

    return _L_WORD.sub(lambda word: ("i" if word.start() else "I") + word[1], _LONE_L.sub(mended, question))


def _tidy(answer: str, kind: str) -> str:
    words = answer.rstrip(".!,; \t\r\n").lower().split()
    return " ".join(word.capitalize() if re.fullmatch(r"i(?:['’]\w+)?,?", word) else word for word in words)


def _article(answer: str, kind: str) -> str:
    return answer if _AMOUNT.match(answer) else re.sub(r"^(?:the|an?) ", "", answer)


def _yes_no(answer: str, kind: str) -> str:
    found = re.match(r"(yes|no)(?:,| (?:I|it|you|they|there)\b)", answer)
    return found[1] if found and kind == "yes/no" else answer


def _count(answer: str, kind: str) -> str:
    words = {str(number): word for number, word in enumerate(_NUMBERS)}
    return words.get(answer, answer) if kind == "how many" else answer


ANSWER_RULES: dict[str, Callable[[str, str], str]] = {
    "tidy": _tidy,
    "lead-in": lambda answer, kind: _LEAD_IN.sub("", answer),
    "article": _article,
    "yes-no": _yes_no,
    "count": _count,
}
"""Each takes an answer and its question's type."""


def misfit(question: str, answer: str) -> str | None:
    """The rule by which a concise answer does not fit its question."""
    kind = question_type(question)
    if kind == "where" and answer in ("yes", "no"):
        return "where-yes-no"
    if kind == "who" and re.fullmatch(_NUMBER, answer):
        return "who-number"
    # "What did I put the cup in?" and "What did I do?" do ask for a place and a verb.
    if kind == "what" and not _NO_THING.search(question.lower()):
        if re.match(rf"(?:{_PREPOSITION}) (?:the|an?|my|top of|front of) |(?:in|on|inside|under) \w+$", answer):
            return "what-place"
        if answer in _VERBS:
            return "what-verb"
    return None
