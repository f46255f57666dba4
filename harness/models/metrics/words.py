"""The words of a text, in any script."""

import re
import unicodedata

import regex

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = r"[\p{L}\p{N}]"
_MARKS = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]*"
WORD = rf"[{_LETTER}&&{_UNSPACED}]{_MARKS}|(?:[{_LETTER}--{_UNSPACED}]{_MARKS})+"
"""Letters and digits with their combining marks. In a script that has no spaces, each character counts as a word."""

# English uses single Greek letters as symbols.
_OTHER_SCRIPT = regex.compile(r"[[\p{L}\p{Nd}]--[\p{Latin}\p{Common}\p{Greek}]]|\p{Greek}\p{M}*\p{Greek}", regex.V1)
_LATIN = regex.compile(r"[\p{Latin}&&\p{Ll}]", regex.V1)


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
    # Accents in English change no score. They count where they are all there is, or all that differs: "bàn", "bán".
    latin = [_LATIN.findall(unicodedata.normalize("NFC", text.lower())) for text in pair]
    only_accents = first == second and (latin[0] != latin[1] or (not first and any(map(str.isalpha, reference))))
    return words if only_accents or any(map(_OTHER_SCRIPT.search, pair)) else None
