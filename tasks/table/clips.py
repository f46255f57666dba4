"""Finding the video, frame folder or image that a row names."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from egoqa.errors import BadCell
from egoqa.harness.core.chat import Span
from egoqa.harness.core.files import names_in
from egoqa.harness.core.sample import Clip, Frame, Sample
from egoqa.harness.data.clip_names import bare_name, clip_key, is_image
from egoqa.harness.media.inventory import overrun
from egoqa.tasks.table.frame_folders import FolderFrames, frames_in
from egoqa.tasks.table.layout import LAYOUT_FILE, TableLayout

_SUBFOLDERS = ("clips", "videos")
_NAME_A_PATTERN = f'name the files to show in {LAYOUT_FILE}, as in `frames = "*-rgb.png"`, or `frames = "*"` for all'
_MAY_MOVE = (".gif", ".webp", ".png")


class Clips:
    """The media in some folders, and in their `clips` and `videos`. Opens no file."""

    def __init__(self, folders: Sequence[Path], subfolders: Sequence[str] = ()) -> None:
        roots = [os.path.abspath(folder) for folder in folders]
        below = [os.path.join(root, name) for root in roots for name in (*_SUBFOLDERS, *subfolders)]
        self._folders = list(dict.fromkeys([*filter(os.path.isdir, below), *roots]))
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str) -> str | None:
        """By the exact name, else by one that differs in its suffix, its case or its leading zeros."""
        places = [os.path.normpath(os.path.join(folder, name.replace("\\", "/"))) for folder in self._folders]
        found = [place for place in places if os.path.exists(place)]
        if not found:
            alike = (path for place in places for path in self._alike(place))
            suffix = name.rstrip("/\\")[len(bare_name(name)) :].lower()
            found = [path for path in alike if path.lower().endswith(suffix)]
        different = list({os.path.realpath(path): path for path in found}.values())
        if len(different) > 1:
            raise BadCell(f"both {different[0]} and {different[1]} could be meant")
        return found[0] if found else None

    def path(self, name: str) -> str:
        """Where the clip is, or else where it belongs: a run without video can do without it."""
        expected = name if bare_name(name) != name else f"{name}.mp4"
        return self.find(name) or os.path.join(self._folders[0], expected.replace("\\", "/"))

    def _alike(self, place: str) -> list[str]:
        folder, name = os.path.split(place)
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for entry in names_in(folder):
                self._listings[folder][clip_key(entry)].append(os.path.join(folder, entry))
        return self._listings[folder].get(clip_key(name), [])


class FoundMedia(NamedTuple):
    """A sample's `frames` or `clip`."""

    frames: tuple[Frame, ...]
    clip: Clip | None
    unused: list[str]  # the other files of their folder
    doubt: str | None = None  # why they must not be shown to a model


def media_at(
    paths: Sequence[str], layout: TableLayout | None = None, span: Span | None = None, evidence: Span | None = None
) -> FoundMedia:
    """From one video or animation, one folder of frames, or images. Raises `BadCell`."""
    pattern, fps = (layout.frames, layout.fps) if layout else (None, None)
    listing = FolderFrames(list(paths), [], None)
    if len(paths) == 1 and os.path.isdir(paths[0]):
        listing = frames_in(paths[0], pattern, _NAME_A_PATTERN if layout else "give a folder with one series")
    paths, unused, doubt = listing
    if len(paths) == 1 and _moves(paths[0]):
        return FoundMedia((), Clip(paths[0], evidence, span=span), unused, doubt)
    if not all(map(is_image, paths)):
        raise BadCell("only images can be listed together as one clip")
    if evidence:
        raise BadCell("evidence_start and evidence_end need a video, and this row has images")
    if span and not fps:
        raise BadCell(f"start and end need the images' rate; give it as `fps` in {LAYOUT_FILE}")
    rate = fps or 1.0
    shown = _within(paths, span, rate) if span else paths
    doubt = doubt or (overrun(span[1], len(paths) / rate, slack=1 / rate) if span else None)
    return FoundMedia(tuple(Frame(path, number / rate) for number, path in enumerate(shown)), None, unused, doubt)


def with_one_name_per_video(samples: Sequence[Sample], paths: Mapping[str, str]) -> list[Sample]:
    """However the rows spell a file or a source video, its questions are one cluster.

    `paths` has the file or folder that each sample's `footage` means.
    """
    files = {name: _identity(path) for name, path in paths.items()}
    sources = {files[sample.footage]: clip_key(sample.video) for sample in samples if sample.video != sample.footage}

    def cluster(sample: Sample) -> str:
        file = files[sample.footage]
        return clip_key(sample.video) if sample.video != sample.footage else sources.get(file, file)

    spellings = defaultdict(list)
    for sample in samples:  # a source video's name before a clip's, and then the shortest
        spellings[cluster(sample)].append((sample.video == sample.footage, len(sample.video), sample.video))
    names = {key: min(found)[-1] for key, found in spellings.items()}
    return [replace(sample, video=names[cluster(sample)]) for sample in samples]


def _identity(path: str) -> str:
    """A run without video has no file to go by, only the name."""
    folder, name = os.path.split(real := os.path.realpath(path))
    return real if os.path.exists(real) else os.path.join(folder, clip_key(name))


def _within(paths: Sequence[str], span: Span, rate: float) -> list[str]:
    """As for a video: the frames that begin in the span or, if none does, the one that is on screen then."""
    start, end = span
    begun = [path for number, path in enumerate(paths) if start <= number / rate < end]
    on_screen = [path for number, path in enumerate(paths) if number / rate <= start < (number + 1) / rate]
    if not begun and not on_screen:
        raise BadCell(f"the images last {len(paths) / rate:g} s, and none of them lies between start and end")
    return begun or on_screen


def _moves(path: str) -> bool:
    if path.lower().endswith(_MAY_MOVE):
        from egoqa.harness.media.animation import is_animation

        return is_animation(path)
    return not is_image(path)
