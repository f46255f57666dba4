"""What a model is sent for each kind of footage, seen at a loopback server."""

import base64
import io
import json
import os
import re
import shutil
from fractions import Fraction
from pathlib import Path

import av
import pytest
from PIL import Image, ImageStat

from egoqa import api
from kit.tables import write_csv
from kit.videos import disc, numbered, pictures_in, write_hdr, write_qaego4d, write_tracks, write_video

HEADER = ["id", "clip", "question", "A", "B", "answer", "start", "end", "evidence_start", "evidence_end"]


def table(*rows, name="test.csv"):
    """Each row is a clip, and optionally its times."""
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    cells = [[n, clip, f"Which one, {n}?", "this", "that", "A", *times] for n, (clip, *times) in enumerate(rows)]
    write_csv(Path("own", name), [HEADER, *(row + [None] * (len(HEADER) - len(row)) for row in cells)])


@pytest.fixture(autouse=True)
def own():
    Path("own").mkdir()
    return Path("own")


@pytest.fixture
def ask(run):
    return lambda **settings: run("table", **{"data": "own"} | settings)


@pytest.fixture
def sent(ask, server):
    """The frames of a table with this one row."""

    def frames(*row, **settings):
        table(row)
        assert ask(**settings).complete
        return pictures_in(server.bodies[-1])

    return frames


def circle_in(picture):
    left, top, right, bottom = picture.convert("L").point(lambda value: 255 * (value > 200)).getbbox()
    return right - left, bottom - top


def shades(pictures):
    return [round(ImageStat.Stat(picture.convert("L")).mean[0] / 10) for picture in pictures]


def colour(picture):
    return tuple(map(round, ImageStat.Stat(picture).mean))


def folder(*names):
    """Each image is brighter than the one before, as `shades` counts."""
    Path("own/f").mkdir()
    for number, name in enumerate(names):
        Image.new("RGB", (32, 24), (10 * number,) * 3).save(f"own/f/{name}")
    return "f"


@pytest.mark.parametrize(
    ("stored", "rotation", "settings", "size"),
    [
        ((360, 640), 0, {}, (252, 448)),
        ((640, 360), 0, {}, (448, 252)),
        ((640, 360), 90, {}, (252, 448)),
        ((160, 120), 0, {}, (160, 120)),
        ((640, 360), 0, {"max_pixels": 57_600}, (320, 180)),
        ((640, 360), 0, {"max_pixels": 200_000}, (596, 335)),
        ((640, 360), 0, {"max_pixels": 0}, (640, 360)),
    ],
)
def test_a_circle_stays_round(own, sent, stored, rotation, settings, size):
    write_video(own / "c.mp4", [disc(stored)] * 2, rotation=rotation)
    first, _ = sent("c", **settings)
    assert first.size == size
    assert circle_in(first) == pytest.approx((min(size) / 2,) * 2, abs=2)


def test_the_page_shows_the_frames_in_the_shape_that_the_model_got(own, ask):
    write_video(own / "c.mp4", [disc((720, 1280))])
    table("c")
    for settings, size in (({}, (252, 448)), ({"max_pixels": 0}, (300, 533)), ({"resolution": 64}, (64, 64))):
        api.view(ask(**settings).folder, "page.html")
        shown = re.search('<script type="text/plain">(.*?)<', Path("page.html").read_text())[1]
        assert Image.open(io.BytesIO(base64.b64decode(shown))).size == pytest.approx(size, abs=1)


def test_pixels_that_are_not_square_are_made_so(own, sent):
    with av.open("own/c.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=120, height=120)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux([*stream.encode(av.VideoFrame.from_image(disc((240, 120)).resize((120, 120)))), *stream.encode()])
    (frame,) = sent("c")
    assert (frame.size, circle_in(frame)) == ((240, 120), pytest.approx((60, 60), abs=2))


def test_a_frame_of_another_shape_in_mid_stream_gets_bars(own, sent):
    with av.open("own/c.webm", "w") as container:
        stream = container.add_stream("libvpx-vp9", 10, width=160, height=90)
        for pts, size in enumerate([(160, 90), (90, 160)]):
            encoder = av.CodecContext.create("libvpx-vp9", "w")
            encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = *size, "yuv420p", Fraction(1, 10)
            (packet,) = [*encoder.encode(av.VideoFrame.from_image(disc(size))), *encoder.encode(None)]
            packet.stream, packet.pts, packet.dts = stream, pts, pts
            container.mux(packet)
    assert [circle_in(frame) for frame in sent("c")] == [pytest.approx((side, side), abs=2) for side in (45, 25)]


def test_a_pause_in_a_recording_does_not_lengthen_it(own, sent):
    times = [n / 10 for n in (*range(10), *range(90, 100))]
    pictures = [Image.new("RGB", (32, 32), (10 * n,) * 3) for n in range(20)]
    write_video(own / "c.mp4", pictures, times=times)
    assert len(sent("c", fps=1, max_frames=32)) == 10


def test_a_resolution_gives_squares_and_repeats_a_short_clip(own, sent):
    write_video(own / "c.mp4", [disc((90, 160), 10 * n) for n in range(3)])
    assert [frame.size for frame in sent("c", resolution=64)] == [(64, 64)] * 8


@pytest.mark.parametrize(
    ("times", "settings", "expected"),
    [
        ((), {"max_frames": 64}, [*range(20)]),
        ((0.5, 0.8), {}, [5, 6, 7]),
        ((1.25, 1.25), {}, [12]),
        ((None, None, 0.2, 0.4), {"video": "oracle"}, [2, 3]),
        ((None, None, 0.1, 1.8), {"video": "without-oracle"}, [0, 18, 19]),
        ((), {"fps": 2}, [2, 7, 12, 17]),
        ((), {"fps": 2, "resolution": 32}, [2, 7, 12, 17]),
        ((1, 2), {"fps": 2}, [12, 17]),
        ((), {"fps": 0.01}, [10]),
        ((), {"fps": 5, "max_frames": 2}, [5, 15]),
        ((), {"fps": 60, "max_frames": 500}, [*range(20)]),
    ],
)
def test_which_frames_of_two_seconds_are_shown(own, sent, times, settings, expected):
    write_video(own / "c.mp4", [Image.new("RGB", (32, 32), (10 * n,) * 3) for n in range(20)])
    assert shades(sent("c", *times, **settings)) == expected


def test_a_rate_thins_a_folder_of_frames_too(own, sent):
    (own / "table.toml").write_text("fps = 4")
    assert shades(sent(folder(*(f"{n}.png" for n in range(12))), fps=1)) == [2, 6, 10]


def test_a_rate_that_the_frame_limit_overrides_is_named(own, ask):
    write_video(own / "c.mp4", 60)
    table("c", ("c", 0, 2))
    assert ask(fps=2).header.remarks == ["--max-frames 8 gives fewer frames than --fps 2 would for 1 question (0)."]
    assert ask(fps=1).header.remarks == []


@pytest.mark.parametrize(
    ("clips", "more", "line"),
    [
        (["wide"], [], "8 a question, of 448x252"),
        (["wide", "tall", "wide"], [], "3 to 8 a question, of 448x252 or 90x160"),
        (["wide", "tall"], ["--resolution", 48], "8 a question, of 48x48"),
        (["f"], [], "2 a question, of 32x24"),
    ],
)
def test_the_table_and_the_dry_run_say_what_the_model_gets(own, egoqa, server, clips, more, line):
    write_video(own / "wide.mp4", [numbered(n, (640, 360)) for n in range(9)])
    write_video(own / "tall.mp4", [numbered(n, (90, 160)) for n in range(3)])
    folder("1.png", "2.png")
    table(*((clip, 0, 0.8 + n / 100) if clip == "wide" else clip for n, clip in enumerate(clips)))
    command = ["run", "table", "--data", own, "--model", "openai/m", "--base-url", server.url, "--out", "run", *more]
    for arguments in ([*command, "--dry-run"], command, command, ["replay", "run"]):
        assert line in egoqa(*arguments, "--details").stdout


def test_qaego4d_keeps_its_squares_unless_told_otherwise(run, server, without_metrics):
    settings = {"data": write_qaego4d(Path("qa"), clips=1), "limit": 1, "max_frames": 2, "judge": "openai/judge"}
    for given, sizes in (({}, [(336, 336)] * 34), ({"resolution": 0}, [(64, 64)] * 32)):
        run("qaego4d-open", **settings, **given)
        assert [picture.size for body in server.bodies[-2:] for picture in pictures_in(body)] == sizes


@pytest.mark.parametrize(
    ("curve", "x265", "settings"),
    [
        ("hlg", "", {}),
        ("pq", "", {"resolution": 32}),
        ("pq", "master-display=G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(10000000,1)", {}),
    ],
)
def test_hdr_arrives_in_its_true_colours(own, sent, curve, x265, settings):
    colours = [(200, 40, 30), (250, 250, 250), (60, 140, 200)]
    write_hdr(own / "c.mp4", [Image.new("RGB", (64, 64), each) for each in colours], curve, x265)
    for frame, wanted in zip(sent("c", max_frames=3, **settings), colours, strict=True):
        assert colour(frame) == pytest.approx(wanted, abs=6)


@pytest.mark.parametrize(
    ("name", "tracks"),
    [
        ("motion-photo.mp4", [("blue", 32, 20, True), ("red", 64, 1, False)]),
        ("both-default.mp4", [("red", 64, 2, True), ("blue", 32, 20, True)]),
        ("two-lenses.mkv", [("red", 64, 20, False), ("blue", 32, 20, True)]),
        ("preview.mkv", [("red", 32, 20, False), ("blue", 64, 20, False)]),
    ],
)
@pytest.mark.parametrize("resolution", [None, 32])
def test_the_main_track_is_shown_and_the_other_is_named(own, ask, server, name, tracks, resolution):
    write_tracks(own / name, *tracks)
    table(name)
    assert "several video tracks" in ask(resolution=resolution).header.remarks[0]
    assert [colour(frame) for frame in pictures_in(server.bodies[-1])] == [pytest.approx((0, 0, 255), abs=9)] * 8


@pytest.mark.parametrize("name", ["c.gif", "c.webp", "c.png"])
def test_an_animation_is_a_video(own, sent, server, name):
    first, *others = (Image.new("RGB", (40, 30), (20 * n,) * 3) for n in range(5))
    first.save(own / name, save_all=True, append_images=others, duration=[100, 100, 1500, 100, 200])
    assert shades(sent(name, timestamps="all")) == [0, 2, 4, 6, 8]
    assert "1.7s" in json.dumps(server.bodies[-1])
    assert shades(sent(name, 1.7, 2)) == [6, 8]


def test_an_animation_among_other_frames_is_refused(own, ask, server):
    table(folder("1.gif", "2.gif"))
    disc((32, 24)).save("own/f/2.gif", save_all=True, append_images=[disc((32, 24), 99)])
    with pytest.raises(api.EgoqaError, match=r"2\.gif: it holds several frames"):
        ask()
    assert not server.calls


@pytest.mark.parametrize(
    "names",
    [
        ["IMG_9.HEIC", "IMG_10.HEIC", "IMG_11.jpg", "IMG_12.avif"],
        ["take1.1.png", "take1.2.png", "take1.9.png", "take1.10.png", "take1.11.png", "take2.1.png"],
        ["take1.1.png", "take1.6.png", "take1.11.png"],
        ["t0.png", "t0.25.png", "t0.5.png", "t1.png"],
        ["at_12.25.png", "at_12.5.png", "at_13.75.png"],
        ["take_1.0.png", "take_1.8.png", "take_1.16.png"],
        ["t1.0.png", "t1.25.png", "t1.5.png", "t1.75.png"],
        ["v1.10_0.25.png", "v1.10_0.5.png", "v1.10_0.75.png"],
        ["2024.03.05_take1.2.png", "2024.03.05_take1.10.png"],
        ["1-open.png", "2-open.png", "3-pour.png", "10-stir.png"],
        ["a.png", "b.png", "c.png"],
    ],
)
def test_a_folder_s_frames_all_come_in_order(sent, names):
    import egoqa.harness.media.images  # noqa: F401  (with it, Pillow writes HEIC)

    assert shades(sent(folder(*names))) == [*range(len(names))]


@pytest.mark.parametrize(
    ("names", "other", "message"),
    [
        (["0-depth.png", "0-rgb.png", "1-depth.png", "1-rgb.png"], None, "both 0-depth.png and 0-rgb.png"),
        (["0.jpg", "0.png", "1.jpg", "1.png"], None, "both 0.jpg and 0.png"),
        (["left_0.png", "left_1.png", "right_2.png"], None, "both left_0.png and right_2.png"),
        (["0_cam0.png", "0_cam1.png", "1_cam0.png", "1_cam1.png"], None, "both 0_cam0.png and 0_cam1.png"),
        (["cam0_0.png", "cam0_1.png", "cam1_0.png", "cam1_1.png"], None, "both cam0_0.png and cam1_0.png"),
        (["10-depth.png", "12-rgb.png", "20-depth.png", "22-rgb.png"], None, "both 10-depth.png and 12-rgb.png"),
        (["take1.9.png", "take1.11.png", "take2.1.png"], None, "either take1.9.png or take1.11.png"),
        (["1.png", "2.png", "cover.jpg"], None, "both 1.png and cover.jpg"),
        (["thumbnail.jpg"], "clip.mp4", "both clip.mp4 and thumbnail.jpg"),
        (["cover.jpg"], "1.dng", "both 1.dng and cover.jpg"),
        (["at_1.25.png", "at_1.5.png"], None, "either at_1.5.png or at_1.25.png could come first"),
    ],
)
def test_a_folder_that_leaves_a_doubt_is_refused(own, ask, names, other, message):
    table(folder(*names))
    if other:
        (own / "f" / other).touch()
    with pytest.raises(api.EgoqaError, match=f"test.csv: .*{message}"):
        ask()
    with pytest.raises(api.EgoqaError, match=message):
        api.ask("own/f", "Which?", ["this", "that"], model="openai/unasked", offline=True)
    assert any(message in problem for problem in api.check_data("table", data=own).problems)
    assert ask(video="none").complete


def test_a_pattern_chooses_the_series_or_the_video_and_the_rest_is_named(own, ask, sent):
    folder("0-depth.png", "0-rgb.png", "1-depth.png", "1-rgb.png")
    write_video(own / "f/whole.mp4", 3)
    (own / "table.toml").write_text('frames = "*-RGB.png"')
    assert shades(sent("f")) == [1, 3]
    assert ask().header.remarks == ["Not shown from the folders of frames: 3 files, such as f/0-depth.png."]
    (own / "table.toml").write_text('frames = "*.mp4"')
    assert len(sent("f")) == 3
    for pattern, message in (("*.png", "not be one series"), ("*.jpg", r"no images that match \*.jpg")):
        (own / "table.toml").write_text(f'frames = "{pattern}"')
        with pytest.raises(api.EgoqaError, match=message):
            ask()


@pytest.mark.parametrize("clip", ["c", "f"])
def test_an_end_may_be_rounded_up_but_not_far_past_the_clip(own, ask, sent, clip):
    write_video(own / "c.mp4", 25)
    folder(*(f"{n}.png" for n in range(25)))
    (own / "table.toml").write_text("fps = 10")
    assert len(sent(clip, 2, 3)) == len(sent(clip, 2, None)) == 5
    for end in (2500, "24:10:00"):
        table((clip, 2, end))
        with pytest.raises(
            api.EgoqaError, match=r"ends at \d+ s, but the clip's picture lasts 2.5 s; times are in seconds"
        ):
            ask()
        assert "lasts 2.5 s" in api.check_data("table", data=own).problems[0]


def test_evidence_far_past_the_clip_is_refused_and_an_early_start_is_named(own, ask):
    write_video(own / "c.mp4", 25)
    table(("c", None, None, 0, 1500))
    with pytest.raises(api.EgoqaError, match=r"c\.mp4: the evidence ends at 1500 s.*question 0 in test\.csv"):
        ask()
    table(("c", -5, 1))
    assert "starts before the video" in ask().header.remarks[0]


def test_one_file_is_one_cluster_however_it_is_spelled(own, ask):
    write_video(own / "clips/0007.mp4", 3)
    shutil.copy(own / "clips/0007.mp4", own / "clips/0008.mp4")
    (own / "clips/link.mp4").symlink_to("0007.mp4")
    table("7", "0007", "0007.MP4", "clips/0007.mp4", "./clips/7", os.path.abspath("own/clips/0007.mp4"), "link", "0008")
    assert [record.video for record in ask().records] == ["7"] * 7 + ["0008"]
    shutil.rmtree(own / "clips")
    table("7", "0007", "0007.mp4", "8")
    assert api.summarize(ask(video="none"))["videos"] == 2


@pytest.mark.parametrize("other", [("c", 3, 5), ("c",), ("d", 0, 2)])
def test_a_question_about_other_footage_is_another_question(own, ask, other):
    write_video(own / "c.mp4", 60)
    write_video(own / "d.mp4", 50)
    table("c", ("c", 0, 2))
    ask(out="first")
    assert api.replay("first", data=own).ok
    table(("c", 0, 6), other)  # the first row's span is the whole of its clip
    ask(out="second")
    assert [run["questions"] for run in api.compare(["first", "second"])["runs"]] == [1, 1]
    table("c", other)
    for _ in ("with the clips", "without them"):
        assert api.replay("first", data=own).differences == [
            "own has another clip, or another part of it, for 1 question (1)"
        ]
        for clip in own.glob("*.mp4"):
            clip.unlink()


def test_replay_notices_another_file_under_the_same_name(own, ask):
    write_video(own / "c.mp4", 6)
    table("c")
    ask(out="run")
    write_video(own / "c.mp4", 7)
    assert not api.replay("run", data=own).ok


@pytest.mark.parametrize("other", [(1, 2), (None, None)])
@pytest.mark.parametrize("clip", ["c", "f"])
def test_nothing_is_taken_from_a_row_about_another_span(own, ask, clip, other):
    write_video(own / "c.mp4", 20)
    folder(*(f"{n}.png" for n in range(20)))
    (own / "table.toml").write_text('fps = 10\n[columns]\nid = "id"\nsource_video = "id"')
    for name in ("test.csv", "support.csv"):
        table((clip, 0, 1), (clip, 1, 2), name=name)
    ask(method="rd", out="run")
    table((clip, *other), (clip, 1, 2))
    with pytest.raises(api.EgoqaError, match="question 0 of the run is about another part of its clip"):
        api.score("run", data=own)
    assert api.compare(["run", ask(video="none")])["runs"][0]["questions"] == 1
    table((clip, *other), (clip, 1, 2), name="support.csv")
    with pytest.raises(api.EgoqaError, match="built on other footage of example 0"):
        ask(method="rd", dialogues="run")


@pytest.mark.parametrize("settings", [{"method": "rd"}, {"method": "locate", "method_option": {"keep": 2}}])
def test_a_run_at_a_rate_replays_without_its_videos(own, ask, settings):
    write_video(own / "c.mp4", 50)
    write_video(own / "short.mp4", 3)
    table("c", "short")
    table(("c", 0, 2), "short", name="support.csv")
    assert ask(fps=1, out="run", **settings).complete
    shutil.rmtree(own)
    assert api.replay("run").ok


def test_a_span_outside_its_video_is_the_fault_of_the_question_that_has_it(ask, own):
    write_video(own / "c.mp4", 50)
    table(("c", 0, 1), ("c", 60, 70), "c", ("c", 80, 90))
    problems = api.check_data("table", data="own").problems
    assert [re.search(r"starts at (\d+) s.*\(question (\d)", line).groups() for line in problems] == [
        ("60", "1"),
        ("80", "3"),
    ]
    with pytest.raises(api.EgoqaError, match=r"starts at 60 s.*\(question 1 "):
        ask()
    assert [record.status == "error" for record in ask(skip_damaged=True).records] == [False, True, False, True]


def test_a_damaged_video_is_named_once_whatever_its_spans(own):
    (own / "c.mp4").write_text("not a video")
    table(("c", 0, 1), ("c", 2, 3))
    [problem] = api.check_data("table", data="own").problems
    assert "not a video" in problem and "(question 0 " in problem
