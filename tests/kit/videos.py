"""Drawn videos, and a tiny QaEgo4D made of them."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from egoqa.cache.digests import file_digest
from egoqa.harness.core.chat import Video

REAL_CLIPS = Path(__file__).resolve().parents[3] / "shared" / "data" / "clips"

COLOURS = ("red", "green", "blue", "yellow")
PLACES = ("top left", "top right", "bottom left", "bottom right")
COUNTS = ("one", "two", "three", "four")
SCENE_SECONDS = 2


def real_clip(name: str) -> Path:
    if not (REAL_CLIPS / name).is_file():
        pytest.skip(f"the real clip {name} is not distributed with egoqa; it is looked for in ../shared/data/clips")
    return REAL_CLIPS / name


def video_part(path: Path, frames: int = 4, size: int = 32, **more: Any) -> Video:
    return Video(file_digest(path), frames, size, path=str(path), **more)


def numbered(index: int, size: tuple[int, int] = (96, 64)) -> Image.Image:
    """Differs from its neighbours, and from itself turned or mirrored."""
    picture = Image.new("RGB", size, (40, 60 + index % 120, 90))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 15, 7), fill="red")
    draw.ellipse((index % 80, 30, index % 80 + 14, 44), fill="white")
    draw.text((30, 8), str(index), fill="yellow")
    return picture


def write_video(
    path: Path,
    pictures: Sequence[Image.Image] | int = 60,
    *,
    rate: int = 10,
    times: Iterable[float] | None = None,
    codec: str = "libx264",
    options: dict[str, str] | None = None,
    muxer: dict[str, str] | None = None,
    rotation: int = 0,
    mirror: bool = False,
    audio: bool = False,
    cover: bool = False,
) -> Path:
    """`pictures`, or that many numbered ones, at `times` if given. Sound comes before the video."""
    if isinstance(pictures, int):
        pictures = [numbered(index) for index in range(pictures)]
    if options is None:
        options = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"} if codec == "libx264" else {}
    if codec == "libx264":  # with AVX-512, the same pictures do not always give the same bytes
        options = options | {"x264-params": f"cpu-independent=1:{options.get('x264-params', '')}".rstrip(":")}
    tick = Fraction(1, rate if times is None else 1000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        if cover:
            art: Any = container.add_stream("mjpeg", width=128, height=128, pix_fmt="yuvj420p")
            art.disposition = av.stream.Disposition.attached_pic.value
        if audio:
            sound = container.add_stream("aac", rate=8000, layout="mono")
        stream: Any = container.add_stream(codec, rate=rate, options=options, time_base=tick)
        stream.width, stream.height, stream.pix_fmt = *pictures[0].size, "yuv420p"
        stream.codec_context.thread_count = 1
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if cover:
            container.mux([*art.encode(av.VideoFrame.from_image(Image.new("RGB", (128, 128)))), *art.encode()])
        if audio:  # a second longer than the video
            silence = av.AudioFrame("fltp", "mono", 8000 * (len(pictures) // rate + 1))
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode(None)])
        ticks = range(len(pictures)) if times is None else [round(time / tick) for time in times]
        for pts, picture in zip(ticks, pictures, strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = pts, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def disc(size: tuple[int, int], shade: int = 0) -> Image.Image:
    """A white circle, half as wide as the shorter side, on grey."""
    picture, radius = Image.new("RGB", size, (shade,) * 3), min(size) // 4
    ImageDraw.Draw(picture).circle((size[0] // 2, size[1] // 2), radius, "white")
    return picture


def write_hdr(path: Path, pictures: Sequence[Image.Image], curve: str, x265: str = "") -> Path:
    """Ordinary pictures as 10-bit HEVC in BT.2020, with their white at HDR's reference white (BT.2100, BT.2408)."""
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    luma = np.array([0.2627, 0.6780, 0.0593])
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream("libx265", 10, {"x265-params": f"log-level=none:pools=none:{x265}"})
        stream.width, stream.height, stream.pix_fmt = *pictures[0].size, "yuv420p10le"
        tags = stream.codec_context
        tags.color_trc, tags.color_primaries, tags.colorspace, tags.color_range = {"pq": 16, "hlg": 18}[curve], 9, 9, 1
        for picture in pictures:
            nits = 203 * (np.asarray(picture) / 255) ** 2.4 @ to_2020.T + 1e-6
            if curve == "pq":
                light = (nits / 10000) ** 0.1593017578125
                signal = ((0.8359375 + 18.8515625 * light) / (1 + 18.6875 * light)) ** 78.84375
            else:
                scene = nits / 1000 * (nits @ luma / 1000)[..., None] ** (-0.2 / 1.2)
                bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
                signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
            y = signal @ luma
            planes = 64 + 876 * y, 512 + 896 * (signal[..., 2] - y) / 1.8814, 512 + 896 * (signal[..., 0] - y) / 1.4746
            frame = av.VideoFrame(*picture.size, "yuv444p10le")
            for plane, values in zip(frame.planes, planes, strict=True):
                plane.update(np.pad(values.round(), ((0, 0), (0, plane.line_size // 2 - picture.width))).astype("<u2"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_tracks(path: Path, *tracks: tuple[str, int, int, bool]) -> Path:
    """Each track has a colour, a side, a number of frames, and whether it is marked as the default."""
    with av.open(str(path), "w") as container:
        streams: list[Any] = [container.add_stream("mpeg4", 10, width=side, height=side) for _, side, *_ in tracks]
        for stream, (*_, default) in zip(streams, tracks, strict=True):
            stream.disposition = int(default)
        for stream, (colour, side, count, _) in zip(streams, tracks, strict=True):
            for _ in range(count):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (side, side), colour))))
            container.mux(stream.encode())
    return path


def pictures_in(body: dict[str, Any]) -> list[Image.Image]:
    """The frames of a chat completion's last message, as the server got them."""
    content = body["messages"][-1]["content"]
    urls = [part["image_url"]["url"] for part in content if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def write_qaego4d(folder: Path, form: str = "groundvqa", *, clips: int = 2, videos: bool = True) -> Path:
    """A dataset with test, val and train splits of `clips` clips each, and three questions a clip.

    A clip has three scenes of two seconds. Each question (colour, where, how many) is about one of them. `form` is
    "groundvqa" (open and closed; val only open), "original" (only open) or "rekv" (open and closed).
    """
    folder.mkdir(parents=True, exist_ok=True)
    for number, split in enumerate(("test", "val", "train")):
        rows = []
        for index in range(clips):
            name, seed = f"{split}-clip{index}", number * clips + index
            rows += _questions(name, seed)
            if videos:
                write_video(
                    folder / ("videos" if form == "rekv" else "v1/clips") / f"{name}.mp4", _scenes(seed), rate=5
                )
        for name, content in _files(form, split, rows).items():
            (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    return folder


def _scenes(seed: int) -> list[Image.Image]:
    scenes = [Image.new("RGB", (64, 64), "white") for _ in range(3)]
    colour, place, number = map(ImageDraw.Draw, scenes)
    colour.ellipse((8, 8, 56, 56), fill=COLOURS[seed % 4])
    x, y = (seed + 1) % 2 * 32, (seed + 1) % 4 // 2 * 32
    place.rectangle((x + 4, y + 4, x + 28, y + 28), fill="black")
    for dot in range((seed + 2) % 4 + 1):
        number.ellipse((2 + 16 * dot, 26, 14 + 16 * dot, 38), fill="black")
    for draw in (colour, place, number):  # no two clips have the same bytes
        draw.text((0, 54), str(seed), fill="grey")
    return [scene for scene in scenes for _ in range(5 * SCENE_SECONDS)]


def _questions(clip: str, seed: int) -> list[dict[str, Any]]:
    asked = {
        "What colour was the ball?": COLOURS,
        "Where did I put the box?": PLACES,
        "How many dots were there?": COUNTS,
    }
    return [
        {
            "video_id": clip,
            "sample_id": f"{clip}_{scene}",
            "question": question,
            "answer": (answer := options[(seed + scene) % 4]),
            "moment_start_frame": 30.0 * SCENE_SECONDS * scene,
            "moment_end_frame": 30.0 * SCENE_SECONDS * (scene + 1),
            "wrong_answers": [option for option in options if option != answer],
        }
        for scene, (question, options) in enumerate(asked.items())
    ]


def _files(form: str, split: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    if form == "rekv":
        clips: dict[str, list[Any]] = {}
        for row in rows:
            window = [int(row["moment_start_frame"]) // 30, int(row["moment_end_frame"]) // 30]
            turn = {"question": row["question"], "choices": sorted([row["answer"], *row["wrong_answers"]])}
            clips.setdefault(row["video_id"], []).append(turn | {"answer": row["answer"], "temporal_windows": [window]})
        entries = [
            {"video_id": name, "video_path": f"data/qaego4d/videos/{name}.mp4", "duration": 6.0, "conversations": turns}
            for name, turns in clips.items()
        ]
        return {f"{split}_mc.json": entries}
    if form == "groundvqa":
        rows = [row | {"video_uid": f"{row['video_id']}-source"} for row in rows]
    plain = [{key: value for key, value in row.items() if key != "wrong_answers"} for row in rows]
    if form == "original":
        return {f"annotations.{split}.json": plain}
    files = {f"annotations.QaEgo4D_{split}.json": rows if split == "train" else plain}
    return files | ({"annotations.QaEgo4D_test_close.json": rows} if split == "test" else {})
