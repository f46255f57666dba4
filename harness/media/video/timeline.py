"""When a video's frames are shown, and which of them a request asks for."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from math import isfinite
from typing import Self

from msgspec import msgpack

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Video
from egoqa.harness.media.images import frame_durations, is_animation
from egoqa.harness.media.video.container import Stamp, cut_off, opened, stamp_of

# A time such as 1/30 s is not exact as a float, and must still name the frame that starts then.
_SLACK = 1e-6


class NoFrames(EgoqaError):
    """The file is sound, but this one request has no frame to take. Other questions about it can go on."""


@dataclass(frozen=True)
class Timeline:
    """In the stream's own ticks, in the order of showing."""

    ticks: Sequence[int]
    keyframes: Sequence[int]
    end: int
    tick: Fraction  # seconds
    square_end: int | None = None  # the later end by which square frames are spaced, as their cache keys promise

    @property
    def duration(self) -> float:
        return self.seconds(self.end)

    def seconds(self, ticks: int) -> float:
        return (ticks - self.ticks[0]) * self.tick.numerator / self.tick.denominator

    def start_of(self, index: int) -> float:
        return self.seconds(self.ticks[index]) if index < len(self.ticks) else self.duration

    def length_of(self, frames: range) -> float:
        return self.start_of(frames.stop) - self.start_of(frames.start)

    def shown_at(self, time: float) -> int:
        return max(0, bisect_right(self.ticks, time + _SLACK, key=self.seconds) - 1)

    def count_before(self, time: float) -> int:
        return bisect_left(self.ticks, time - _SLACK, key=self.seconds)

    def overlaps(self, start: float, end: float) -> bool:
        return start <= self.duration + _SLACK and end >= 0

    def on_screen(self, start: float, end: float) -> range:
        """The numbers of the frames that are on screen at any moment from `start` to `end`."""
        first = self.shown_at(start)
        return range(first, max(first + 1, self.count_before(end)))

    def within(self, start: float, end: float) -> range:
        """The frames that begin from `start` to `end` or, if none does, the one that is already on screen."""
        on_screen = self.on_screen(start, end)
        return range(self.count_before(start), on_screen.stop) or on_screen

    def packed(self) -> bytes:
        return msgpack.encode(
            [list(self.ticks), list(self.keyframes), self.end, self.tick.as_integer_ratio(), self.square_end]
        )

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        ticks, keyframes, end, tick, square_end = msgpack.decode(data)
        return cls(ticks, keyframes, end, Fraction(*tick), square_end)


def read_timeline(path: str, track: int | None) -> Timeline:
    """From the packets, none of which is decoded: a header's frame rate says nothing sure about any one frame."""
    return _read(path, stamp_of(path), track)


@lru_cache(maxsize=4096)
def _read(path: str, stamp: Stamp, track: int | None) -> Timeline:
    if is_animation(path):
        *starts, end = accumulate(frame_durations(path), initial=0)
        return Timeline(starts, [0], end, Fraction(1, 1000))
    shown, keyframes, end = array("q"), array("q"), -(2**63)
    with opened(path, track) as (container, stream):
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise cut_off(path)
            if not packet.size or (tick := packet.pts) is None:
                continue
            if packet.is_keyframe:
                keyframes.append(tick)
            # Frames before the first keyframe cannot be decoded, and an edit list hides the discarded ones.
            if keyframes and tick >= keyframes[0] and not packet.is_discard:
                shown.append(tick)
                end = max(end, tick + (packet.duration or 0))
            if len(shown) > limits.VIDEO_FRAMES:
                raise EgoqaError(f"{path}: over the limit of {limits.VIDEO_FRAMES:,} frames")
        if not shown or not stream.time_base:
            raise EgoqaError(f"{path}: the video has no frames")
        ticks = _compact(shown)
        if end <= ticks[-1]:
            end = ticks[-1] + (ticks[-1] - ticks[-2] if len(ticks) > 1 else 1)
        # Packets last in the order of decoding, so a pause in a recording can seem to follow one of the last frames.
        stated = (stream.start_time or 0) + (stream.duration or 0)
        return Timeline(
            ticks, _compact(keyframes), stated if ticks[-1] < stated < end else end, Fraction(stream.time_base), end
        )


def visible(timeline: Timeline, video: Video) -> range:
    """The numbers of the frames that count as the video: those of its span, or else all."""
    if video.span is None:
        return range(len(timeline.ticks))
    start, end = video.span
    if not start <= end:
        raise EgoqaError(f"{video.path}: the part to show, from {start:g} to {end:g} s, is not a span of time")
    if not timeline.overlaps(start, end):
        edge = f"ends at {end:g}" if end < 0 else f"starts at {start:g}"
        raise EgoqaError(f"{video.path}: the part to show {edge} s, but the video is {timeline.duration:g} s long")
    return timeline.within(start, end)


def timestamps(timeline: Timeline, video: Video, ticks: Sequence[int]) -> list[float]:
    """Seconds from the first visible frame, so that a span has the same times as a file that was cut to it."""
    skipped = timeline.ticks[visible(timeline, video).start] - timeline.ticks[0]
    return [timeline.seconds(tick - skipped) for tick in ticks]


def choose(timeline: Timeline, video: Video) -> list[int]:
    """The ticks of the frames on screen at the middles of `video.frames` equal parts of the allowed time.

    `video.span` and `video.window` are in the file's seconds. `video.times` count as `timestamps` do.
    """
    if timeline.square_end and not video.shape:
        timeline = replace(timeline, end=timeline.square_end)
    runs = allowed(timeline, video)
    if video.times:
        origin = timeline.start_of(visible(timeline, video).start)
        numbers = [_nearest(timeline, runs, origin + time) for time in video.times]
        return [timeline.ticks[number] for number in (dict.fromkeys(numbers) if video.shape else numbers)]
    first, last, count = runs[0], runs[-1], sum(map(len, runs))
    parts = video.among or video.frames
    places = _middles(timeline, runs, min(parts, count) if video.shape else parts)
    if video.shape:  # where one frame stays on screen for several parts, its neighbours take its place
        for part, place in enumerate(places):
            places[part] = min(max(place, places[part - 1] + 1 if part else 0), count - len(places) + part)
    chosen = [places[part] for part in video.indices if part < len(places)] if video.indices else places
    return [timeline.ticks[first[place] if place < len(first) else last[place - len(first)]] for place in chosen]


def _middles(timeline: Timeline, runs: Sequence[range], parts: int) -> list[int]:
    """For each part, the place among the frames of `runs` of the one that is on screen at its middle."""
    lengths, places = [*map(timeline.length_of, runs)], []
    for part in range(parts):
        offset, run, before = sum(lengths) * (part + 0.5) / parts, runs[0], 0
        if offset >= lengths[0] - _SLACK and len(runs) > 1:
            offset, run, before = offset - lengths[0], runs[1], len(runs[0])
        index = timeline.shown_at(timeline.start_of(run.start) + offset)
        places.append(before + min(max(index - run.start, 0), len(run) - 1))
    return places


def _nearest(timeline: Timeline, runs: Sequence[range], time: float) -> int:
    """The number of the allowed frame that is on screen at `time`, or else closest to it."""
    shown = timeline.shown_at(time)
    return min((min(max(shown, run.start), run.stop - 1) for run in runs), key=lambda index: abs(index - shown))


def allowed(timeline: Timeline, video: Video) -> list[range]:
    """The numbers of the frames to choose from, in one or two runs, neither of them empty."""
    frames = visible(timeline, video)
    if video.window is None:
        if video.outside:
            raise NoFrames(f"{video.path}: the question has no interval to leave out")
        return [frames]
    start, end = video.window
    about = f"{video.path}: the interval from {start:g} to {end:g} s"
    if not (isfinite(start) and isfinite(end) and start <= end):
        raise NoFrames(f"{about} is not a span of time")
    if not timeline.overlaps(start, end):
        if video.outside:
            return [frames]
        raise NoFrames(f"{about} lies outside the video, which is {timeline.duration:g} s long")
    if not video.outside:
        if run := _common(timeline.within(start, end), frames):
            return [run]
        raise NoFrames(f"{about} lies outside the part of the video that is shown")
    hidden = timeline.on_screen(start, end)
    around = _common(range(hidden.start), frames), _common(range(hidden.stop, frames.stop), frames)
    if runs := [run for run in around if run]:
        return runs
    raise NoFrames(f"{about} covers the whole video, so no frame lies outside it")


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _compact(ticks: Sequence[int]) -> Sequence[int]:
    """Sorted. A constant rate becomes a range, so that thousands of clips take no memory."""
    ordered = array("q", sorted(set(ticks)))
    even = range(ordered[0], ordered[-1] + 1, ordered[1] - ordered[0] if len(ordered) > 1 else 1)
    return even if len(even) == len(ordered) and ordered == array("q", even) else ordered
