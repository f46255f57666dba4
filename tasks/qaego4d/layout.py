"""Where people keep QaEgo4D's annotation files and clips."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from egoqa.errors import EgoqaError, NoSplit
from egoqa.harness.core.files import folder_of, names_in, the_one
from egoqa.harness.core.task import Source

SPLITS = ("test", "val", "train")
MANIFEST = "cleaning.json"  # says which files of its folder the cleaning wrote

_FORMS = {
    "original": re.compile(r"annotations\.(train|val|test)\.jsonl?"),
    "GroundVQA": re.compile(r"annotations\.qaego4d_(train|val|test)(?:_close)?\.jsonl?"),
    "ReKV": re.compile(r"(train|val|test)_mc\.jsonl?"),
}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|idation)?(?![a-z])")
_CLIP_FOLDERS = ("v1/clips", "v2/clips", "clips", "videos")
_DEPTH = 2  # reaches GroundVQA's data/unified and ReKV's data/qaego4d


class AnnotationFile(NamedTuple):
    path: Path
    split: str
    form: str | None  # None for a name of the user's own

    @property
    def subset(self) -> bool:
        """Holds only the questions that were given options."""
        return self.path.stem.lower().endswith(("_close", "_mc"))

    @property
    def has_options(self) -> bool:
        return self.subset or (self.form, self.split) == ("GroundVQA", "train")


def annotation_files(data: Path) -> list[AnnotationFile]:
    """The named file, or those with known names at the first depth of the folder that has any."""
    if os.path.isfile(data):
        return [_described(data)]
    folders = [data]
    for _ in range(_DEPTH + 1):
        entries = [folder / name for folder in folders for name in names_in(folder)]
        if found := [file for file in map(_described, entries) if file.form]:
            return found
        # Cleaned files are used only when they are named, or they could hide originals that lie deeper.
        folders = [entry for entry in entries if os.path.isdir(entry) and not os.path.exists(entry / MANIFEST)]
    return []


def find_split(source: Source, split: str, closed: bool) -> AnnotationFile:
    elsewhere = source.support if split == "train" else None
    place, option = elsewhere or source.data, "--support-data" if split == "train" else "--data"
    form = None
    if os.path.isfile(place):
        given = _described(place, unnamed="train" if elsewhere else "test")
        if given.split == split:
            return given
        if elsewhere or split == "test":  # the test split is the default, so the user may not have asked for it
            advice = f"{option} takes the train split" if elsewhere else f"add --split {given.split}"
            raise EgoqaError(f"{place}: this is the {given.split} split by its name; {advice}")
        place, form = place.parent, given.form
    found = [file for file in annotation_files(place) if file.split == split]
    found = [file for file in found if (file.has_options if closed else not file.subset)] or found
    found = [file for file in found if file.form == form] or found
    if not the_one([file.path for file in found], f"name one with {option}"):
        names = f"annotations.{split}.json, annotations.QaEgo4D_{split}.json or {split}_mc.json"
        raise NoSplit(f"{place}: found no {split} split ({names}); if it is elsewhere, name it with {option}")
    return found[0]


class Ego4DClips:
    """Finds the clips of one annotation file. No row can name a file outside the folders that the user gave."""

    def __init__(self, source: Source, file: AnnotationFile) -> None:
        given = [file.path, *([source.support] if source.support and file.split == "train" else []), source.data]
        self._roots = list(dict.fromkeys(Path(os.path.abspath(folder_of(path))) for path in given))
        # Annotations often have a folder of their own, next to that of the clips.
        around = [*self._roots, *(root.parent for root in self._roots)]
        usual = [root / name for root in around for name in _CLIP_FOLDERS]
        self._folders = [folder for folder in dict.fromkeys(usual) if os.path.isdir(folder)]

    def path(self, video_id: str, video_path: str) -> str:
        """Where the clip is, or else where it belongs."""
        name = f"{video_id}.mp4"
        places = [*self._tails(video_path), *(folder / name for folder in (*self._folders, *self._roots))]
        expected = (self._folders[0] if self._folders else self._roots[-1] / _CLIP_FOLDERS[0]) / name
        return str(next(filter(os.path.isfile, places), expected))

    def _tails(self, video_path: str) -> Sequence[Path]:
        """ReKV's paths start at its checkout, and people rewrite them to absolute ones."""
        parts = [part for part in re.split(r"[/\\]", video_path) if part]
        tails = [parts[start:] for start in range(max(0, len(parts) - 8), len(parts))]
        safe = [tail for tail in tails if all(map(plain_name, tail))]
        return [root.joinpath(*tail) for tail in safe for root in self._roots]


def plain_name(name: str) -> bool:
    """Names an entry of a folder and nothing beyond it, on any system."""
    return name != ".." and not re.search(r"[/\\:\x00-\x1f\ud800-\udfff]", name)


def _described(path: Path, unnamed: str = "test") -> AnnotationFile:
    name = path.name.lower()
    for form, pattern in _FORMS.items():
        if found := pattern.fullmatch(name):
            return AnnotationFile(path, found[1], form)
    words = set(_SPLIT_WORD.findall(name))
    return AnnotationFile(path, words.pop() if len(words) == 1 else unnamed, None)
