"""The three annotation forms, as people keep them."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from egoqa.errors import EgoqaError
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Source
from egoqa.harness.data.splits import read_split
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.prompting.templates import check_templates
from egoqa.tasks.qaego4d import CloseQA, OpenQA
from kit.videos import write_qaego4d

ROW = {
    "video_id": "clip",
    "sample_id": "s_0",
    "question": "Where did I leave the mug?",
    "answer": "on the shelf",
    "wrong_answers": ["in the sink", "on the floor", "in a bag"],
    "moment_start_frame": 412.5,
    "moment_end_frame": 630.0,
}
TURN = {"question": "how many cups?", "choices": ["two", "3", "five"], "answer": "five", "temporal_windows": [[14, 21]]}


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows))
    return path


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return str(path)


def load(data, task=CloseQA, split="test", **more):
    source = Source(data, **more)
    samples = task().load(source, split)
    assert not source.problems
    return samples


def load_rows(folder, rows, task=CloseQA):
    source = Source(save(folder / "mine.json", rows))
    return read_split(task(), source, "test"), source


def content(samples):
    return [(s.question, s.options, s.answer, s.type, Path(s.clip.path).name, s.clip.interval) for s in samples]


def test_one_row(tmp_path):
    (closed,), _ = load_rows(tmp_path, [ROW | {"video_uid": "parent", "video_start_sec": 900.0}])
    assert (closed.id, closed.type, closed.video, closed.clip.interval) == ("s_0", "where", "parent", (13.75, 21.0))
    assert closed.options[closed.letters.index(closed.answer)] == "on the shelf"
    assert sorted(closed.options) == sorted(["on the shelf", *ROW["wrong_answers"]])
    assert closed.clip.path == str(tmp_path / "v1/clips/clip.mp4")
    (opened,), _ = load_rows(tmp_path, [ROW], OpenQA)
    assert (opened.options, opened.answer, opened.video) == ((), "on the shelf", "clip")


@pytest.mark.parametrize("split", ["test", "val", "train"])
def test_all_forms_give_the_same_questions(tmp_path, split):
    original, groundvqa, rekv = (
        write_qaego4d(tmp_path / f, f, videos=False) for f in ("original", "groundvqa", "rekv")
    )
    expected = content(load(original, OpenQA, split))
    assert len(expected) == 6
    assert all(clip.startswith(split) for *_, clip, _ in expected)
    assert content(load(groundvqa, OpenQA, split)) == content(load(rekv, OpenQA, split)) == expected
    if split != "val":
        assert content(load(groundvqa, CloseQA, split)) == content(load(rekv, CloseQA, split))
    with pytest.raises(EgoqaError, match="no options"):
        load(original, CloseQA, split)


def test_the_option_order_does_not_give_the_answer_away(tmp_path):
    rows = [ROW | {"sample_id": n, "question": f"Where is mug {n}?"} for n in range(400)]
    samples, _ = load_rows(tmp_path, rows)
    assert all(70 < n < 130 for n in map(Counter(s.answer for s in samples).__getitem__, "ABCD"))
    swapped = {"answer": "in a bag", "wrong_answers": ["on the floor", "on the shelf", "in the sink"]}
    others, _ = load_rows(tmp_path, [row | swapped for row in rows])
    assert [s.options for s in others] == [s.options for s in samples]


def test_ids_are_unique_and_do_not_depend_on_the_order(tmp_path):
    turns = [TURN, TURN | {"temporal_windows": [[30, 31]]}, TURN | {"question": "how many pans?"}]
    forward, _ = load_rows(tmp_path, [{"video_id": "clip", "conversations": turns}])
    backward, _ = load_rows(tmp_path, [{"video_id": "clip", "conversations": turns[::-1]}])
    assert forward == backward[::-1]
    repeated, source = load_rows(tmp_path, [{"video_id": "clip", "conversations": turns * 3}])
    assert len({s.id for s in repeated}) == 9
    assert "6 questions have the id of an earlier one" in source.remarks[0]
    clashing, _ = load_rows(tmp_path, [ROW | {"sample_id": name} for name in ("a", "a#2", "a")])
    assert [s.id for s in clashing] == ["a", "a#2", "a#3"]


def test_a_messy_file_gives_the_clean_result(tmp_path):
    clean = ROW | {"video_id": "7", "sample_id": "12", "answer": "3", "wrong_answers": ["2.5", "four", "1"]}
    messy = clean | {"video_id": 7, "sample_id": 12, "answer": 3.0, "wrong_answers": [1, " four ", 2.5]}
    messy |= {"question": f" {ROW['question']}\n", "moment_start_frame": "412.5", "moment_end_frame": 630}
    line = json.dumps(dict(reversed(messy.items())))
    (tmp_path / "annotations.QaEgo4D_test_close.jsonl").write_bytes(f"\ufeff{line}\r\n\r\n".encode())
    assert json.dumps(load(tmp_path)[0].to_json()) == json.dumps(load_rows(tmp_path, [clean])[0][0].to_json())


@pytest.mark.parametrize(
    ("change", "interval", "options", "remark"),
    [
        ({"moment_start_frame": None}, None, 4, "no interval"),
        ({"moment_end_frame": float("nan")}, None, 4, "no interval"),
        ({"moment_end_frame": 30}, None, 4, "ends before it starts"),
        ({"temporal_windows": [[8, 9], [2, 3]]}, (2.0, 9.0), 4, "several intervals"),
        ({"wrong_answers": ["On the shelf", "a", "b"]}, (13.75, 21.0), 3, "the same option twice"),
    ],
)
def test_an_odd_row_is_kept_with_a_remark(tmp_path, change, interval, options, remark):
    (sample,), source = load_rows(tmp_path, [ROW | change])
    assert (sample.clip.interval, len(sample.options), source.problems) == (interval, options, [])
    assert sample.options[sample.letters.index(sample.answer)] == "on the shelf"
    assert [remark in text and "(s_0)" in text for text in source.remarks] == [True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("text", "row 2: expected an object"),
        (ROW | {"question": " "}, "row 2: question is missing"),
        (ROW | {"answer": None}, "row 2: answer is missing"),
        (ROW | {"answer": True}, "answer is missing, empty or not text: True"),
        (ROW | {"wrong_answers": "a, b"}, "wrong_answers must be a list"),
        (ROW | {"wrong_answers": None}, "question s_0: it has 1 options; 2 to 26 are needed"),
        (ROW | {"wrong_answers": list(range(26))}, "it has 27 options"),
        (ROW | {"moment_end_frame": "soon"}, "a moment must be a number"),
        (ROW | {"moment_end_frame": 10**400}, "a moment must be a number"),
        (ROW | {"video_id": "../private/clip"}, "video_id must be a clip's name"),
        (ROW | {"video_id": "C:clip"}, "video_id must be a clip's name"),
        (ROW | {"video_id": "a\0b"}, "video_id must be a clip's name"),
        ({"video_id": "c", "conversations": [TURN | {"answer": "six"}]}, "row 2, question 1: the answer 'six' is not"),
        ({"video_id": "c", "conversations": [TURN | {"temporal_windows": [1, 2]}]}, "[start, end] pairs"),
    ],
)
def test_a_bad_row_is_a_problem_and_the_rest_is_read(tmp_path, row, message):
    samples, source = load_rows(tmp_path, [ROW | {"sample_id": "first"}, row, ROW | {"sample_id": "last"}])
    assert [s.id for s in samples] == ["first", "last"]
    assert [message in text and "mine.json" in text for text in source.problems] == [True]


@pytest.mark.parametrize("annotations", [".", "annotations", "data/unified"])
@pytest.mark.parametrize("clips", ["v1/clips", "v2/clips", "clips", "videos", "."])
def test_clips_are_found_in_the_usual_places(tmp_path, annotations, clips):
    root = tmp_path / "my données"
    save(root / annotations / "annotations.QaEgo4D_test_close.json", [ROW])
    clip = touch(root / clips / "clip.mp4")
    assert load(root)[0].clip.path == clip


def test_clips_are_found_next_to_the_annotations_folder(tmp_path):
    file, clip = save(tmp_path / "v1/annotations/annotations.test.json", [ROW]), touch(tmp_path / "v1/clips/clip.mp4")
    assert load(file)[0].clip.path == load(file.parent)[0].clip.path == clip


@pytest.mark.parametrize("written", ["data/qaego4d/low/c.mkv", "/mnt/other/low/c.mkv", "D:\\qaego4d\\low\\c.mkv"])
def test_video_path_is_followed_inside_the_data(tmp_path, written):
    file = save(tmp_path / "data/qaego4d/test_mc.json", [ROW | {"video_path": written}])
    clip = touch(file.parent / "low/c.mkv")
    assert load(tmp_path)[0].clip.path == load(file)[0].clip.path == clip


def test_video_path_cannot_leave_the_data(tmp_path):
    private = touch(tmp_path / "private/holiday.mp4")
    for written in (private, "../private/holiday.mp4", "..\\private\\holiday.mp4"):
        (sample,), _ = load_rows(tmp_path / "data", [ROW | {"video_path": written}])
        assert sample.clip.path == str(tmp_path / "data/v1/clips/clip.mp4")


def test_two_files_for_one_split_need_a_choice(tmp_path):
    write_qaego4d(write_qaego4d(tmp_path, "original", videos=False), "groundvqa", videos=False)
    with pytest.raises(EgoqaError, match=r"annotations\.QaEgo4D_test\.json and .*annotations\.test\.json.*--data"):
        load(tmp_path, OpenQA)
    assert load(tmp_path, CloseQA, "train")[0].origin.endswith("QaEgo4D_train.json")
    chosen = tmp_path / "annotations.test.json"
    assert load(chosen, OpenQA, "train")[0].origin.endswith("annotations.train.json")


def test_a_file_is_never_taken_for_another_split(tmp_path):
    write_qaego4d(tmp_path, "original", videos=False)
    with pytest.raises(EgoqaError, match="add --split val"):
        load(tmp_path / "annotations.val.json", OpenQA)
    with pytest.raises(EgoqaError, match="takes the train split"):
        load(tmp_path, OpenQA, "train", support=tmp_path / "annotations.test.json")
    with pytest.raises(EgoqaError, match=r"found no train split.*--support-data"):
        load(save(tmp_path / "alone/mine.json", [ROW]), OpenQA, "train")
    with pytest.raises(EgoqaError, match="absent: found no test split"):
        load(tmp_path / "absent")
    with pytest.raises(EgoqaError, match="holds no questions"):
        load_rows(tmp_path, [])


def test_the_train_split_can_be_kept_elsewhere(tmp_path):
    data = write_qaego4d(tmp_path / "a/data", clips=1)
    expected = load(data, split="train")
    (other := tmp_path / "b").mkdir()
    moved = Path(shutil.move(data / "annotations.QaEgo4D_train.json", other))
    assert load(data, split="train", support=other) == expected
    assert load(data, split="train", support=moved.rename(other / "examples.json")) == expected
    assert Path(expected[0].clip.path).is_file()


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ("Where did l leave the mug?", "where"),
        ("In what location did I see the drill?", "where"),
        ("were did I put the saw", "where"),
        ("When I came in, where was the cat?", "where"),
        ("What did I put in the colour box?", "what"),
        ("Which tool did I take from where it hung?", "what"),
        ("what color is the towel?", "colour"),
        ("What's the colour of the door?", "colour"),
        ("How many cups did I rinse?", "how many"),
        ("With whom did I talk?", "who"),
        ("Did I see who came in?", "yes/no"),
        ("Were the lights on?", "yes/no"),
        ("When did I see what fell?", "other"),
        ("Dishes?", "other"),
    ],
)
def test_question_types(question, kind):
    assert CloseQA().type_from_wording(question) == kind
    assert kind in CloseQA.question_types["all"]


def test_prompts(tmp_path):
    rendered = {}
    for task in (CloseQA, OpenQA):
        check_templates(task.templates, task.name)
        (sample,), _ = load_rows(tmp_path, [ROW | {"wrong_answers": ["in the sink"]}], task)
        prompter = Prompter(task(), Settings(video="oracle").with_defaults(task.defaults))
        video, rendered[task] = prompter.question(sample).parts
        assert (video.frames, video.size, video.window) == (32, 336, (13.75, 21.0))
        assert prompter.answer(sample).text == "on the shelf"
    assert rendered[OpenQA] == "Where did I leave the mug?\nAnswer with one short phrase."
    assert rendered[CloseQA].splitlines() == [
        "Where did I leave the mug?",
        "A: in the sink",
        "B: on the shelf",
        "Reply with the right option exactly as it is written, and nothing else.",
    ]


def test_importing_the_task_loads_no_media_library():
    code = "import sys, egoqa.tasks.qaego4d; print(sorted({'av', 'PIL', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
