"""Frames taken by seeking, against a plain decode from start to end."""

import math
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import av
import numpy as np
import pytest
from PIL import Image

from egoqa.cache.frames import FrameStore
from egoqa.harness.core.sample import Clip
from egoqa.harness.media import video as videos
from egoqa.harness.media.inventory import frameless
from egoqa.harness.media.video import as_images, measure, read_frames
from egoqa.harness.media.video.timeline import NoFrames
from kit.videos import numbered, real_clip, video_part, write_video

UNEVEN = list(accumulate([0, *[0.02, 0.1, 0.033, 0.7, 0.05] * 12]))[:60]
KINDS = {
    "b-frames.mp4": {},
    "no-b-frames.mp4": {"options": {"bf": "0", "g": "7"}},
    "open-gop.mp4": {"options": {"x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}},
    "gradual-refresh.mp4": {"options": {"x264-params": "keyint=10:intra-refresh=1:scenecut=0"}},
    "one-keyframe.mp4": {"options": {"g": "999"}},
    "variable-rate.mp4": {"times": UNEVEN},
    "variable-rate.mkv": {"times": UNEVEN},
    "late-start.mp4": {"times": [7.3 + n / 10 for n in range(60)]},
    "late-start.mkv": {"times": [7.3 + n / 10 for n in range(60)]},
    "trimmed-by-edit-list.mp4": {"times": [n / 10 - 0.5 for n in range(60)]},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "quarter-turn.mp4": {"rotation": 90},
    "half-turn.mov": {"rotation": 180},
    "three-quarter-turn.mp4": {"rotation": -90},
    "sound-first.mp4": {"audio": True},
    "cover-art.mp4": {"cover": True, "audio": True},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=12:log-level=none:pools=none"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "mpeg4.mp4": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "accents é and spaces: 100%d.mp4": {},
}


def decoded_through(path, size, keep=None):
    """Each frame's time and pixels (of the times in `keep`, if given), with no code of ours."""
    with av.open(f"file:{path}") as container:
        stream = next(s for s in container.streams.video if s.codec_context.name != "mjpeg")
        frames, first = [], None
        for frame in container.decode(stream):
            first = frame.pts if first is None else first
            time, pixels = float((frame.pts - first) * stream.time_base), None
            if keep is None or time in keep:
                upright = frame.to_image().rotate(frame.rotation, expand=True)
                pixels = upright.resize((size, size), Image.Resampling.BICUBIC).tobytes()
            frames.append((time, pixels))
        return frames


def plain(frames):
    return [(frame.time, frame.picture.tobytes()) for frame in frames]


def times(path, frames, **more):
    return [frame.time for frame in read_frames(video_part(path, frames, **more))]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Six seconds at ten frames a second."""
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def decodes(monkeypatch):
    """The ticks of every decode."""
    calls, real = [], videos.decode
    monkeypatch.setattr(videos, "decode", lambda *args: calls.append(set(args[2])) or real(*args))
    return calls


@pytest.mark.parametrize("name", KINDS)
def test_seeking_equals_a_sequential_decode(tmp_path, name):
    path = write_video(tmp_path / name, **KINDS[name])
    # A size of its own for each count, so that no frame comes from an earlier decode.
    for size, count in enumerate((1, 7, 23, 2000), 24):
        every, length = decoded_through(path, size), measure(Clip(str(path))).file_seconds
        middles = [length * (part + 0.5) / count for part in range(count)]
        expected = [next(frame for frame in reversed(every) if frame[0] <= middle + 1e-6) for middle in middles]
        assert plain(read_frames(video_part(path, count, size))) == expected
    assert set(expected) == set(every)
    assert len({pixels for _, pixels in every}) == len(every) >= 55


@pytest.mark.parametrize("name", ["cook_joined_25s.mp4", "gopro_walk.mp4", "intel_bottles.mp4"])
def test_seeking_equals_a_sequential_decode_of_real_footage(name):
    found = plain(read_frames(video_part(real_clip(name), 9, 64)))
    keep = {time for time, _ in found}
    assert found == [frame for frame in decoded_through(real_clip(name), 64, keep) if frame[0] in keep]
    assert len(keep) == 9


@pytest.mark.parametrize("name", ["b-frames.mp4", "late-start.mp4", "late-start.mkv", "sound-first.mp4"])
def test_times_count_from_the_first_frame(tmp_path, name):
    path = write_video(tmp_path / name, **KINDS[name])
    assert measure(Clip(str(path))).file_seconds == pytest.approx(6.0)
    assert times(path, 3) == [1.0, 3.0, 5.0]


@pytest.mark.parametrize(
    ("rotation", "mirror", "corner"),
    [(0, False, (1, 1)), (90, False, (1, 46)), (180, False, (46, 46)), (-90, False, (46, 1)), (0, True, (46, 1))],
)
def test_the_marked_corner_goes_where_the_display_matrix_says(tmp_path, rotation, mirror, corner):
    path = write_video(tmp_path / "turned.mp4", 3, rotation=rotation, mirror=mirror)
    picture = read_frames(video_part(path, 1, 48))[0].picture
    assert [(x, y) for x in (1, 46) for y in (1, 46) if picture.getpixel((x, y))[0] > 180] == [corner]


def test_cover_art_that_comes_first_is_passed_over(tmp_path, clip):
    path = write_video(tmp_path / "cover.mp4", cover=True)
    # FFmpeg writes the art behind the tracks, in the file's last box. Other tools put it in front.
    data = path.read_bytes()
    tracks, art = data.rindex(b"trak") - 4, data.rindex(b"udta") - 4
    path.write_bytes(data[:tracks] + data[art:] + data[tracks:art])
    with av.open(str(path)) as container:
        assert [stream.codec_context.name for stream in container.streams.video] == ["mjpeg", "h264"]
    assert plain(read_frames(video_part(path))) == plain(read_frames(video_part(clip)))


def test_a_preview_stream_that_comes_first_is_passed_over(tmp_path):
    with av.open(str(path := tmp_path / "two.mkv"), "w") as container:
        streams = {
            colour: container.add_stream("mpeg4", rate=10, width=side, height=side)
            for colour, side in (("red", 16), ("blue", 64))
        }
        for colour, stream in streams.items():
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 64), colour))))
            container.mux(stream.encode())
    red, _, blue = read_frames(video_part(path, 1))[0].picture.getpixel((5, 5))
    assert blue > 200 > red


def test_a_short_clip_repeats_frames(tmp_path):
    assert times(write_video(tmp_path / "three.mp4", 3), 6) == [0.0, 0.0, 0.1, 0.1, 0.2, 0.2]
    assert times(write_video(tmp_path / "one.mp4", 1), 2) == [0.0, 0.0]


@pytest.mark.parametrize(
    ("window", "outside", "expected"),
    [
        ((2.0, 4.0), False, [2.5, 3.5]),
        ((2.0, 4.0), True, [1.0, 5.0]),
        ((2.34, 2.34), False, [2.3, 2.3]),
        ((3.0, 3.0), True, [1.4, 4.5]),
        ((5.0, 60.0), False, [5.2, 5.7]),
        ((-3.0, 1.0), False, [0.2, 0.7]),
        ((6.0, 6.0), False, [5.9, 5.9]),
        ((0.0, 6.0), False, [1.5, 4.5]),
        ((0.0, 5.9), True, [5.9, 5.9]),
        ((7.0, 9.0), True, [1.5, 4.5]),
    ],
)
def test_intervals(clip, window, outside, expected):
    assert times(clip, 2, window=window, outside=outside) == expected


@pytest.mark.parametrize(
    ("window", "outside", "message"),
    [
        ((7.0, 9.0), False, "lies outside the video, which is 6 s long"),
        ((0.0, 6.0), True, "covers the whole video"),
        ((0.05, 99.0), True, "covers the whole video"),
        ((4.0, 2.0), False, "not a span of time"),
        ((math.nan, 2.0), True, "not a span of time"),
        (None, True, "no interval"),
    ],
)
def test_a_request_with_no_frame_to_take_is_named(clip, window, outside, message):
    part = video_part(clip, window=window, outside=outside)
    assert message in frameless(part)
    with pytest.raises(NoFrames, match=f"clip.mp4: .*{message}"):
        read_frames(part)


def test_oracle_frames_show_the_named_scene_and_the_others_never_do():
    path = real_clip("cook_joined_25s.mp4")
    # The scenes are found in the pixels, so a wrong timestamp cannot hide a wrong frame.
    every = [pixels for _, pixels in decoded_through(path, 16)]
    jumps = abs(np.diff([np.frombuffer(pixels, np.uint8).astype(int) for pixels in every], axis=0)).sum(axis=1)
    cuts = sorted(np.argsort(jumps)[-4:] + 1)
    assert cuts == [150, 300, 450, 600]
    scene_of = {pixels: bisect_right(cuts, index) for index, pixels in enumerate(every)}

    def scenes(count, window, outside):
        frames = read_frames(video_part(path, count, 16, window=window, outside=outside))
        assert all((window[0] <= frame.time < window[1]) != outside for frame in frames)
        return {scene_of[frame.picture.tobytes()] for frame in frames}

    for scene in range(5):
        window = (5.0 * scene, 5.0 * scene + 5)
        assert scenes(8, window, outside=False) == {scene}
        assert scenes(8, window, outside=True) == set(range(5)) - {scene}
    assert scenes(200, (10.0, 15.0), outside=False) == {2}  # every frame, up to both cuts


def test_timestamps_stand_before_their_frames(clip):
    parts = as_images(video_part(clip, 2, stamp="[Frame at {time}s]"))
    assert parts[::2] == ["[Frame at 1.5s]", "[Frame at 4.5s]"]
    assert parts[1::2] == as_images(video_part(clip, 2))
    assert [(picture.mode, picture.size) for picture in parts[1::2]] == [("RGB", (32, 32))] * 2


def test_a_frame_is_decoded_once_however_the_questions_are_ordered(tmp_path, decodes):
    paths = [write_video(tmp_path / f"{n}.mp4", [numbered(n + i) for i in range(8)]) for n in range(5)]
    parts = [video_part(path) for path in paths]
    store = FrameStore(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: plain(read_frames(part, store)), parts * 6))
    assert results == results[:5] * 6
    assert len(decodes) == 5
    read_frames(video_part(paths[0], 8), store)
    assert len(decodes[-1]) == 4


def test_a_caller_cannot_spoil_a_kept_frame(tmp_path, clip, decodes):
    first = read_frames(video_part(clip), FrameStore(tmp_path))
    before = plain(first)
    first[0].picture.paste("black", (0, 0, 32, 32))
    assert plain(read_frames(video_part(clip), FrameStore(tmp_path))) == before
    assert len(decodes) == 1
