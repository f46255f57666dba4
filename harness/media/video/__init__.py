"""Video files: sampled by time, and decoded once."""

import platform
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import av
import PIL
from PIL import Image as Pillow

from egoqa.cache.digests import file_digest
from egoqa.cache.frames import NO_FRAMES, FrameStore
from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Video
from egoqa.harness.media.images import Picture, changed_file
from egoqa.harness.media.video.container import stamp_of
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

        def keep(entries: Mapping[str, bytes]) -> None:
            if stamp_of(video.path) != stamp:
                raise changed_file(video.path)
            store.put(entries)

        _verify(video)
        if packed := store.get(source):  # finding the timeline reads the whole file, so it is stored too
            timeline = Timeline.unpacked(packed)
        else:
            timeline = read_timeline(video.path, video.track)
            keep({source: timeline.packed()})
        ticks = choose(timeline, video)
        stored = ((tick, store.get(f"{look} {tick}")) for tick in set(ticks))
        pictures = {tick: Pillow.frombytes("RGB", video.frame_size, data) for tick, data in stored if data}
        if missing := set(ticks) - pictures.keys():
            decoded = decode(video, timeline, missing)
            keep({f"{look} {tick}": picture.tobytes() for tick, picture in decoded.items()})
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


def _verify(video: Video) -> None:
    try:
        found = file_digest(video.path)
    except OSError as error:
        raise EgoqaError(f"{video.path}: {error.strerror}") from None
    if found != video.digest:
        raise changed_file(video.path)
