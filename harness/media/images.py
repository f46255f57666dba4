"""Image files: checked, turned upright, made RGB and capped in size.

Animated GIF, WebP and PNG files count as videos. FFmpeg cannot decode them all, so Pillow does.
"""

import hashlib
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import BinaryIO

from PIL import ExifTags, ImageOps, UnidentifiedImageError
from PIL import Image as Pillow
from pillow_heif import register_heif_opener

from egoqa.cache.digests import examine
from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Image
from egoqa.harness.core.files import naming, read_bytes
from egoqa.harness.core.sizes import Size, capped

Picture = Pillow.Image

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
_SEVERAL_FRAMES = ("GIF", "WEBP", "PNG", "TIFF", "AVIF")  # a JPEG's or a HEIF's further pictures are not frames
_QUALITIES = ((95, "4:4:4"), (80, "4:2:0"), (65, "4:2:0"), (50, "4:2:0"), (30, "4:2:0"))

_START, _SCAN, _END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_SEGMENT = re.compile(rb"(\xff[\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # a marker, and the length of what it begins
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # among coded pixels, FF 00 is data and FF D0 to FF D7 are restarts

_ANIMATED = ("GIF", "WEBP", "PNG")
_UNTIMED_MS = 100  # how long browsers show a frame that has no duration


def fitted(size: Size, image: Image) -> Size:
    """The size at which a model gets a picture of this size. With a `grid` it is Qwen's own rule."""
    if not (grid := image.grid):
        return capped(size, image.max_pixels)
    width, height = (max(grid, round(side / grid) * grid) for side in size)
    if image.max_pixels and width * height > image.max_pixels:
        shrink = math.sqrt(size[0] * size[1] / image.max_pixels)
        width, height = (max(grid, math.floor(side / shrink / grid) * grid) for side in size)
    elif image.min_pixels and width * height < image.min_pixels:
        growth = math.sqrt(image.min_pixels / (size[0] * size[1]))
        width, height = (math.ceil(side * growth / grid) * grid for side in size)
    return width, height


def check_image(path: str) -> None:
    """Raises EgoqaError unless the whole file decodes. A cut-off one has a good header."""
    with _opened(io.BytesIO(without_coded_pixels(read_bytes(path, limits.IMAGE_BYTES))), path) as picture:
        picture.draft(None, (1, 1))
        picture.load()


def without_coded_pixels(data: bytes) -> bytes:
    """A much shorter file that decodes if and only if this one does. Anything but a whole, one-scan JPEG is unchanged.

    libjpeg accepts any bits as coded pixels, and fills in those that are missing before the end marker. So only the
    headers, a stray marker or a missing end can make it fail, while nearly all of its time goes to the pixels.
    """
    if not data.startswith(_START):
        return data
    position = len(_START)
    while segment := _SEGMENT.match(data, position):
        position = segment.start(2) + int.from_bytes(segment[2], "big")
        if segment[1] == _SCAN:
            following = _MARKER.search(data, position)
            return data[:position] + _END if following and following[0] == _END else data
    return data


@lru_cache(maxsize=1 << 16)
def image_size(image: Image) -> Size:
    """Width and height as the model gets them, from the header alone."""
    with _opened_file(image.path) as picture:
        # Reading a PNG's EXIF would decode it, unless the chunk came before the pixels.
        return fitted(_upright(picture.size, picture) if "exif" in picture.info else picture.size, image)


def load_image(image: Image) -> Picture:
    with _opened(io.BytesIO(_content(image)), image.path) as picture:
        return _prepared(picture, fitted(_upright(picture.size, picture), image))


def load_preview(image: Image) -> Picture:
    """For people to look at: a JPEG is decoded at a fraction of its size, which is quicker and not quite exact."""
    with _opened(io.BytesIO(_content(image)), image.path) as picture:
        return _drafted(picture, fitted(_upright(picture.size, picture), image))


def encode_image(
    image: Image,
    kept: Callable[[Size], Size] = lambda size: size,
    most_bytes: Callable[[Size], float] = lambda _: math.inf,
) -> bytes:
    """A JPEG for a server, at the size that the server keeps. A plain JPEG within both limits goes as it is."""
    data = _content(image)
    with _opened(io.BytesIO(data), image.path) as picture:
        size = kept(fitted(_upright(picture.size, picture), image))
        plain = picture.format == "JPEG" and picture.mode == "RGB" and _orientation(picture) == 1
        if plain and size == picture.size and len(data) <= most_bytes(size):
            return data
        return encode_picture(_drafted(picture, size), most_bytes(size))


def encode_picture(picture: Picture, most_bytes: float = math.inf) -> bytes:
    """A JPEG at the best of a few qualities that fits."""
    best_may_fit = picture.width * picture.height / 4 <= most_bytes  # footage takes over 2 bits a pixel at the best
    for quality, subsampling in _QUALITIES if best_may_fit else _QUALITIES[1:]:
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=quality, subsampling=subsampling)
        if buffer.tell() <= most_bytes:
            break
    return buffer.getvalue()


def resized(picture: Picture, size: Size) -> Picture:
    return picture if size == picture.size else picture.resize(size, Pillow.Resampling.BICUBIC)


def is_animation(path: str) -> bool:
    with suppress(EgoqaError), _opened_file(path, animated=True) as picture:
        return picture.format in _ANIMATED and bool(getattr(picture, "is_animated", False))
    return False


def animation_shape(path: str) -> Size:
    with _opened_file(path, animated=True) as picture:
        return _upright(picture.size, picture)


def frame_durations(path: str) -> list[int]:
    """In milliseconds."""
    return [round(picture.info.get("duration") or 0) or _UNTIMED_MS for picture in _frames(path)]


def animation_frames(path: str, numbers: Collection[int], size: Size) -> list[Picture]:
    """The frames with these numbers, in order."""
    wanted = zip(range(max(numbers) + 1), _frames(path), strict=False)
    return [_prepared(picture.copy(), size) for number, picture in wanted if number in numbers]


def _frames(path: str) -> Iterator[Picture]:
    with _opened_file(path, animated=True) as picture:
        count = getattr(picture, "n_frames", 1)
        if count * picture.width * picture.height > limits.ANIMATION_PIXELS:
            raise EgoqaError(f"{path}: over the limit of {limits.ANIMATION_PIXELS:,} pixels; convert it to MP4")
        for number in range(int(picture.info.get("default_image", 0)), count):  # a PNG may begin with a still
            picture.seek(number)
            picture.load()
            yield picture


def changed_file(path: str) -> EgoqaError:
    return EgoqaError(f"{path}: the file changed during the run; run the command again")


def _content(image: Image) -> bytes:
    data = read_bytes(image.path, limits.IMAGE_BYTES)
    if hashlib.sha256(data).hexdigest() != image.digest:
        raise changed_file(image.path)
    return data


def _orientation(picture: Picture) -> int:
    return int(picture.getexif().get(ExifTags.Base.Orientation) or 1)


def _upright(size: Size, picture: Picture) -> Size:
    """With its sides swapped if the picture is stored on its side. For a TIFF, Pillow has done that."""
    return (size[1], size[0]) if picture.format != "TIFF" and _orientation(picture) >= 5 else size


def _drafted(picture: Picture, size: Size) -> Picture:
    picture.draft(None, _upright(size, picture))
    return _prepared(picture, size)


def _prepared(picture: Picture, size: Size) -> Picture:
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        picture = picture.convert("I").point(lambda value: value / 257)
    if picture.has_transparency_data:
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return resized(picture if picture.mode == "RGB" else picture.convert("RGB"), size)


@contextmanager
def _opened_file(path: str, animated: bool = False) -> Iterator[Picture]:
    """Reads only what is needed of the file. Unless `animated`, a file with several frames is refused."""
    with naming(path):
        examine(path, limits.IMAGE_BYTES)
        with open(path, "rb") as file, _opened(file, path, animated) as picture:
            yield picture


@contextmanager
def _opened(file: BinaryIO, path: str, animated: bool = False) -> Iterator[Picture]:
    too_large = EgoqaError(f"{path}: over the limit of {limits.IMAGE_PIXELS:,} pixels")
    try:
        with Pillow.open(file, formats=_FORMATS) as picture:
            if picture.width * picture.height > limits.IMAGE_PIXELS:
                raise too_large
            if not animated and picture.format in _SEVERAL_FRAMES and getattr(picture, "is_animated", False):
                raise EgoqaError(
                    f"{path}: it holds several frames, and only the first would be shown; "
                    "give a GIF, WebP or PNG alone as the clip, or save each frame as a file"
                )
            yield picture
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        raise too_large from None
    except UnidentifiedImageError:
        raise EgoqaError(f"{path}: not an image ({', '.join(_FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise EgoqaError(f"{path}: corrupt image: {error}") from None


register_heif_opener()
