"""Time and memory of taking 32 frames from a long video, against decoding it through.

Run: python benchmarks/video_seek.py (Linux or macOS). It makes its own videos in a temporary folder.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import av

T = TypeVar("T")
RATE, FRAMES, SIDE = 30, 32, 336


def encode_piece(path: Path, size: tuple[int, int], keyframe_interval: int) -> None:
    """A camera that pans over a textured scene, with sensor noise, in H.264 with B-frames."""
    import numpy as np
    from PIL import Image

    rng, (width, height) = np.random.default_rng(0), size
    coarse = Image.fromarray(rng.integers(0, 240, (height // 8, width // 8, 3), np.uint8))
    scene = np.asarray(coarse.resize((2 * width, 2 * height), Image.Resampling.BICUBIC)).clip(0, 240)
    options = {"preset": "veryfast", "crf": "26", "x264-params": f"keyint={keyframe_interval}:scenecut=0"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options=options, width=width, height=height)
        for index in range(keyframe_interval * -(-240 // keyframe_interval)):
            x, y = int(width / 2 * (1 + np.sin(index / 40))), int(height / 2 * (1 + np.cos(index / 70)))
            view = scene[y : y + height, x : x + width] + rng.integers(0, 12, (height, width, 1), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        container.mux(stream.encode(None))


def repeat(piece: Path, path: Path, minutes: float, title: str = "") -> None:
    """Copies packets, as encoding 80 minutes would take far longer than the measurement."""
    with av.open(str(path), "w") as container:
        container.metadata["title"] = title
        with av.open(str(piece)) as source:
            stream = container.add_stream_from_template(source.streams.video[0])
            frames, ticks = source.streams.video[0].frames, source.streams.video[0].duration or 0
        for lap in range(max(1, round(minutes * 60 * RATE / frames))):
            with av.open(str(piece)) as source:
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts = packet.pts + lap * ticks, packet.dts + lap * ticks
                        packet.stream = stream
                        container.mux(packet)


def decode_through(path: Path) -> float:
    """On all cores, and without converting a single frame."""
    start = time.perf_counter()
    with av.open(str(path)) as container:
        container.streams.video[0].thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass
    return time.perf_counter() - start


def seek(path: Path) -> tuple[float, float, float]:
    """Seconds for the first read (index, hash, decode, resize) and for a second one, and peak megabytes."""
    from egoqa.cache.digests import file_digest
    from egoqa.cache.frames import FrameStore
    from egoqa.harness.core.chat import Video
    from egoqa.harness.media.video import read_frames

    video, seconds = Video(file_digest(path), FRAMES, SIDE, path=str(path)), []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start = time.perf_counter()
            assert len({frame.time for frame in read_frames(video, FrameStore(Path(cache)))}) == FRAMES
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds[0], seconds[1], peak / 1e6


def alone(function: Callable[..., T], *arguments: Any) -> T:
    """In a new process, so that nothing is remembered and the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 360), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--keyframe-interval", type=int, default=250, help="in frames; 250 is x264's default")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        piece, short, long = (Path(folder, f"{name}.mp4") for name in ("piece", "short", "long"))
        alone(encode_piece, piece, tuple(given.size), given.keyframe_interval)
        alone(repeat, piece, short, given.minutes)
        alone(repeat, piece, long, 10 * given.minutes)
        # In turns, so that a busy machine slows both sides alike.
        runs = [(alone(decode_through, short), alone(seek, short), alone(seek, long)) for _ in range(given.repeats)]
        print(f"{given.size[0]}x{given.size[1]} H.264, a keyframe every {given.keyframe_interval} frames")
        for path, minutes, column in ((short, given.minutes, 1), (long, 10 * given.minutes, 2)):
            first, again, peak = map(median, zip(*(run[column] for run in runs), strict=True))
            print(
                f"{minutes:g} min ({path.stat().st_size / 1e6:.0f} MB): {FRAMES} frames in {first:.2f} s, "
                f"again in {again:.3f} s, peak memory {peak:.0f} MB"
            )
    through, ratio = median(run[0] for run in runs), median(run[0] / run[1][0] for run in runs)
    print(f"Decoding {given.minutes:g} min through takes {through:.1f} s: seeking is {ratio:.1f} times as fast")


if __name__ == "__main__":
    main()
