"""Decoding chosen frames by seeking."""

import os
import struct
import threading
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import groupby

import av
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter
from av.video.stream import VideoStream
from PIL import ImageOps
from PIL.Image import Transpose

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Hdr, Video
from egoqa.harness.core.sizes import Size
from egoqa.harness.media.images import Picture, animation_frames, is_animation, resized
from egoqa.harness.media.video.container import opened
from egoqa.harness.media.video.timeline import Timeline

_CORES = os.cpu_count() or 1
_THREADS = min(4, _CORES)  # for one clip
# Each decoder holds frames of its own, and more of them than cores only push each other out of the processor's cache.
_decoders = threading.BoundedSemaphore(min(32, _CORES))
# The same pixels on every processor.
_SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT

CURVES: dict[Hdr, ColorTrc] = {"pq": ColorTrc.SMPTE2084, "hlg": ColorTrc.ARIB_STD_B67}

_lock = threading.Lock()


def decode(video: Video, timeline: Timeline, ticks: Collection[int]) -> dict[int, Picture]:
    """The frames at `ticks`, upright and of the request's size."""
    if is_animation(video.path):
        numbers = {bisect_right(timeline.ticks, tick) - 1 for tick in ticks}
        return dict(zip(sorted(ticks), animation_frames(video.path, numbers, video.frame_size), strict=True))
    by_keyframe = groupby(sorted(ticks), lambda tick: bisect_right(timeline.keyframes, tick) - 1)
    groups = [(key, set(group)) for key, group in by_keyframe]
    # Decoders at different keyframes never wait for each other, as the threads of one decoder do.
    decoders = min(_THREADS, len(groups))
    work = partial(_decode_groups, video, timeline, _THREADS // decoders)
    waiting = iter(groups)  # shared, so that a decoder that is done early takes over from the others
    with ThreadPoolExecutor(decoders) as pool:
        shares = pool.map(work, [waiting] * decoders)
        return {tick: picture for share in shares for tick, picture in share.items()}


def _decode_groups(
    video: Video, timeline: Timeline, threads: int, groups: Iterator[tuple[int, set[int]]]
) -> dict[int, Picture]:
    """Each group is a keyframe's number and the ticks that follow it."""
    pictures: dict[int, Picture] = {}
    turns: list[Transpose] | None = None
    with _decoders, opened(video.path, video.track) as (container, stream):
        stream.thread_type, stream.thread_count = "AUTO", threads
        scaler, ratio = VideoReformatter(), stream.width / stream.height
        for key, missing in groups:
            # A seek can land late, and some keyframes only begin a gradual refresh: then start further back.
            for start in dict.fromkeys((key, max(0, key - 1), max(0, key - 2), 0)):
                for tick, frame in _frames(container, stream, timeline.keyframes[start], frozenset(missing)):
                    turns = display_turns(frame) if turns is None else turns
                    pictures[tick] = _picture(frame, turns, video, scaler, ratio)
                    missing.discard(tick)
                if not missing:
                    break
            else:
                time = timeline.seconds(min(missing))
                raise EgoqaError(f"{video.path}: damaged video: the frame at {time:.2f} s cannot be decoded")
    return pictures


def _frames(
    container: InputContainer, stream: VideoStream, keyframe: int, wanted: frozenset[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Those of the wanted frames that decode cleanly from the keyframe."""
    damaged = False
    for packet in _packets(container, stream, keyframe, wanted):
        if packet is not None and stream.codec_context.name == "h264":
            # No other frame depends on these. HEVC's mark makes no such promise.
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        for frame in stream.codec_context.decode(packet):
            if frame.pts is None or frame.pts < keyframe:
                continue
            damaged |= frame.is_corrupt  # the decoder paints over damage, and later frames inherit it
            if frame.pts in wanted and not damaged:
                yield frame.pts, frame


def _packets(
    container: InputContainer, stream: VideoStream, keyframe: int, wanted: frozenset[int]
) -> Iterator["av.Packet[VideoStream] | None"]:
    """From the keyframe to the last wanted packet, then None, which drains the decoder."""
    container.seek(keyframe, stream=stream)
    waiting, started = set(wanted), False
    for packet in container.demux(stream):
        if not packet.size or packet.pts is None:
            continue
        if not started and packet.is_keyframe and packet.pts > keyframe:
            return
        if started := started or packet.pts == keyframe:
            yield packet
            waiting.discard(packet.pts)
            if not waiting:
                break
    yield None


def display_turns(frame: av.VideoFrame) -> list[Transpose]:
    """What the display matrix asks for. `frame.rotation` would take a mirror for a half turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    sideways = abs(b) > abs(a)
    across, down = (c, b) if sideways else (a, d)
    steps = {Transpose.TRANSPOSE: sideways, Transpose.FLIP_LEFT_RIGHT: across < 0, Transpose.FLIP_TOP_BOTTOM: down < 0}
    return [step for step, needed in steps.items() if needed]


def turned_size(size: Size, turns: Sequence[Transpose]) -> Size:
    return (size[1], size[0]) if Transpose.TRANSPOSE in turns else size


def _picture(
    frame: av.VideoFrame, turns: Sequence[Transpose], video: Video, scaler: VideoReformatter, ratio: float
) -> Picture:
    """`ratio` is the stream's width over its height. A frame with another, as after turning a phone, gets bars."""
    # Scaling before the conversion to RGB is faster, but would change the pixels behind the square's cache keys.
    if video.shape or video.hdr:
        width, height = turned_size(video.frame_size, turns)
        wider = frame.width / frame.height / ratio if video.shape else 1
        size = max(1, round(width * min(1, wider))), max(1, round(height / max(1, wider)))
        frame = scaler.reformat(frame, *size, "rgb48le" if video.hdr else "rgb24", interpolation=_SCALING, threads=1)
    picture: Picture = (tone_mapped(frame, video.hdr) if video.hdr else frame).to_image()  # type: ignore[no-untyped-call]
    for turn in turns:
        picture = picture.transpose(turn)
    has_bars = video.shape and picture.size != video.frame_size
    return ImageOps.pad(picture, video.frame_size) if has_bars else resized(picture, video.frame_size)


def tone_mapped(frame: av.VideoFrame, hdr: Hdr) -> av.VideoFrame:
    """From 16-bit RGB to 8-bit BT.709. HDR's reference white becomes white."""
    # A copy without the mastering display's brightness, which the scaler would take for that of its output too.
    bare = av.VideoFrame.from_ndarray(frame.to_ndarray(), frame.format.name)
    unstated = frame.color_primaries == ColorPrimaries.UNSPECIFIED
    bare.color_trc, bare.color_primaries = CURVES[hdr], ColorPrimaries.BT2020 if unstated else frame.color_primaries
    with _lock:
        return _mapper(hdr, bare.color_primaries, bare.width, bare.height).reformat(
            bare, format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709, threads=1
        )


@lru_cache(maxsize=16)
def _mapper(*kind: object) -> VideoReformatter:
    """One for each kind of frame, since the scaler takes over a second to build its colour table for another."""
    return VideoReformatter()
