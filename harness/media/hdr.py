"""Tone-mapping HDR frames to ordinary colours, with FFmpeg's scaler."""

import threading
from functools import lru_cache

import av
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from egoqa.harness.core.chat import Hdr

CURVES: dict[Hdr, ColorTrc] = {"pq": ColorTrc.SMPTE2084, "hlg": ColorTrc.ARIB_STD_B67}

_lock = threading.Lock()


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
