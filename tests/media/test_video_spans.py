"""Spans, and frames that a method chose by position or by time."""

import pytest

from egoqa.errors import EgoqaError
from egoqa.harness.media.video import as_images, read_frames
from egoqa.harness.media.video.timeline import NoFrames
from kit.videos import video_part, write_video


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Six seconds at ten frames a second."""
    return write_video(tmp_path_factory.mktemp("spans") / "clip.mp4", 60)


@pytest.fixture(scope="module")
def shown(clip):
    """The numbers in the file of the frames that a request gets, found by their pixels, and their timestamps."""
    numbers = {frame.picture.tobytes(): n for n, frame in enumerate(read_frames(video_part(clip, 60)))}
    assert len(numbers) == 60

    def read(count, **request):
        frames = read_frames(video_part(clip, count, **request))
        return [numbers[frame.picture.tobytes()] for frame in frames], [frame.time for frame in frames]

    return read


@pytest.mark.parametrize(
    ("request_", "numbers", "times"),
    [
        ({"span": (2, 4)}, [25, 35], [0.5, 1.5]),
        ({"span": (-0.2, 2)}, [5, 15], [0.5, 1.5]),
        ({"span": (4, 99)}, [45, 55], [0.5, 1.5]),
        ({"span": (0, 0)}, [0, 0], [0, 0]),
        ({"span": (3.05, 3.05)}, [30, 30], [0, 0]),
        ({"span": (2, 4), "window": (3, 5)}, [32, 37], [1.2, 1.7]),
        ({"span": (2, 5), "window": (3, 4), "outside": True}, [25, 45], [0.5, 2.5]),
        ({"span": (2, 4), "window": (0, 1), "outside": True}, [25, 35], [0.5, 1.5]),
        ({"indices": (0, 5), "among": 6}, [5, 55], [0.5, 5.5]),
        ({"indices": (1, 3), "among": 4, "span": (2, 6)}, [35, 55], [1.5, 3.5]),
        ({"indices": (0, 1), "among": 2, "window": (1, 3)}, [15, 25], [1.5, 2.5]),
        ({"times": (-1.0, 1.25, 99.0)}, [0, 12, 59], [0, 1.2, 5.9]),
        ({"times": (-1.0, 0.7, 99.0), "span": (2, 4)}, [20, 27, 39], [0, 0.7, 1.9]),
        ({"times": (2.1, 3.9), "window": (2, 4), "outside": True}, [19, 40], [1.9, 4]),
    ],
)
def test_the_frames_and_their_timestamps(shown, request_, numbers, times):
    assert shown(len(numbers), **request_) == (numbers, times)


def test_no_frame_after_the_end_of_a_span_is_ever_shown(shown):
    assert set(shown(50, span=(0, 1.98))[0]) == set(range(20))


def test_a_timestamp_names_the_frame_that_carried_it(shown):
    numbers, times = shown(7, span=(1.23, 5.5))
    assert shown(7, span=(1.23, 5.5), times=tuple(times))[0] == numbers
    assert shown(2, span=(1.23, 5.5), indices=(2, 6), among=7)[0] == [numbers[2], numbers[6]]


def test_the_model_reads_times_from_the_start_of_the_span(clip):
    assert as_images(video_part(clip, 2, span=(2, 4), stamp="{time}s"))[::2] == ["0.5s", "1.5s"]


@pytest.mark.parametrize(
    ("request_", "kind", "message"),
    [
        ({"span": (7, 9)}, EgoqaError, "starts at 7 s, but the video is 6 s long"),
        ({"span": (-3, -1)}, EgoqaError, "ends at -1 s"),
        ({"span": (3, 2)}, EgoqaError, "not a span of time"),
        ({"span": (0, 2), "window": (3, 4)}, NoFrames, "outside the part of the video that is shown"),
        ({"span": (2, 3), "window": (1, 4), "outside": True}, NoFrames, "no frame lies outside it"),
    ],
)
def test_no_other_frames_stand_in_for_those_that_are_not_there(clip, request_, kind, message):
    with pytest.raises(kind, match=message):
        read_frames(video_part(clip, **request_))
