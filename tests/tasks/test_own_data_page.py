"""docs/own-data.md, followed as it is written."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest
from msgspec import convert
from PIL import Image

from egoqa import api
from egoqa.tasks.table.layout import TableLayout
from kit.docs import MODEL, ROOT, SMALL_MODEL, blocks, commands
from kit.tables import write_european_csv
from kit.videos import real_clip, write_video


def examples(kind):
    return [text for language, text in blocks(ROOT / "docs/own-data.md") if language == kind]


def test_own_clips_reach_a_reflective_dialogue(follow, server):
    header, example = examples("csv")[0].splitlines()
    Path("kitchen/clips").mkdir(parents=True)
    for split, numbers in (("support", range(20)), ("test", range(20, 24))):
        for n in numbers:
            write_video(Path(f"kitchen/clips/{n}.mp4"), [Image.new("RGB", (32, 32), (10 * n, i, 0)) for i in range(9)])
        rows = [f"{n},{n}.mp4,type{n % 4},{example.split(',', 3)[3]}" for n in numbers]
        Path(f"kitchen/{split}.csv").write_text("\n".join([header, *rows]))
    write_video(Path("new.mp4"), 9)
    follow("own-data.md")
    # `ask` finds the type and answers.
    assert (server.calls, len(os.listdir("runs/rd/dialogues"))) == (4 + 40 + 4 + 2, 4)


def test_the_layout_file_is_accepted():
    assert convert(tomllib.loads(examples("toml")[0]), TableLayout).answers == "from-0"


@pytest.mark.slow
def test_a_european_spreadsheet_and_real_clips_with_a_real_model(egoqa):
    """The questions and answers are model-labelled, and too few for the accuracy to mean anything."""
    pytest.importorskip("transformers")
    Path("kitchen/clips").mkdir(parents=True)
    for number, name in enumerate(("cook_joined_25s.mp4", "gopro_walk.mp4", "intel_bottles.mp4"), 1):
        shutil.copy(real_clip(name), f"kitchen/clips/000{number}.mp4")
    shutil.copy("kitchen/clips/0001.mp4", "new.mp4")
    header = ["Clip", "Type", "Question", "A", "B", "Answer", "Start", "End"]
    support = [[3, "Scene", "What is on the table?", "bottles", "books", "bottles", 0.5, 9.5]]
    test = [
        [1, "scene ", "What is the person doing?", "swimming", "cooking", "B", 0.5, 4.5],
        [2, "Scene", "Is the camera moving, or still?", "moving", "still", "A", None, None],
    ]
    for split, rows in (("support", support), ("test", test)):
        write_european_csv(f"kitchen/{split}.csv", [header, *rows])
    for _, *arguments in commands(examples("sh")[1].replace(MODEL, SMALL_MODEL)):
        small = ["--max-frames", 2, "--max-tokens", 32] if SMALL_MODEL in arguments else []
        print((result := egoqa(*arguments, *small)).output)
    assert result.stdout.strip() in ("A: cooking", "B: walking")
    run = api.read_run("runs/rd")
    assert [(record.support, bool(record.reply.strip())) for record in run.records] == [(1, True)] * 2
    assert api.replay("runs/rd").ok
