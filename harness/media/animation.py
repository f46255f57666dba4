"""Animated GIF, WebP and PNG files, which count as videos. FFmpeg cannot decode them all, so Pillow does."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.sizes import Size
from egoqa.harness.media.images import Picture, opened_file, prepared, upright

_FORMATS = ("GIF", "WEBP", "PNG")
_UNTIMED_MS = 100  # how long browsers show a frame that has no duration


def is_animation(path: str) -> bool:
    with suppress(EgoqaError), opened_file(path, animated=True) as picture:
        return picture.format in _FORMATS and bool(getattr(picture, "is_animated", False))
    return False


def animation_shape(path: str) -> Size:
    with opened_file(path, animated=True) as picture:
        return upright(picture.size, picture)


def frame_durations(path: str) -> list[int]:
    """In milliseconds."""
    return [round(picture.info.get("duration") or 0) or _UNTIMED_MS for picture in _frames(path)]


def animation_frames(path: str, numbers: Collection[int], size: Size) -> list[Picture]:
    """The frames with these numbers, in order."""
    wanted = zip(range(max(numbers) + 1), _frames(path), strict=False)
    return [prepared(picture.copy(), size) for number, picture in wanted if number in numbers]


def _frames(path: str) -> Iterator[Picture]:
    with opened_file(path, animated=True) as picture:
        count = getattr(picture, "n_frames", 1)
        if count * picture.width * picture.height > limits.ANIMATION_PIXELS:
            raise EgoqaError(f"{path}: over the limit of {limits.ANIMATION_PIXELS:,} pixels; convert it to MP4")
        for number in range(int(picture.info.get("default_image", 0)), count):  # a PNG may begin with a still
            picture.seek(number)
            picture.load()
            yield picture
