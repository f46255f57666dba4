"""A mistake that is made on every row is reported once, with its count."""

import json
import shutil
from pathlib import Path

import pytest

from egoqa.errors import InputError
from kit.commands import flags
from kit.data import write

CLIP = Path(__file__).parents[1] / "recordings/format-2-video/data/short.mp4"
NAMES = [f"{colour} {thing}" for colour in ("red", "Bob's", "a.b", "x/y") for thing in ("pan", "cup", "lid", "é", "7")]
MISTAKES = {
    "No such file": lambda name: {"clip": f"{name}.avi"},
    "names none of the": lambda name: {"answer": name},
    "but the clip's picture lasts": lambda name: {"start": 0, "end": 1000 + NAMES.index(name)},
    "not an image": lambda name: {"clip": f"{name}.jpg"},
    "the same id": lambda name: {"id": NAMES[NAMES.index(name) // 2]},
}


def table(mistake):
    for name in NAMES:
        Path("own", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CLIP, f"own/{name}.mp4")
        Path(f"own/{name}.jpg").write_text("junk")
    rows = [{"id": n, "clip": f"{n}.mp4", "question": f"{n}?", "options": ["up", "down"], "answer": "A"} for n in NAMES]
    write(Path("own/test.json"), [row | mistake(row["id"]) for row in rows])


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_check_and_a_run_show_three_cases_and_a_count(egoqa, options, cause):
    table(MISTAKES[cause])
    check = "data", "check", "table", "--data", "own"
    problems = json.loads(egoqa(*check, "--json", status=1).stdout)["problems"]
    assert len(problems) >= 10 and all(cause in problem for problem in problems)
    assert egoqa(*check, "--all", status=1).stdout.splitlines()[-len(problems) :] == problems
    for words in (check, ("run", "table", *flags(options | {"data": "own"}))):
        printed = egoqa(*words, status=1).output
        assert printed.count(cause) == 3 and f"more like these, {len(problems)} in all" in printed
        assert "--all" in printed


def test_a_rare_mistake_is_not_hidden_behind_a_common_one():
    problems = [f"test.csv: line {n}: the answer 'E' names no option" for n in range(2, 102)]
    lines = str(InputError([*problems, "test.csv: line 102: it has no question"], more="")).splitlines()
    assert lines[4:] == ["  ... and 97 more like these, 100 in all", "  test.csv: line 102: it has no question"]


def test_many_kinds_of_problem_are_cut_short():
    assert str(InputError([f"file: {'x' * n}" for n in range(1, 31)], more="")).endswith("x\n  ... and 10 more")


def test_a_predictions_file_with_other_ids(egoqa):
    table(lambda name: {})
    write(Path("mine.json"), [{"id": f"my {name}", "prediction": "A"} for name in NAMES])
    printed = egoqa("score", "mine.json", "--task", "table", "--data", "own", status=1).stderr
    assert printed.count("unknown id") == 3 and "20 in all" in printed


def test_cleaning_rows_that_all_lack_a_question(egoqa):
    write(Path("own/annotations.test.json"), [{"sample_id": name, "video_id": "v", "answer": "a"} for name in NAMES])
    printed = egoqa("data", "clean", "qaego4d", "--data", "own", "--out", "clean", status=1).stderr
    assert len(printed.splitlines()) == 5 and "20 in all" in printed
