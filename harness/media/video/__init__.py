"""Video files: measured, sampled by time, and decoded once."""

import platform
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import av
import PIL
from PIL import Image as Pillow

from egoqa.cache.digests import file_digest
from egoqa.cache.frames import NO_FRAMES, FrameStore
from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Video
from egoqa.harness.core.files import naming
from egoqa.harness.core.sample import Clip, ClipFacts, Extent
from egoqa.harness.media.images import Picture, animation_shape, changed_file, is_animation
from egoqa.harness.media.video.container import Stamp, main_track, opened, stamp_of, tracks_of
from egoqa.harness.media.video.decoding import CURVES, decode, display_turns, turned_size
from egoqa.harness.media.video.timeline import NoFrames, Timeline, allowed, choose, read_timeline, timestamps, visible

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

        with naming(video.path):
            if file_digest(video.path) != video.digest:
                raise changed_file(video.path)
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


def measure(clip: Clip) -> ClipFacts:
    """Its shape, colours, track and numbers of frames. Raises EgoqaError unless the file is whole and has the span."""
    facts = _of_picture(clip.path, stamp_of(clip.path))
    timeline = read_timeline(clip.path, facts.track)
    whole = Video("", 1, path=clip.path, span=clip.span)
    frames = visible(timeline, whole)

    def around_interval(outside: bool) -> Extent | None:
        with suppress(NoFrames):
            return _extent(timeline, allowed(timeline, replace(whole, window=clip.interval, outside=outside)))
        return None

    inside, outside = map(around_interval, (False, True)) if clip.interval else (None, None)
    seconds, start = round(timeline.duration, 3), round(timeline.start_of(frames.start), 3)
    full = _extent(timeline, [frames])
    return replace(facts, file_seconds=seconds, start=start, full=full, inside=inside, outside=outside)


def _extent(timeline: Timeline, runs: Sequence[range]) -> Extent:
    return Extent(round(sum(map(timeline.length_of, runs)), 3), sum(map(len, runs)))


@lru_cache(maxsize=4096)
def _of_picture(path: str, stamp: Stamp) -> ClipFacts:
    """The facts that are the same for every span of the file."""
    if is_animation(path):
        return ClipFacts(animation_shape(path))
    with opened(path) as (container, largest):
        main, tracks = main_track(container), len(tracks_of(container))
        track = None if main == largest.index else main
    with opened(path, track) as (container, stream):
        hdr = next((name for name, curve in CURVES.items() if curve == stream.codec_context.color_trc), None)
        stored = max(1, round(stream.width * (stream.sample_aspect_ratio or 1))), stream.height
        for packet in container.demux(stream):  # only a decoded frame tells which way is up
            with suppress(av.InvalidDataError):
                for frame in packet.decode():
                    return ClipFacts(turned_size(stored, display_turns(frame)), hdr, track, tracks)
    raise EgoqaError(f"{path}: damaged video: none of its frames can be decoded")
