"""Measuring a clip: its shape, its colours, its track, and how many frames each part of it has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import av

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Video
from egoqa.harness.core.sample import Clip, ClipFacts, Extent
from egoqa.harness.media.animation import animation_shape, is_animation
from egoqa.harness.media.video.container import Stamp, main_track, opened, stamp_of, tracks_of
from egoqa.harness.media.video.decoding import CURVES, display_turns, turned_size
from egoqa.harness.media.video.timeline import NoFrames, Timeline, allowed, read_timeline, visible


def measure(clip: Clip) -> ClipFacts:
    """Raises EgoqaError unless the file is a whole video that has the clip's span."""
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
