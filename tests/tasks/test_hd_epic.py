"""HD-EPIC: 28 of its 30 real question files where those are at hand, and invented ones. All video is drawn."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from egoqa import api
from egoqa.api import EgoqaError
from egoqa.harness.data.splits import load_split
from kit.commands import prompt_text
from kit.data import write
from kit.videos import pictures_in, write_video

WHOLE, OTHER = {"id": "P01-1"}, {"id": "P02-1"}
PART = WHOLE | {"start_time": "00:01:00.900", "end_time": "00:01:10.100"}
STILL = WHOLE | {"time": "00:00:30.500"}
TYPE = "recipe_step_localization"


@pytest.fixture
def real(shared):
    return shared / "data/benchmarks/hd-epic"


def load(data):
    source = api.Source(Path(data))
    return load_split(api.load_task("hd-epic"), source, "test"), source.remarks


def draw(videos, seconds, every=1):
    """One drawn file under each of these ids."""
    pictures = [Image.new("RGB", (32, 32), (n % 256, n // 256, 0)) for n in range(0, seconds, every)]
    drawn = write_video(Path("drawn.mp4"), pictures, times=range(0, seconds, every))
    for name in videos:
        Path("epic/Videos", name[:3]).mkdir(parents=True, exist_ok=True)
        Path("epic/Videos", name[:3], f"{name}.mp4").hardlink_to(drawn)


def repository(*inputs, question="When?", choices=("this", "that"), kind=TYPE, **more):
    """The authors' layout, with one question in the file of this type."""
    numbers = Counter()
    named = {}
    for given in inputs:
        numbers.update([word := "image" if "time" in given else "video"])
        named[f"{word} {numbers[word]}"] = given
    row = {"inputs": named, "question": question, "choices": choices, "correct_idx": 0} | more
    write(Path(f"epic/vqa-benchmark/{kind}.json"), {f"{kind}_0": row})


@pytest.fixture
def ask(run):
    return lambda **settings: run("hd-epic", data="epic", **settings)


@pytest.fixture
def with_videos(real):
    """Copies the first questions of each real file, or all, and draws videos that are long enough for them."""

    def copy(each=None):
        for path in real.glob("*.json"):
            write(Path("epic", path.name), dict([*json.loads(path.read_text()).items()][:each]))
        draw({Path(clip.path).stem for sample in load("epic")[0] for clip in sample.clips}, 5400, every=10)

    return copy


def test_the_real_files(real):
    samples, remarks = load(real)
    task = api.load_task("hd-epic")
    types = {sample.type for sample in samples}
    assert (len(samples), len(types), len({task.categories[kind] for kind in types})) == (6550, 28, 7)
    assert len(task.categories) == 30
    assert len({clip.path for sample in samples for clip in sample.clips}) == 156
    assert max(len(sample.clips) for sample in samples) == 27
    assert sum(clip.is_still for sample in samples for clip in sample.clips) == 900
    assert Counter(sample.answer for sample in samples) == {"A": 1300, "B": 1349, "C": 1281, "D": 1328, "E": 1292}
    assert "6,550 questions and the published split has 26,650" in remarks[0]
    assert not any(re.search("<(TIME|BBOX)", text) for s in samples for text in (s.question, *s.options))
    # Only the two questions that repeat an option in their file, though six more have options within the same second.
    assert sum(len({*sample.options}) < 5 for sample in samples) == 2
    by_id = {sample.id: sample for sample in samples}
    first = by_id["3d_perception_fixture_interaction_counting_0"]
    assert first.question.endswith("bounding box (297, 539, 672, 797) in 181.800s?")
    assert first.clip.path == str(real / "Videos/P01/P01-20240202-110250.mp4")
    assert by_id["nutrition_nutrition_change_0"].question.startswith("From 0.000s to 2.997s,")
    assert by_id["ingredient_ingredients_order_0"].options[0] == "coffee; whole milk; sugar; water"


def test_the_score_is_a_mean_over_categories_of_means_over_types(real):
    """The predictions quote the questions with their tags, and number the options, as the files do."""
    rows = [
        {"id": name, "question": row["question"], "prediction": (row["correct_idx"] + ("gaze_gaze" not in name)) % 5}
        for path in real.glob("*.json")
        for name, row in json.loads(path.read_text()).items()
    ]
    summary = api.summarize(api.score(write(Path("rows.json"), rows), task="hd-epic", data=real))
    assert summary["correct"] == 1000
    assert summary["accuracy"] == pytest.approx(1 / 2 / 7)


@pytest.mark.parametrize("protocol", ["default", "paper"])
@pytest.mark.parametrize("each", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_the_real_questions_run(with_videos, ask, server, protocol, each):
    with_videos(each)
    server.reply = lambda body: "B"
    done = ask(protocol=protocol, max_frames=4)
    assert done.complete
    assert Counter(record.prediction for record in done.records) == {"B": 28 if each else 6550}
    shutil.rmtree("epic")
    assert api.replay(done.folder).ok


@pytest.mark.slow
def test_a_real_model_takes_several_inputs():
    pytest.importorskip("transformers")
    repository(PART, OTHER, STILL, question="Is image 1 seen at <TIME 00:01:05.0 video 1>?", choices=["yes", "no"])
    draw(["P01-1", "P02-1"], 100)
    for form in ("images", "native"):
        model = "hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
        done = api.run("hd-epic", model=model, data="epic", max_frames=4, max_tokens=16, video_input=form)
        print(form, repr(done.records[0].reply))
        assert done.records[0].reply.strip()
        assert done.header.frames["most"] == 4


def test_times_count_as_the_frames_timestamps_do(ask, server):
    question = "Is <BBOX 0 704 1407.9 1408> at <TIME 00:01:5.9 video 1> seen at <TIME 00:00:50.0 video 2>?"
    repository(PART, OTHER, STILL, question=question)
    draw(["P01-1", "P02-1"], 100)
    seen = ask(max_frames=3)
    text = prompt_text(server.bodies[-1])
    assert "video 1:\n[Frame at 5.0s]\n<image>\nvideo 2:\n[Frame at 49.0s]\n<image>\nimage 1:\n<image>\n" in text
    assert "Is (0, 500, 999, 1000) at 5.000s of video 1 seen at 50.000s of video 2?" in text
    assert [picture.getpixel((9, 9))[0] for picture in pictures_in(server.bodies[-1])] == pytest.approx(
        [66, 49, 30], abs=3
    )
    for other in (ask(protocol="paper"), ask(video="none")):
        assert other.samples[0].question == seen.samples[0].question
        assert other.samples[0].has_footage_of(seen.samples[0])


@pytest.mark.parametrize(
    ("settings", "times", "frames"),
    [
        # The inputs last 10 and 400 s. The kit tries the speeds 1, 2, 3 and 4, or for 32 frames 1, 2, 3, 5, 8, 10, 13.
        ({}, "00:01 and 01:37", 102),
        ({"max_frames": 32}, "00:00 and 00:30", 32),
        ({"max_frames": 410}, "00:05 and 06:30", 409),
        ({"max_frames": 32, "timestamps": "all"}, "00:05 and 06:30", 32),
        ({"video": "none"}, "00:05 and 06:30", 0),
    ],
)
def test_the_papers_protocol_speeds_the_videos_up(ask, server, settings, times, frames):
    repository(PART, OTHER, question="<TIME 00:01:05.1 video 1> and <TIME 00:06:30.9 video 2>?")
    draw(["P01-1", "P02-1"], 400)
    server.reply = lambda body: "Answer: B"
    assert ask(protocol="paper", **settings).records[0].prediction == "A"
    assert f"Question: {times}?" in prompt_text(server.bodies[-1])
    assert len(pictures_in(server.bodies[-1])) == frames


@pytest.mark.parametrize("routed", [False, True])
def test_times_are_not_sped_up_beside_the_frames_that_locate_keeps(ask, server, routed):
    repository(WHOLE, question="<TIME 00:01:30.0 video 1>?")
    draw(["P01-1"], 100)
    Path("routes.toml").write_text('[default]\nmethod = "locate"')
    method = {"method": "route", "method_option": ["routes=routes.toml"]} if routed else {"method": "locate"}
    ask(protocol="paper", max_frames=20, **method)
    assert len(pictures_in(server.bodies[-1])) == 8
    assert all("01:30?" in prompt_text(body) for body in server.bodies)


def test_options_that_the_papers_rounding_makes_alike_are_counted(ask, server):
    repository(WHOLE, choices=["<TIME 01:00:01.100 video 1>", "<TIME 01:00:01.900 video 1>"])
    assert not ask(video="none").records[0].notes
    done = ask(video="none", protocol="paper")
    assert "(A) 01:00:01\n(B) 01:00:01" in prompt_text(server.bodies[-1])
    assert any("read the same in the prompt" in remark for remark in api.summarize(done)["remarks"])


@pytest.mark.parametrize(
    ("given", "more", "cause"),
    [
        (WHOLE, {"question": "At <TIME 00:00:01.0 video 2>?"}, "is neither a box nor a time in one of its inputs"),
        (WHOLE, {"choices": ["<BBOX 1 2 3>", "no"]}, "'<BBOX 1 2 3>' is neither"),
        (WHOLE, {"correct_idx": 2}, "the answer 'C' is not one of A, B"),
        (WHOLE, {"correct_idx": -1}, "correct_idx"),
        (WHOLE, {"inputs": {}}, "inputs"),
        (WHOLE, {"kind": "notes"}, "one of HD-EPIC's 30 question files"),
        (WHOLE | {"end_time": "00:00:01.0"}, {}, "video 1 needs both start_time and end_time"),
        (WHOLE | {"time": "soon"}, {}, "'soon' is not a time"),
        (WHOLE | {"begin": "00:00:01.0"}, {}, "unknown field `begin`"),
        ({"id": "../P01-1"}, {}, "id"),
    ],
)
def test_a_bad_row_is_named(given, more, cause):
    repository(given, **more)
    with pytest.raises(EgoqaError, match=rf"\.json: .*{re.escape(cause)}"):
        load("epic")


def test_a_missing_video_is_expected_in_the_authors_layout(ask):
    repository(WHOLE, OTHER)
    draw(["P01-1"], 10)
    with pytest.raises(EgoqaError, match=r"epic/Videos/P02/P02-1\.mp4"):
        ask()
    assert load("epic/vqa-benchmark")[0][0].clip.path == str(Path("epic/Videos/P01/P01-1.mp4").absolute())
