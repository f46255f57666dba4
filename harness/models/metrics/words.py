"""The words of a text in any script, and exact match, which needs none of the metrics' libraries."""

import re
import unicodedata

import regex

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = r"[\p{L}\p{N}]"
_MARKS = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]*"
_WORD = rf"[{_LETTER}&&{_UNSPACED}]{_MARKS}|(?:[{_LETTER}--{_UNSPACED}]{_MARKS})+"
"""Letters and digits with their combining marks. In a script that has no spaces, each character counts as a word."""

_LATIN = regex.compile(r"(?:[\p{Latin}&&\p{LC}]\p{Mn}*)+", regex.V1)
# A single Greek letter is a symbol, also in English.
_OTHER = regex.compile(r"(?:[[\p{L}\p{Nd}]--[\p{Latin}\p{Common}\p{Greek}]]\p{M}*)+|\p{Greek}{2,}", regex.V1)

_ARTICLES = frozenset({"a", "an", "the"})
_SPELLINGS = str.maketrans("−–⁄", "--/", "'’")
_THOUSANDS = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_BARE_POINT = regex.compile(r"(?<![\w.])\.(?=\d)")
_MINUS = r"(?<![\p{LC}\d%°)-])-(?=\p{Sc}?\d)"  # not the hyphen of "3-4" or "covid-19"
# A point or a stroke between digits belongs to its number: "1.5" is neither "15" nor "1 5".
_TOKEN = regex.compile(rf"{_MINUS}|\d+(?:[./]\d+)+|{_WORD}", regex.V1)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def ascii_words(text: str) -> list[str]:
    """The tokens of `rouge-score`, on which published English scores rest."""
    return re.findall("[a-z0-9]+", text.lower())


def own_words(metric: str, reference: str, prediction: str) -> list[list[str]] | None:
    """Each text's words, where `ascii_words` would give a wrong ROUGE-L or METEOR. For any other pair, None."""
    pair = reference, prediction
    first, second = map(ascii_words, pair)
    words = [regex.findall(_WORD, _plain(text), regex.V1) for text in pair]
    if not (first and second) and not {*words[0]} & {*words[1]}:
        return None  # 0 either way
    if metric == "rouge_l" and first and first == second and words[0] == words[1]:
        return None  # 1 either way
    texts = [unicodedata.normalize("NFC", text.lower()) for text in pair]
    latin, other = ([script.findall(text) for text in texts] for script in (_LATIN, _OTHER))
    differ = (latin[0], other[0]) != (latin[1], other[1])
    if first == second and (differ or (not first and any(map(str.isalpha, reference)))):
        return words  # what ASCII leaves out is all that differs, as in "bàn" and "bán", or all that there is
    # English with an accent, or with a sign that it quotes, stays English.
    return words if any(runs and len(runs) >= len(own) for runs, own in zip(other, latin, strict=True)) else None


def exact_match(reference: str, prediction: str) -> bool:
    """Equal but for case, punctuation, spacing and articles. An empty prediction matches nothing."""
    return bool(prediction.strip()) and _tokens(reference) == _tokens(prediction)


def _tokens(text: str) -> list[str]:
    text = _plain(text)
    numbers = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text.translate(_SPELLINGS))
    words: list[str] = _TOKEN.findall(_BARE_POINT.sub("0.", numbers))
    # The last word is no article, as in "gate A". An answer such as "+" would be empty, and equal to any other such.
    return [word for word in words[:-1] if word not in _ARTICLES] + words[-1:] or text.split()
