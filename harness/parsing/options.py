"""Find an option's text in a reply."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from egoqa.harness.parsing.english import any_of
from egoqa.harness.parsing.markup import as_prose
from egoqa.harness.parsing.tokens import HYPHEN, Token, at, between, tokenize

# These may differ between an option and a copy of it.
_SKIPPED = {"a", "an", "the", "his", "her", "their", "then", "to", ",", "→", HYPHEN}
_SMALL_WORDS = {"in", "on", "at", "of", "and", "or", "is", "it", "my", "with", "from", "by", "for", "not", "no"}
_NUMBERED = any_of("frames? images? steps? pictures? photos? clips? questions? options? choices? figures?")
_OTHER_SENSE = re.compile(  # of a one-word option, which stands between < and >
    rf"{_NUMBERED} (?:\d+ (?:, )?(?:and |or )?)*<\d|<\d+> (?:{_NUMBERED}|%|of\b)"
    r"|\b(?:the|this|that|which|each|no|any|last|first|correct|right|best) <1>"
    r"|<(?:left|right)> (?:hand|arm|side|answer|option|choice|one)\b|<left> (?:the|an?|it)\b"
    r"|(?:\ball|\b(?:\w|that|this|it) (?:is|seems)|\byou(?:'re| are)) <right>"
    r"|<no> (?!because|since|and\b|or\b)\w"
)


class OptionTexts:
    """A question's options, each as a sequence of token keys."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.labels = tuple(ascii_uppercase[: len(texts)])
        self._letters: dict[tuple[str, ...], str] = {}  # several letters if options share a text
        self._timed = False
        for letter, text in zip(self.labels, texts, strict=True):
            plain = as_prose(text).strip().rstrip(".!")
            tokens = tokenize(re.sub(r"^\((\w)\)$", r"\1", plain))  # "(B)" is as easily taken for a label as "B"
            keys = _keys(tokens) or tuple(token.key for token in tokens)
            self._letters[keys] = self._letters.get(keys, "") + letter
            self._timed |= any(token.timed for token in tokens)
        self.yes_or_no = "".join(self._letters.get((word.key,), "") for word in tokenize("yes no"))
        self.prefixes = {keys[:size] for keys in self._letters for size in range(1, len(keys) + 1)}
        words = {key for keys in self._letters for key in keys if key.isalpha()}
        self._words = {word for word in words if len(word) > 1} - _SMALL_WORDS
        self.names = {word.upper() for word in words if len(word) == 1}  # the C of "C opens the door"

    def longest_at(self, tokens: list[Token], start: int) -> tuple[str, int]:
        """The letters of the longest option text that begins here, or "", and where it ends."""
        found = "", start
        keys: tuple[str, ...] = ()
        skipped = 0
        for index in range(start, len(tokens)):
            longer = (*keys, tokens[index].key)
            if longer in self.prefixes and not (longer[-1] == "a" and _is_skipped(tokens, index)):
                keys, skipped = longer, 0
                if keys in self._letters:
                    found = self._letters[keys], index + 1
            elif keys and skipped < 3 and _is_skipped(tokens, index):
                skipped += 1
            else:
                break
        return found

    def is_meant(self, tokens: list[Token], start: int, end: int) -> bool:
        """False where an option's text is part of something else: "top-center" for "center", "frame 2" for "2"."""
        first, previous, following = tokens[start], at(tokens, start - 1), at(tokens, end)
        if following.text == HYPHEN or (previous.text == HYPHEN and len(at(tokens, start - 2).text) > 1):
            return False
        in_formula = following.text in "+/^×" or (following.glued and following.is_word)
        if first.key[0].isdigit() and (in_formula or (previous.text == "-" and first.glued)):
            return False
        beyond = {at(tokens, start - 2).key, at(tokens, end + 1).key}
        if "→" in (previous.text, following.text) and self._words & beyond:
            return False  # part of a longer sequence
        if end > start + 1:
            return True
        recombined = self._words & {previous.key, following.key}  # "curve left" beside "Left" and "Curve right"
        context = f"{between(tokens, start - 8, start)} <{first.key}> {following.text}".lower()
        return not (recombined or _OTHER_SENSE.search(context) or (first.timed and not self._timed))

    def begun_by(self, tokens: list[Token]) -> set[str]:
        """The letters of the options that begin with these tokens, of which the last may be half a word."""
        written = "".join(_keys(tokens))
        return {letters for keys, letters in self._letters.items() if "".join(keys).startswith(written)}


def _keys(tokens: list[Token]) -> tuple[str, ...]:
    return tuple(token.key for index, token in enumerate(tokens) if not _is_skipped(tokens, index))


def _is_skipped(tokens: list[Token], index: int) -> bool:
    word, previous, following = tokens[index].text, at(tokens, index - 1), at(tokens, index + 1)
    if word.lower() != "a":
        return word.lower() in _SKIPPED
    # The A of "point A", "box A covers" and "A is closer" is a name, not the article.
    name = word == "A" and (following.text in ("is", "and", "or") or (previous.is_word and following.text.islower()))
    return following.is_word and not name
