"""Rewrite a reply so that the rules need not know the options.

The result is lower-case tokens with one space between them, in which each mention of an option is a mark:

    %B   a bare letter, which may also be a name or a symbol
    @B   surely the option's letter: "option B", "(B)", or the letter beside the option's own text
    #B   the option's text; #BD if two options share it

A mark has ? for its letter if it is out of range, contradicts itself or was cut short. With the options hook and
grasper, "It isn't A. I see a grasper." becomes "it is not %A . i see a #B .".
"""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from egoqa.harness.parsing.english import any_of, matcher
from egoqa.harness.parsing.markup import as_prose
from egoqa.harness.parsing.tokens import HYPHEN, Token, at, between, tokenize

MARK = r"[%@#][A-Z?]+"
UNCLEAR = "?"

# The words that can follow a letter. Others make it an article, a pronoun or a person: "A hook", "I see", "C picks".
_AFTER_LETTER = matcher(r"""
    is(?!_\w+ing) are or and nor because since as but given based with for due here then rather_than instead over
    seems appears looks fits matches best remains would could might can does should must it_is I_think
    The This It There Explanation Reason Reasoning Answer makes_the the_correct
""")
_OPTION = r"\b(?:option|choice|letter) "
_LABELLED = re.compile(rf"(?:{_OPTION})?(?:\[ \[|[(\[]) (?:{_OPTION})?%([A-Z?]) (?:] ]|[)\]])|{_OPTION}%([A-Z?])")
_LETTER_THEN_TEXT = re.compile(
    r"[%@]([A-Z?]) (?:[-_:.,)(\n] ){0,2}(?:(?:the|an?) )?#([A-Z?]+)(?: \))?(?=(?P<ends> [.\n]|$)?)"
)
_TEXT_THEN_LETTER = re.compile(r"#([A-Z]+) (?:[-,:] )?@([A-Z?])(?! [#%@])")
_REASON = r"(?![^.\n]{0,30}\b(?:may|might|perhaps|possibl|wait))(?:%. )?[a-z][^#.\n]{0,400}+(?!#)"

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


class _OptionTexts:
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


def mark(text: str, options: Sequence[str], *, cut_off: bool) -> str:
    tokens, known = tokenize(text.strip()), _OptionTexts(options)
    words = []
    index = 0
    while index < len(tokens):
        word, end = _wordat(tokens, index, known)
        if cut_off and len(tokens) - end < 8 and re.fullmatch(MARK, word) and _may_go_on(word, tokens[index:], known):
            word = "%" + UNCLEAR
        words.append(word)
        index = end
    marked = _LABELLED.sub(lambda match: "@" + (match[1] or match[2]), " ".join(words))
    marked = _LETTER_THEN_TEXT.sub(_join_letter_and_text, marked)
    if known.yes_or_no:  # in "No, C does not", the rest is a reason, which neither denies nor chooses
        marked = re.sub(rf"(#[{known.yes_or_no}]) [-,:;] (?={_REASON})", r"\1 , because ", marked)
    return _TEXT_THEN_LETTER.sub(lambda match: "@" + (match[2] if match[2] in match[1] else UNCLEAR), marked)


def named(marked: str) -> set[str]:
    """The options that a marked text mentions."""
    return {mention[1:] for mention in re.findall(MARK, marked)}


def letters_named(marked: str) -> set[str]:
    """The options that a marked text mentions by their letters."""
    return set(re.findall(r"[%@]([A-Z])", marked))


def _wordat(tokens: list[Token], start: int, options: _OptionTexts) -> tuple[str, int]:
    """The mark or the plain word that begins here, and where it ends."""
    token = tokens[start]
    if len(token.text) > 1 and (token.key,) not in options.prefixes:
        return token.text.lower(), start + 1
    letters, end = options.longest_at(tokens, start)
    if end <= start + 1 and _is_label(tokens, start, options):
        label = token.text.upper() if token.text.upper() in options.labels else ""
        if not letters:
            return "x" if token.text == "X" and not label else "%" + (label or UNCLEAR), start + 1
        # The letter is also an option's text. It is surely the label in "Answer: B" and at the start of "B. D".
        introduced = re.search("answer|option|choice", between(tokens, start - 3, start).lower())
        before_text = at(tokens, start + 1).text in ".):" and at(tokens, start + 2).text not in ".\n"
        if label and (label in letters or introduced or before_text):
            return "%" + label, start + 1
        return "#" + letters + label, end
    if letters and options.is_meant(tokens, start, end):
        return "#" + letters, end
    return token.text.lower(), start + 1


def _is_label(tokens: list[Token], index: int, options: _OptionTexts) -> bool:
    """Whether the token can be an option's letter."""
    text, previous, following = tokens[index].text, at(tokens, index - 1), at(tokens, index + 1)
    if not (len(text) == 1 and text.isascii() and text.isalpha()):
        return False
    own_text = options.longest_at(tokens, index + (1 if following.is_word else 2))[0]
    if text.upper() in own_text and not (text in "aAI" and following.is_word):
        return text.isupper() or not following.is_word
    if previous.text.lower() in ("option", "choice") and text.isupper() and text != "I":
        return True
    argument = previous.text == "(" and previous.glued and at(tokens, index - 2).is_word
    symbol = argument or following.text in ("=", "{", "^")  # "P(A)", "B = 3"
    if symbol or HYPHEN in (previous.text, following.text) or between(tokens, index - 2, index + 1) == "N / A":
        return False
    after = between(tokens, index + 1, index + 4)
    if text.islower():  # only where it ends its line: "(a) 12 m" numbers the parts of a sum
        return bool(re.match(r"(?:[).\]] )*\n", after)) and not previous.key[0].isdigit()
    if text in {"I", *options.names} and (following.is_word or after.startswith((", the ", "( the "))):
        return bool(re.match(r"(?:because|since|or|is (?:the )?(?:correct|best|answer))\b", after))
    return not following.is_word or bool(_AFTER_LETTER.match(after) or (text != "A" and re.match("[A-Z][a-z]", after)))


def _may_go_on(word: str, rest: list[Token], options: _OptionTexts) -> bool:
    """Whether a mark near the cut may be the start of something else: "battery" of "battery connector", "1", "A"."""
    if word.startswith("%"):
        return len(rest) == 1 and (rest[0].text.islower() or rest[0].text in {"A", "I", *options.names})
    return bool(options.begun_by(rest) - {word[1:]}) or (len(rest) == 1 and rest[0].key[-1].isdigit())


def _join_letter_and_text(match: re.Match[str]) -> str:
    letter, text = match[1], match[2]
    if letter in text:  # an open bracket stays, for the words in it may go on: "B (hook fits best)"
        return "@" + letter + (" (" if "(" in match[0] and not match[0].endswith(")") else "")
    # "B. hook" contradicts itself, but in "B. A hook would be bent" the text begins a new thought.
    return "@" + UNCLEAR if match["ends"] is not None else match[0]
