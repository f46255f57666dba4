"""The words of a text, in any script."""

import re
import unicodedata

import regex

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = r"[\p{L}\p{N}]"
_MARKS = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]*"
WORD = rf"[{_LETTER}&&{_UNSPACED}]{_MARKS}|(?:[{_LETTER}--{_UNSPACED}]{_MARKS})+"
"""Letters and digits with their combining marks. In a script that has no spaces, each character counts as a word."""

_LATIN = regex.compile(r"(?:[\p{Latin}&&\p{LC}]\p{Mn}*)+", regex.V1)
# A single Greek letter is a symbol, also in English.
_OTHER = regex.compile(r"(?:[[\p{L}\p{Nd}]--[\p{Latin}\p{Common}\p{Greek}]]\p{M}*)+|\p{Greek}{2,}", regex.V1)


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def ascii_words(text: str) -> list[str]:
    """The tokens of `rouge-score`, on which published English scores rest."""
    return re.findall("[a-z0-9]+", text.lower())


def own_words(metric: str, reference: str, prediction: str) -> list[list[str]] | None:
    """Each text's words, where `ascii_words` would give a wrong ROUGE-L or METEOR. For any other pair, None."""
    pair = reference, prediction
    first, second = map(ascii_words, pair)
    words = [regex.findall(WORD, plain(text), regex.V1) for text in pair]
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
