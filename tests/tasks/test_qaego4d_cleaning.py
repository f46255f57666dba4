"""QaEgo4Dv2. The examples are invented."""

import json

import pytest

from egoqa.errors import EgoqaError
from egoqa.harness.core.task import Source
from egoqa.tasks.qaego4d import CloseQA, OpenQA
from egoqa.tasks.qaego4d.cleaning import clean_rows, write_cleaned
from egoqa.tasks.qaego4d.rows import Annotation
from egoqa.tasks.qaego4d.rules import mend_question

PAIRS = [
    ("Where did l leave the mug?", "On the shelf.", ["In the sink.", "a drawer"]),
    ("Where is the pan?", "Yes", ["no", "hob"]),
    ("How many cups did I rinse?", 2, [3, "five"]),
    ("Who did I greet?", "man", ["woman", "child"]),
]
FLAT = [
    {"video_id": "c", "sample_id": n, "question": question, "answer": answer, "wrong_answers": wrong, "extra": [n]}
    for n, (question, answer, wrong) in enumerate(PAIRS)
]
NESTED = [
    {"video_id": "c", "conversations": [{"question": q, "answer": a, "choices": [*wrong, a]} for q, a, wrong in PAIRS]}
]


def cleaned(question, answer):
    return clean_rows([Annotation("id", "c", "c", "", question, answer, None, ())])


@pytest.mark.parametrize(
    "question",
    [
        "Where did I put the l square gauge?",
        "I put what in the pan before I left?",
        "What did I cut after I'd washed it?",
        "Where is the wire I cut?",
        "Where did I key in the code?",
        "Where was I?",
        "In which drawer did I leave the tape?",
        "Is the tap off?",
    ],
)
def test_a_lone_l_is_mended(question):
    assert mend_question(question.replace("I", "l")) == question


@pytest.mark.parametrize(
    "question",
    ["Where is the l square gauge?", "Where is the 2 l jug?", "Where is the red l-key?", "Where is l shaped wood?"],
)
def test_an_l_that_is_a_letter_stays(question):
    assert mend_question(question) == question


@pytest.mark.parametrize(
    ("question", "answer", "rule"),
    [
        ("Where is the pan?", "No.", "where-yes-no"),
        ("Who did I talk to?", "2", "who-number"),
        ("Who did I talk to?", "Three", "who-number"),
        ("What did I pour?", "It was in the sink", "what-place"),
        ("What did I take from the box?", "put", "what-verb"),
    ],
)
def test_an_answer_that_does_not_fit_is_dropped(question, answer, rule):
    kept, changes = cleaned(question, answer)
    assert (kept, [(change.rule, change.after) for change in changes]) == ([], [(rule, None)])


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Where is the pan?", "It is  On the Hob.", "on the hob"),
        ("Where is the pan?", "I put it in the snik", "in the snik"),
        ("Where is the pan?", "It was not there", "it was not there"),
        ("Did I lock the door?", "Yes, I did.", "yes"),
        ("Did I lock the door?", "no idea", "no idea"),
        ("How many cups?", "There were 2.", "two"),
        ("How many cups?", "A few", "a few"),
        ("What did I stir it with?", "A little stick", "little stick"),
        ("What did I fit to the drill?", "the bit", "bit"),
        ("What did I add?", "a bit of glue", "a bit of glue"),
        ("How much did I pour?", "a little", "a little"),
        ("Did I lock the shed?", "I'm unsure", "I'm unsure"),
        ("Did I lock the shed?", "i’ve no idea", "I’ve no idea"),
        ("What number is on the door?", "2", "2"),
        ("What tool did I take?", "The drill", "drill"),
        ("What did I put the cup in?", "in the sink", "in the sink"),
        ("In what location did I see the cup?", "on the table", "on the table"),
        ("What did I do to the cup?", "washed", "washed"),
        ("Who did I talk to?", "two men", "two men"),
        ("What is written there?", "...", "..."),
    ],
)
def test_answers_take_a_concise_form(question, answer, expected):
    kept, changes = cleaned(question, answer)
    assert (kept[0].answer, bool(changes)) == (expected, answer != expected)
    assert clean_rows(kept) == (kept, [])


@pytest.mark.parametrize(
    ("name", "entries"),
    [("annotations.QaEgo4D_test.json", FLAT), ("annotations.test.jsonl", FLAT), ("test_mc.json", NESTED)],
)
def test_the_written_files_equal_the_option(tmp_path, name, entries):
    text = "\n".join(map(json.dumps, entries)) if name.endswith("l") else json.dumps(entries)
    (original := tmp_path / name).write_text(text)
    write_cleaned(tmp_path, out := tmp_path / "v2")
    assert original.read_text() == text
    for task in (OpenQA(), CloseQA()):
        source = Source(tmp_path, clean=True)
        samples = task.load(source, "test")
        assert [s.to_json() for s in task.load(Source(out), "test")] == [s.to_json() for s in samples]
        assert {s.id for s in samples} < {s.id for s in task.load(Source(tmp_path), "test")}
        assert any("keeps 3 of the 4" in remark and "1,826" in remark for remark in source.remarks)
    assert sorted(samples[0].options) == ["drawer", "in the sink", "on the shelf"]


def test_a_mended_question_keeps_the_id_that_its_wording_gave_it(tmp_path):
    turn = {"question": "ln which box did l put lt?", "answer": "red", "choices": ["red", "blue"]}
    (tmp_path / "test_mc.json").write_text(json.dumps([{"video_id": "c", "conversations": [turn]}]))
    write_cleaned(tmp_path, out := tmp_path / "v2")
    (before,), (after,) = (CloseQA().load(Source(folder), "test") for folder in (tmp_path, out))
    assert (after.id, after.question) == (before.id, "In which box did I put it?")


def test_the_right_option_does_not_stand_out_after_cleaning(shared):
    samples = CloseQA().load(Source(shared / "data/cases/cleaning", clean=True), "test")
    assert not [text for sample in samples for text in sample.options if text.startswith(("a ", "an "))]
    assert samples[2].question.startswith("In which")
    assert "I'm unsure" in samples[3].options


def test_every_change_is_listed_and_counted(tmp_path):
    (tmp_path / "annotations.train.json").write_text(json.dumps(FLAT))
    table = write_cleaned(tmp_path, out := tmp_path / "v2")
    assert [cell.value for cell in table.rows[0][1:]] == [4, 3, 2, 10_746, 10_406]
    log = [json.loads(line) for line in (out / "changes.jsonl").read_text().splitlines()]
    assert [(entry["id"], entry["field"], entry["rule"], entry["after"]) for entry in log] == [
        ("0", "question", "l-for-I", "Where did I leave the mug?"),
        ("0", "answer", "tidy", "on the shelf"),
        ("0", "option", "tidy", "in the sink"),
        ("0", "option", "article", "drawer"),
        ("1", "row", "where-yes-no", None),
        ("2", "answer", "count", "two"),
        ("2", "option", "count", "three"),
    ]
    assert json.loads((out / "annotations.train.json").read_text())[1:] == [
        FLAT[2] | {"answer": "two", "wrong_answers": ["three", "five"]},
        FLAT[3],
    ]
    assert write_cleaned(tmp_path, out) == table


def test_no_original_is_overwritten(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "annotations.test.json").write_text(json.dumps(FLAT))
    (tmp_path / "link").symlink_to(tmp_path / "a")
    for out in ("a", "link", "b"):
        with pytest.raises(EgoqaError, match="already exists"):
            write_cleaned(tmp_path / "a", tmp_path / out)
    with pytest.raises(EgoqaError, match="two files would be written"):
        write_cleaned(tmp_path, tmp_path / "out")
    write_cleaned((tmp_path / "a/annotations.test.json").rename(tmp_path / "annotations.train.json"), tmp_path / "b")
    assert [OpenQA().is_cleaned(Source(tmp_path / "b"), split) for split in ("train", "test")] == [True, False]
    with pytest.raises(EgoqaError, match="already exists"):
        write_cleaned((tmp_path / "annotations.train.json").rename(tmp_path / "annotations.test.json"), tmp_path / "b")


def test_cleaned_files_do_not_hide_originals_that_lie_deeper(tmp_path):
    (tmp_path / "data/unified").mkdir(parents=True)
    (tmp_path / "data/unified/annotations.test.json").write_text(json.dumps(FLAT))
    write_cleaned(tmp_path, tmp_path / "cleaned")
    assert len(OpenQA().load(Source(tmp_path), "test")) == len(FLAT)


def test_a_bad_row_stops_the_cleaning_before_anything_is_written(tmp_path):
    (tmp_path / "annotations.train.json").write_text(json.dumps(FLAT))
    (tmp_path / "annotations.test.json").write_text(json.dumps([{"video_id": "c"}]))
    with pytest.raises(EgoqaError, match="row 1: question is missing"):
        write_cleaned(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
