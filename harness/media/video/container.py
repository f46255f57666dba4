"""Opening a video file, so that FFmpeg reads that one file and nothing else."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.files import LFS_ADVICE, LFS_POINTER

_FIRST_BOXES = (b"ftyp", b"styp", b"moov", b"mdat", b"free", b"skip", b"wide")
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_MOST_STILLS = 4  # in a track that is not marked as stills
_MOST_BOXES = 1_000_000

Stamp = tuple[int, ...]


def stamp_of(path: str) -> Stamp:
    """Changes whenever the file does."""
    try:
        info = os.stat(path)
    except (OSError, ValueError) as error:
        raise EgoqaError(f"{path}: {_cause(error)}") from None
    if not stat.S_ISREG(info.st_mode):  # opening a pipe would wait for ever
        raise EgoqaError(f"{path}: not a regular file")
    return info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns


@contextmanager
def opened(path: str, track: int | None = None) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The file and this video track, or else its largest. FFmpeg's failures inside the block become EgoqaError."""
    cap = {"max_pixels": str(limits.IMAGE_PIXELS)}
    try:
        # With the format named, FFmpeg cannot take the file for a playlist; with the prefix, its name for a URL.
        kind, address = _format(path), "file:" + os.path.abspath(path)
        options = {"protocol_whitelist": "file", **cap}
        with av.open(address, "r", format=kind, options=options, metadata_errors="replace") as container:
            if not (moving := [stream for stream in tracks_of(container) if track in (None, stream.index)]):
                raise EgoqaError(f"{path}: the file has no video stream")
            if not (known := [stream for stream in moving if stream.codec_context is not None]):
                raise EgoqaError(f"{path}: FFmpeg has no decoder for this video; convert it to H.264")
            stream = max(known, key=_area)
            # FFmpeg reports no size for a picture that is over the cap.
            if not 0 < _area(stream) <= limits.IMAGE_PIXELS:
                raise EgoqaError(
                    f"{path}: its frames are unreadable or over the limit of {limits.IMAGE_PIXELS:,} pixels"
                )
            stream.codec_context.options = cap
            yield container, stream
    except av.FFmpegError as error:
        raise EgoqaError(f"{path}: damaged video: {_cause(error)}") from None
    except OSError as error:
        raise EgoqaError(f"{path}: {_cause(error)}") from None


def tracks_of(container: InputContainer) -> list[VideoStream]:
    """The video streams, without cover art and thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _STILLS]


def main_track(container: InputContainer) -> int:
    """The one that a player shows: the default, or else the largest. But never a motion photo's track of stills."""
    tracks = [stream for stream in tracks_of(container) if stream.codec_context is not None]
    frames = Counter(packet.stream_index for packet in container.demux(tracks) if packet.size) if tracks[1:] else {}
    moving = [stream for stream in tracks if frames.get(stream.index, 0) > _MOST_STILLS] or tracks
    return max(moving, key=lambda stream: (bool(stream.disposition & Disposition.default), _area(stream))).index


def _area(stream: VideoStream) -> int:
    return stream.width * stream.height


def cut_off(path: str) -> EgoqaError:
    return EgoqaError(f"{path}: the video is cut off; download or copy it again")


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _format(path: str) -> str:
    """FFmpeg's name for the container. FFmpeg itself plays a cut-off file as a shorter one."""
    size, *_ = stamp_of(path)
    with open(path, "rb") as file:
        head = file.read(256)
        if head.startswith(LFS_POINTER):
            raise EgoqaError(f"{path}: {LFS_ADVICE}")
        if head[4:8] in _FIRST_BOXES:
            kind, whole = "mov", _whole_mp4(file, size)
        elif head.startswith(_EBML):
            kind, whole = "matroska", _whole_matroska(head, size)
        else:
            raise EgoqaError(f"{path}: not a video (MP4, MOV, Matroska or WebM) or an animation (GIF, WebP or PNG)")
    if not whole:
        raise cut_off(path)
    return kind


def _whole_mp4(file: BinaryIO, size: int) -> bool:
    offset, indexed = 0, False
    for _ in range(_MOST_BOXES):
        file.seek(offset)
        if len(header := file.read(16)) < 8:
            break
        length, name = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        indexed |= name == b"moov"
        if offset + length > size:
            return indexed and name not in (b"moov", b"moof", b"mdat")  # some cameras append data of their own
        if length < 8:  # runs to the end of the file
            break
        offset += length
    return indexed


def _whole_matroska(head: bytes, size: int) -> bool:
    start = head.find(_SEGMENT) + len(_SEGMENT)
    if not len(_SEGMENT) <= start < len(head):
        return False
    width = 9 - head[start].bit_length()
    unknown = (1 << 7 * width) - 1  # what a live recording gives as its length
    length = int.from_bytes(head[start : start + width]) & unknown
    return length == unknown or start + width + length <= size
