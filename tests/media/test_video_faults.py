"""Files that are not whole videos."""

import os
import random
import wave

import av
import pytest

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits
from egoqa.harness.core.chat import Video
from egoqa.harness.core.sample import Clip
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.media.inventory import undecodable
from egoqa.harness.media.video import measure, read_frames
from egoqa.harness.media.video.timeline import NoFrames
from kit.videos import numbered, video_part, write_video


def refused(part, message):
    for step in (lambda part: measure(Clip(part.path)), read_frames):
        with pytest.raises(EgoqaError, match=message) as caught:
            step(part)
        assert part.path in str(caught.value)
        assert not isinstance(caught.value, NoFrames)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
@pytest.mark.parametrize(
    ("name", "muxer"),
    [("index-last.mp4", {}), ("index-first.mp4", {"movflags": "faststart"}), ("clip.mkv", {})],
)
def test_a_cut_off_file_is_named(tmp_path, name, muxer, share):
    path = write_video(tmp_path / name, 30, muxer=muxer)
    os.truncate(path, int(path.stat().st_size * share))
    refused(video_part(path), "cut off")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a video"),
        (b"<html>403 Forbidden</html>", "not a video"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"ffconcat version 1.0\nfile other.mp4\n", "not a video"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp4\n#EXT-X-ENDLIST\n", "not a video"),
    ],
)
def test_other_content_is_refused(tmp_path, content, message):
    write_video(tmp_path / "other.mp4", 3)
    (path := tmp_path / "clip.mp4").write_bytes(content)
    refused(video_part(path), message)


def test_an_image_or_a_sound_is_not_a_video(tmp_path):
    numbered(0).save(image := tmp_path / "image.mp4", "PNG")
    refused(video_part(image), "not a video")
    with wave.open(str(sound := tmp_path / "sound.wav"), "w") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))
    with av.open(str(sound)) as source, av.open(str(path := tmp_path / "sound.mov"), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        for frame in [*source.decode(audio=0), None]:
            container.mux(stream.encode(frame))
    refused(video_part(path), "no video stream")


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.mp4")
    refused(Video("", 1, 32, path=str(pipe)), "not a regular file")
    refused(Video("", 1, 32, path=str(tmp_path)), "not a regular file")
    refused(Video("", 1, 32, path=str(tmp_path / "absent.mp4")), "No such file")
    refused(Video("", 1, 32, path=f"concat:{write_video(tmp_path / 'real.mp4', 3)}"), "No such file")


def test_limits(tmp_path, monkeypatch):
    path = write_video(tmp_path / "clip.mp4", 20)
    assert "--max-frames or --resolution" in undecodable([video_part(path, 2048, 4096)], Watcher())[str(path)]
    monkeypatch.setattr(limits, "VIDEO_FRAMES", 10)
    refused(video_part(path), "over the limit of 10 frames")
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 1000)
    refused(video_part(write_video(tmp_path / "large.mp4", 3)), "over the limit of 1,000 pixels")


def test_a_changed_file_is_not_served_under_its_old_digest(tmp_path):
    part = video_part(path := write_video(tmp_path / "clip.mp4", 9))
    read_frames(part)
    info = path.stat()
    path.write_bytes(path.read_bytes().replace(b"x264 - core", b"X264 - core"))
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    with pytest.raises(EgoqaError, match="changed during the run"):
        read_frames(part)


def test_a_damaged_frame_is_an_error_and_not_a_picture(tmp_path):
    path = write_video(tmp_path / "clip.mp4", 36)
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux() if packet.is_keyframe][1]
    data = bytearray(path.read_bytes())
    data[start + size // 2 : start + size] = bytes(size - size // 2)
    path.write_bytes(data)
    with pytest.raises(EgoqaError, match=r"clip\.mp4: damaged video"):
        read_frames(video_part(path, 1, window=(1.5, 1.6)))
    assert read_frames(video_part(path, 1, window=(3.0, 3.1)))[0].time == 3.0


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_random_damage_gives_frames_or_our_own_error(tmp_path, suffix):
    whole, rng, errors = write_video(tmp_path / f"whole.{suffix}", 20).read_bytes(), random.Random(0), 0
    for trial in range(60):
        data = bytearray(whole)
        for _ in range(8):
            data[rng.randrange(len(data))] = rng.randrange(256)
        (path := tmp_path / f"{trial}.{suffix}").write_bytes(data)
        try:
            assert len(read_frames(video_part(path))) == 4
        except EgoqaError as error:
            assert path.name in str(error)
            errors += 1
    assert errors
