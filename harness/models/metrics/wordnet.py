"""WordNet for METEOR. Without it synonyms would score as misses, so its absence is an error."""

import io
import warnings
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader, WordNetError

from egoqa.errors import Unavailable

SYSTEM_FOLDER = Path("/usr/share/wordnet")

_ADVICE = "Run: python -m nltk.downloader wordnet (or, on Debian, apt install wordnet-base)"
_LEXICOGRAPHER_FILES = 45
# NLTK's parser checks little, so a damaged file fails in it in many ways.
_DAMAGED = (
    WordNetError, BadZipFile, zlib.error, OSError, ValueError, LookupError, AttributeError, AssertionError,
    StopIteration,
)  # fmt: skip


class _English(WordNetCorpusReader):  # type: ignore[misc]
    """Synonyms only, so it does without the files that Debian's copy or NLTK's own download lacks."""

    def open(self, file: str) -> Any:
        if file == "lexnames":  # names of subject areas, which METEOR never asks for
            return io.StringIO("".join(f"{n} area{n} 0\n" for n in range(_LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        """The map serves other languages."""


def load_wordnet() -> Any:
    root = _root()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The multilingual functions")
            reader = _English(root, None)
        sound = any("couch" in synset.lemma_names() for synset in reader.synsets("sofa"))
    except _DAMAGED as error:
        raise Unavailable(f"{root}: cannot read WordNet for METEOR ({error}). {_ADVICE}") from None
    if not sound:
        raise Unavailable(f"{root}: this copy of WordNet is incomplete. {_ADVICE}")
    return reader


def _root() -> Any:
    for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return nltk.data.find(name)
        except (LookupError, BadZipFile):
            continue
    if not (SYSTEM_FOLDER / "data.noun").is_file():
        raise Unavailable(f"METEOR needs WordNet. {_ADVICE}")
    if str(SYSTEM_FOLDER) not in nltk.data.path:  # NLTK reads only from the folders on its path
        nltk.data.path.append(str(SYSTEM_FOLDER))
    return str(SYSTEM_FOLDER)
