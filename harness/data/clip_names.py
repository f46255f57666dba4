"""The names by which tables refer to clips."""

import os
import re
import unicodedata
from pathlib import PureWindowsPath

from egoqa.cache.keys import digest

_IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif")
# AVI is not read, but a clip that is found gets a better message than one that is missing.
_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", *_IMAGES)
_STILLS = (*_IMAGES, ".jfif", ".jxl", ".jp2", ".ppm", ".pgm", ".exr", ".dng")
MEDIA_SUFFIXES = (*_SUFFIXES, *_STILLS, ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp", ".lrv", ".insv")
"""Also of formats that cannot be read, so that such a file in a folder of frames is refused and not passed over."""


def is_image(name: str) -> bool:
    return name.lower().endswith(_STILLS)


def bare_name(name: str) -> str:
    """Without the suffix of a video or an image. Other dots stay, as in "uid_120.0_180.0"."""
    stem, suffix = os.path.splitext(name := name.replace("\\", "/").rstrip("/"))
    return stem if suffix.lower() in _SUFFIXES else name


def public_name(name: str) -> str:
    """The bare name as a run folder keeps it. An absolute path's folder becomes a hash, which tells clips apart."""
    folder, _, last = (name := bare_name(name)).rpartition("/")
    return f"{last}-{digest(folder)[:8]}" if PureWindowsPath(name).root else name


def clip_key(name: str) -> str:
    """Equal for "0007.MP4", "0007" and "7", which is what a spreadsheet makes of 0007."""
    return re.sub(r"^0+(?=\d+$)", "", unicodedata.normalize("NFC", bare_name(name)).casefold())
