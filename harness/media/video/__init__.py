"""Video files: sampled by time, and decoded once."""

import platform
import threading
from collections.abc import Sequence
from typing import NamedTuple

import av
import PIL
from PIL import Image as Pillow

from egoqa.cache.digests import file_digest
from egoqa.cache.frames import NO_FRAMES, FrameStore
from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Video
from egoqa.harness.media.images import Picture
from egoqa.harness.media.video.container import Stamp, stamp_of
from egoqa.harness.media.video.decoding import decode
from egoqa.harness.media.video.timeline import Timeline, choose, read_timeline, timestamps

_VERSION = 1  # raise it when the same request would give other pixels
# A stored frame must be exactly a fresh one, so whatever computes it is in its name.
_MAKERS = (_VERSION, av.__version__, av.library_versions, PIL.__version__, platform.machine())
# Threads that want the same clip wait for one decode.
_locks = [threading.Lock() for _ in range(256)]


class VideoFrame(NamedTuple):
    time: float  # seconds from the first frame of the video, or of its span
    picture: Picture


def read_frames(video: Video, store: FrameStore = NO_FRAMES) -> Sequence[VideoFrame]:
    """In order. Raises `NoFrames` where only this request is at fault, and EgoqaError where the file is."""
    source = digest([_MAKERS, video.digest, video.track])
    look = digest([source, video.frame_size, bool(video.shape), video.hdr])
    with _locks[hash(video.digest) % len(_locks)]:
        stamp = stamp_of(video.path)
        _verify(video)
        timeline = _timeline(video, stamp, store, source)
        ticks = choose(timeline, video)
        stored = ((tick, store.get(f"{look} {tick}")) for tick in set(ticks))
        pictures = {tick: Pillow.frombytes("RGB", video.frame_size, data) for tick, data in stored if data}
        if missing := set(ticks) - pictures.keys():
            decoded = decode(video, timeline, missing)
            _require_unchanged(video, stamp)
            store.put({f"{look} {tick}": picture.tobytes() for tick, picture in decoded.items()})
            pictures |= decoded
    times = timestamps(timeline, video, ticks)
    return [VideoFrame(seconds, pictures[tick]) for seconds, tick in zip(times, ticks, strict=True)]


def as_images(video: Video, store: FrameStore = NO_FRAMES) -> list[str | Picture]:
    """The frames as parts of a message, each behind its timestamp if the request has them."""
    parts: list[str | Picture] = []
    for frame in read_frames(video, store):
        if video.stamp:
            parts.append(video.stamp.format(time=f"{frame.time:.1f}"))
        parts.append(frame.picture)
    return parts


def _timeline(video: Video, stamp: Stamp, store: FrameStore, name: str) -> Timeline:
    """It is stored too, since finding it reads the whole file."""
    if packed := store.get(name):
        return Timeline.unpacked(packed)
    timeline = read_timeline(video.path, stamp, video.track)
    _require_unchanged(video, stamp)
    store.put({name: timeline.packed()})
    return timeline


def _require_unchanged(video: Video, stamp: Stamp) -> None:
    if stamp_of(video.path) != stamp:
        raise _changed(video)


def _verify(video: Video) -> None:
    try:
        found = file_digest(video.path)
    except OSError as error:
        raise EgoqaError(f"{video.path}: {error.strerror}") from None
    if found != video.digest:
        raise _changed(video)


def _changed(video: Video) -> EgoqaError:
    return EgoqaError(f"{video.path}: the file changed during the run; run the command again")
