"""Predictions files as other systems write them."""

import json
from pathlib import Path

import numpy as np
import pytest

from egoqa import api
from kit.data import write
from kit.tables import write_csv, write_european_csv, write_xlsx

RIGHT = "ABBCCDDA"  # in the `data` fixture


def read(path, **settings):
    return [record.prediction for record in api.score(path, **settings).records]


def by_id(values):
    return write(Path("p.json"), dict(enumerate(values, 1)))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("kind", [int, str, float])
def test_perfect_predictions_as_option_numbers_are_perfect(data, first, kind):
    run = api.score(by_id(kind("ABCD".index(letter) + first) for letter in RIGHT), data=data)
    assert all(record.correct for record in run.records)
    assert f"The numbers in p.json were read as options counted from {first}." in run.header.remarks


def test_real_questions_with_numbers_for_options_are_not_read_as_text(standin):
    answers = json.loads((standin / "egocross_testbed/egocross_testbed_answers.json").read_text())
    path = write(Path("p.json"), {row["id"]: "ABCD".index(row["correct_option_letter"]) for row in answers})
    assert api.summarize(api.score(path, data=standin))["correct"] == 957


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3, 1, 2, 3, 1, 2], "from 1 to 3, which could be options counted from 0 or options counted from 1"),
        ([0, 1, 2, 3, 4, 0, 1, 2], "from 0 to 4, which do not all fit the options"),
    ],
)
def test_numbers_with_no_single_meaning_need_the_option(data, egoqa, values, message):
    with pytest.raises(api.EgoqaError, match=message + ".*--option-numbers"):
        api.score(by_id(values), data=data)
    egoqa("score", "p.json", "--data", data, "--option-numbers", "from-1", "--out", "run")
    assert [record.prediction for record in api.read_run("run").records] == [[None, *"ABCD"][n] for n in values]


def test_numbers_that_are_read_another_way_make_another_run(data):
    for _ in range(2):
        api.score(by_id([1] * 8), data=data, option_numbers="from-0", out="run")
    with pytest.raises(api.EgoqaError, match="holds a different run"):
        api.score("p.json", data=data, option_numbers="from-1", out="run")
    assert api.read_run("run").records[0].prediction == "B"


def test_marks_for_no_answer_do_not_hide_the_numbers(data):
    assert read(by_id([0, -1, None, "[ERROR] A timeout", "", 3, 1, 2]), data=data) == ["A", *[None] * 4, *"DBC"]


def test_counts_are_the_options_text_unless_they_could_be_numbers_too():
    write_csv("d/test.csv", [["id", "clip", "question", *"ABC"], *([n, "c", f"{n}?", 3, 2, 9] for n in (1, 2, 3))])
    settings = {"task": "table", "data": "d"}
    assert read(by_id([9, 3, 7]), **settings) == ["C", "A", None]
    assert read(by_id(["A", "B", 3]), **settings) == ["A", "B", "A"]
    with pytest.raises(api.EgoqaError, match="counted from 1 or the options' own text"):
        read(by_id([3, 2, 1]), **settings)
    assert read("p.json", option_numbers="text", **settings) == ["A", "B", None]


ROWS = [["ID", "Prediction", "answer", "seconds"], *([n, letter, "D", 0.5] for n, letter in enumerate(RIGHT, 1))]
FORMS = {
    "csv": lambda: write_csv("p.csv", ROWS),
    "European csv": lambda: write_european_csv(
        "p.csv", [["id", "answer", "latency"], *(r[:2] + r[3:] for r in ROWS[1:])]
    ),
    "xlsx": lambda: write_xlsx("p.xlsx", ROWS),
    "beside a summary": lambda: write(
        Path("p.json"), {"summary": {"n": 8}, "results": [{"id": r[0], "prediction": r[1]} for r in ROWS[1:]]}
    ),
    "rows by id": lambda: write(Path("p.json"), {"acc": 1, "data": {r[0]: {"pred": r[1]} for r in ROWS[1:]}}),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_of_predictions(data, form):
    assert read(FORMS[form](), data=data) == list(RIGHT)


def test_one_decimal_among_the_replies_does_not_make_the_references_pass_for_predictions(data):
    rows = [[n, "1.5" if n == 2 else "A", right] for n, right in enumerate(RIGHT, 1)]
    with pytest.raises(api.EgoqaError, match="beside `output`, `answer` may be the reference"):
        read(write_csv("p.csv", [["id", "output", "answer"], *rows]), data=data)


def test_a_letter_refers_to_the_order_that_its_own_row_lists(data):
    rows = [{"id": 1, "pred": "A", "options": ["A: yellow", "B: blue", "C: green", "D: red"]}]
    assert read(write(Path("p.json"), rows), data=data, limit=1) == ["D"]


def test_an_options_text_is_not_read_as_its_first_word():
    write_csv("d/test.csv", [["id", "clip", "question", *"ABC"], [1, "c", "Why?", "C is cooking.", "A pan", "No"]])
    for text, letter in (("C is cooking.", "A"), ("c is cooking", "A"), ("A pan", "B"), ("C", "C")):
        assert read(by_id([text]), task="table", data="d") == [letter]


TOOLS = ["a whisk", "the cook's knife", "salt, fine", "a ladle"]
TURNED = [TOOLS[n:] + TOOLS[:n] for n in range(4)]  # the right option of question n comes first


def tools(header, rows):
    questions = ([n, f"{n}.mp4", f"Tool {n}?", *TOOLS, "ABCD"[n]] for n in range(4))
    write_csv("d/test.csv", [["id", "clip", "question", *"ABCD", "answer"], *questions])
    return api.score(write_csv("p.csv", [header, *rows]), task="table", data="d")


def lettered(options, between):
    return between.join(f"({letter}) {option}" for letter, option in zip("ABCD", options, strict=True))


LISTINGS = {
    "tuple": (["choices"], lambda options: [tuple(options)]),
    "numpy": (["choices"], lambda options: [np.array2string(np.array(options), 30)]),
    "numpy's repr": (["options"], lambda options: [repr(np.array(options, object))]),
    "numpy's strings": (["options"], lambda options: [list(np.array(options))]),
    "an object": (["options"], lambda options: [dict(zip("ABCD", options, strict=True))]),
    "bars": (["choices"], lambda options: [" | ".join(options)]),
    "lines": (["candidates"], lambda options: ["\n".join(options)]),
    "letters": (["shuffled options"], lambda options: [lettered(options, ", ")]),
    "a prompt": (["prompt"], lambda options: [f"Which? {lettered(options, ' ')} Answer with A, B, C or D. Now."]),
    "no articles": (["choices"], lambda options: [[option.removeprefix("a ").upper() for option in options]]),
    "A to D": ([*"ABCD"], list),
    "D to A": ([f"Option {letter}" for letter in "DCBA"], reversed),
    "from 1": ([f"option_{n}" for n in range(1, 5)], list),
    "from 0": ([f"a{n}" for n in range(5)], lambda options: [*options, ""]),
}


@pytest.mark.parametrize("form", LISTINGS)
def test_a_rows_own_options_are_used_however_it_lists_them(form):
    columns, cells = LISTINGS[form]
    run = tools(["id", *columns, "prediction"], ([n, *cells(TURNED[n]), "A"] for n in range(4)))
    assert [record.correct for record in run.records] == [True] * 4


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        (["choices"], [" ".join(TURNED[1])], "column choices: cannot tell its 4 options apart"),
        (["choices"], [", ".join(TURNED[1])], "column choices: cannot tell its 4 options apart"),
        (["choices"], [[*TURNED[1][:3], "a fork"]], "it lists 'a fork', which is not one option"),
        (["choices", "options"], [TURNED[1], TOOLS], "choices and options list the options differently"),
        ([*"ABCD"], ["", *TURNED[1][1:]], "it lists '', which is not one option"),
        (["shown"], [TURNED[1]], "the options are in shown, in another order"),
        (["w", "x", "y", "z"], TURNED[1], "the options are in w, x, y, z, in another order"),
    ],
)
def test_options_that_cannot_be_matched_are_refused(columns, cells, message):
    with pytest.raises(api.EgoqaError, match=r"p\.csv: line 2: .*" + message):
        tools(["id", *columns, "prediction"], [[1, *cells, "A"]])


def test_a_row_without_options_has_no_known_order_where_other_rows_are_shuffled():
    with pytest.raises(api.EgoqaError, match=r"line 3: .*no fixed option order"):
        tools(["id", "choices", "prediction"], [[1, TURNED[1], "A"], [2, "", "A"]])
    with pytest.raises(api.EgoqaError, match="line 3: id 1 is repeated with different predictions"):
        tools(["id", "choices", "prediction"], [[1, TURNED[1], "A"], [1, TOOLS, "A"]])


def test_cells_that_agree_with_the_id_or_say_nothing_raise_no_doubt():
    header = ["id", "video", "question", "choices", *"ABCD", "num_choices", "prediction"]
    rows = (
        [n, f"/mnt/{n:03}.MP4", f"Look. tool {n}? Be brief.", [*"ABCD"], *[0.25] * 4, 7, "ABCD"[n]] for n in range(4)
    )
    assert [record.correct for record in tools(header, rows).records] == [True] * 4


@pytest.mark.parametrize("ids", [[3, 2, 1, 0], [1, 2, 3, 4]])
def test_renumbered_rows_are_matched_by_their_clip_and_question(ids):
    rows = ([ids[n], f"{n}.mp4", f"Tool {n}?", "ABCD"[n], "mine"] for n in range(4))
    run = tools(["id", "clip", "question", "prediction", "model"], rows)
    assert [record.correct for record in run.records] == [True] * 4
    assert "These columns of p.csv are not used: id, model." in run.header.remarks


@pytest.mark.parametrize(
    ("column", "cell"),
    [("clip", "2.mp4"), ("video_id", "other"), ("question", "Tool 2?"), ("question", "Tool 11"), ("question_id", 2)],
)
def test_a_row_that_contradicts_its_id_is_refused(column, cell):
    with pytest.raises(api.EgoqaError, match=rf"p\.csv: line 2: its {column} .*{cell}.* id 1"):
        tools(["id", column, "prediction"], [[1, cell, "A"]])


def segments(header, rows):
    questions = ([n, "c", "Doing?", n / 2, n + 60, *TOOLS, "ABCD"[n]] for n in range(3))
    last = [3, "c", "Where?", "", "", *TOOLS, "D"]
    write_csv("d/test.csv", [["id", "clip", "question", "start", "end", *"ABCD", "answer"], *questions, last])
    return read(write_csv("p.csv", [header, *rows]), task="table", data="d", limit=3)


def test_times_tell_the_segments_of_a_clip_apart():
    rows = [[2 - n, "c", "Doing?", n / 2, f"1:0{n}", "ABCD"[n]] for n in (2, 1, 0)]
    header = ["id", "clip", "question", "start", "end", "prediction"]
    assert segments(header[1:], (row[1:] for row in rows)) == segments(header, rows) == [*"ABC"]
    with pytest.raises(api.EgoqaError, match=r"line 2: its start .* id 0"):
        segments(["id", "start", "prediction"], [[0, 0.5, "B"]])
    with pytest.raises(api.EgoqaError, match="line 2: the dataset has no such question about this clip at these times"):
        segments(header[1:], [["c", "Doing?", 30, 90, "A"]])


def test_the_order_of_rows_tells_nothing_in_a_file_that_was_sorted():
    rows = [*(["c", "Doing?", letter] for letter in "ABC"), ["c", "Where?", "D"]]
    assert segments(["clip", "question", "prediction"], rows) == [*"ABC"]
    with pytest.raises(api.EgoqaError, match=r"line 3: the dataset asks this 3 times .* in another order"):
        segments(["clip", "question", "prediction"], rows[::-1])


def test_a_rows_reference_shows_which_of_several_alike_questions_it_is_about():
    rows = [["c", "Doing?", letter, letter] for letter in "CAB"]
    assert segments(["clip", "question", "answer", "prediction"], rows) == [*"ABC"]


def test_perfect_files_of_other_systems_are_perfect(shared):
    files = [path for path in (shared / "data/cases/predictions").rglob("*.csv") if path.name != "test.csv"]
    assert len(files) >= 7
    for path in files:
        assert all(record.correct for record in api.score(path, task="table", data=path.parent).records), path


TURNS = [
    {"question": "What did l oil?", "choices": ["hinge", "chain", "lock"], "answer": "chain"},
    {"question": "What did l oil?", "choices": ["saw", "gate", "pan"], "answer": "saw", "temporal_windows": [[1, 2]]},
    {"question": "Where is it?", "choices": ["van", "step", "coat"], "answer": "coat"},
]


def rekv(replies, listed=True, turns=TURNS, **settings):
    write(Path("d/test_mc.json"), [{"video_id": "clip1", "conversations": TURNS}])
    header = ["video_id", "question", "choices" if listed else "note", "answer", "pred_answer"]
    rows = [["clip1", t["question"], t["choices"], t["answer"], r] for t, r in zip(turns, replies, strict=True)]
    run = api.score(write_csv("p.csv", [header, *rows]), task="qaego4d-close", data="d", **settings)
    return [record.correct for record in run.records]


def test_rows_without_ids_are_matched_by_clip_and_question():
    assert rekv(["B) chain", "B)", "C"]) == [True, False, True]
    assert rekv(["B) chain", "(B) gate", "coat"], listed=False) == [True, False, True]
    assert rekv(["A", "B", "C"], turns=[TURNS[1], TURNS[0], TURNS[2]]) == [True] * 3  # told apart by their options
    with pytest.raises(api.EgoqaError, match="asks this 2 times about this clip, and the file has 1 row"):
        rekv(["saw"], turns=[TURNS[1] | {"answer": ""}], listed=False)
    with pytest.raises(api.EgoqaError, match=r"line 2: .*it chooses 'bus', which is not one option of this question"):
        rekv(["A"], turns=[TURNS[2] | {"choices": ["bus", "step", "coat"]}])
    with pytest.raises(api.EgoqaError, match="line 2: the dataset has no such question about this clip"):
        rekv(["A"], turns=[TURNS[2] | {"question": "Who?"}])


@pytest.mark.parametrize("reply", ["C", "(C)", "Answer: C", "The answer is C."])
def test_a_letter_is_never_read_against_an_order_that_its_writer_did_not_see(reply):
    with pytest.raises(api.EgoqaError, match="no fixed option order"):
        rekv(["chain", "saw", reply], listed=False)


def test_nor_by_a_reader(server):
    with pytest.raises(api.EgoqaError, match="another order of the options than --reader sees"):
        rekv(["chain", "saw", "Either B or C."], listed=False, reader=f"openai/reader@{server.url}")
    rekv(["chain", "saw", "Either B or C."], out="saved")
    with pytest.raises(api.EgoqaError, match=r"give --reader to the command that scores p\.csv"):
        api.score("saved", reader=f"openai/reader@{server.url}")
    assert server.calls == 0


def test_the_files_of_egocross_and_rekv(shared, standin):
    cases = shared / "data/cases"
    assert read(cases / "wrapped-results/results.json", data=standin, limit=2) == ["C", None]
    run = api.score(cases / "rekv-results/results.csv", task="qaego4d-close", data=cases / "rekv-results")
    assert [record.correct for record in run.records] == [True, False]


@pytest.mark.parametrize("column", ["prompt", "messages"])
@pytest.mark.parametrize("label", ["(x)", "[X]", "X -", "|"])
def test_options_in_another_order_are_noticed_in_any_cell(column, label):
    def rows(orders):
        texts = (" ".join(f"{label} {text}" for text in order) for order in orders)
        return [
            [n, f"Choose. {text}", "ABCD"[order.index(TOOLS[n])]]
            for n, (text, order) in enumerate(zip(texts, orders, strict=True))
        ]

    assert all(record.correct for record in tools(["id", column, "prediction"], rows([TOOLS] * 4)).records)
    with pytest.raises(api.EgoqaError, match=f"line 3: the options are in {column}, in another order"):
        tools(["id", column, "prediction"], rows(TURNED))


def test_a_column_of_option_orders_is_not_passed_over():
    with pytest.raises(api.EgoqaError, match="option_order"):
        tools(["id", "option_order", "prediction"], [[1, [1, 2, 3, 0], "A"]])


def test_a_frame_names_the_clip_whose_folder_it_is_in():
    rows = [[n, f"/frames/{n}/first.jpg", "ABCD"[n]] for n in range(4)]
    assert all(record.correct for record in tools(["id", "video_path", "prediction"], rows).records)
