"""What goes into the page's file. test_page_browser.py opens it."""

import base64
import io
import json
import random
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from egoqa import api
from kit.data import draw, edit, make_egocross, write
from kit.servers import OpenAIServer
from kit.videos import write_qaego4d


def content(html):
    data = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])
    return data, " ".join(re.findall(r'"text/plain">(.*?)</script>', html)).split()


def viewed(*sources, **options):
    page = api.view(sources, "report.html", **options)
    return (*content(Path("report.html").read_text()), page)


def opened(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB")


def run(out, data, task="egocross", reply=lambda body: "Final Answer: A", **settings):
    with OpenAIServer(reply) as server:
        api.run(task, model="openai/m", base_url=server.url, data=data, out=out, **settings)


def test_the_frames_are_those_that_the_model_was_given(tmp_path):
    folder = make_egocross(tmp_path / "data", questions=3, frames=5)
    run("few", folder, max_frames=2)
    data, pictures, _ = viewed("few")  # no --data: this machine remembers it
    strip = data["strips"][data["questions"][0]["results"][0]["strip"]]
    sample = api.read_run("few").samples[0]
    assert [time for _, time in strip] == [sample.frames[0].time, sample.frames[4].time]
    for (media, _), number in zip(strip, (0, 4), strict=True):
        original = Image.open(next(folder.glob(f"egocross_testbed/**/q1/frame_0000{number}.jpg")))
        shown = opened(pictures[data["media"][media][0][0]])
        assert shown.getpixel((55, 40)) == pytest.approx(original.getpixel((55, 40)), abs=8)
    assert len(pictures) == 6
    assert str(tmp_path) not in Path("report.html").read_text()


def test_more_runs_add_no_frames_and_share_prefixes(data):
    for name, seed in (("one", 0), ("two", 1)):
        run(name, data, method="rd", seed=seed)
    (one, pictures, _), (both, more, _) = viewed("one"), viewed("one", "two")
    assert len(pictures) == (8 + 8) * 2
    assert (more, both["messages"], both["links"]) == (pictures, one["messages"], one["links"])
    assert len(one["links"]) == 4 * (1 + 2 * 4) + 8  # each domain's system prompt and dialogue, and the questions


def test_examples_with_the_same_wording_keep_their_own_frames(data):
    def same_wording(rows):
        for row in rows:
            row["messages"][0]["content"] = re.sub(r" s\d", " s", row["messages"][0]["content"])

    edit(data / "EgoCross_support_set/train.json", same_wording)
    run("rd", data, method="rd", limit=1, support_frames=1)
    page, _, _ = viewed("rd")
    first, second = page["dialogues"][0]["exchanges"]
    assert first["question"] == second["question"]
    assert len(page["strips"][first["strip"]]) == 1
    assert page["strips"][first["strip"]] != page["strips"][second["strip"]]


def test_video_frames_come_from_the_interval_that_was_sent(tmp_path):
    folder = write_qaego4d(tmp_path / "data", clips=1)
    run("oracle", folder, "qaego4d-close", video="oracle", max_frames=2, resolution=32, shuffles=2)
    data, pictures, _ = viewed("oracle")
    intervals = {sample.id: sample.clip.interval for sample in api.read_run("oracle").samples}
    for question in data["questions"]:
        (video,) = data["strips"][question["results"][0]["strip"]]
        start, end = intervals[question["id"]]
        assert [start <= time <= end for _, time in data["media"][video["media"]]] == [True, True]
        assert len(question["results"][0]["takes"]) == 2
    assert {opened(picture).size for picture in pictures} == {(32, 32)}

    run("full", folder, "qaego4d-close", max_frames=3, resolution=32, shuffles=0)
    data, _, _ = viewed("oracle", "full")
    (video,) = data["strips"][data["questions"][0]["results"][1]["strip"]]
    assert [time for _, time in data["media"][video["media"]]] == [1, 3, 5]


def test_changed_missing_and_unwanted_frames(egoqa, data, tmp_path):
    run("run", data, limit=2)
    assert viewed("run", frames=False)[1] == []
    moved = shutil.move(data, tmp_path / "moved")
    assert "Frames are not shown" in egoqa("view", "run").stderr
    assert "Frames are not shown" in content(Path("report.html").read_text())[0]["frameNotes"][0]

    changed, removed = sorted(moved.glob("egocross_testbed/**/q1/*.jpg"))
    draw(changed, "something private")
    removed.unlink()
    page, pictures, result = viewed("run", data=moved)
    assert len(pictures) == 2
    assert page["frameNotes"] == ["2 of 4 frames are not shown: their files are missing or have changed."]
    assert f"{changed}: not the file that the run saw" in result["notes"]


def test_a_predictions_file_shows_the_datasets_frames(data, tmp_path):
    theirs = write(tmp_path / "theirs.json", [{"id": n, "answer": "A"} for n in range(1, 9)])
    page, pictures, _ = viewed(theirs, data=data)
    assert (len(pictures), len(page["strips"][page["questions"][0]["strip"]])) == (16, 2)


def test_thumbnails_shrink_and_then_thin_out_to_fit(tmp_path):
    folder = make_egocross(tmp_path / "data", questions=4, frames=3)
    for n, path in enumerate(sorted(folder.glob("egocross_testbed/**/*.jpg"))):
        Image.frombytes("RGB", (40, 30), random.Random(n).randbytes(3600)).resize((200, 150)).save(path)
    run("run", folder)
    bare, (_, pictures, full) = viewed("run", frames=False)[2]["bytes"], viewed("run")
    assert opened(pictures[0]).size == (200, 150)
    for share, all_kept in ((0.5, True), (0.07, False)):
        limit = bare + share * (full["bytes"] - bare)
        page, pictures, result = viewed("run", max_mb=limit / 1e6)
        assert Path("report.html").stat().st_size == result["bytes"] <= limit
        assert opened(pictures[0]).width < 200
        assert (len(pictures) == 12) == all_kept == (not page["frameNotes"])
    assert "do not fit" in viewed("run", max_mb=0.001)[0]["frameNotes"][0]


def test_view_refuses_a_bad_target_and_reports_an_incomplete_run(egoqa, data, tmp_path):
    run("run", data, limit=2)
    assert "run folder" in egoqa("view", "run", "--out", "run/report.html", status=1).stderr
    assert ".html" in egoqa("view", "run", "--out", "data/template.json", status=1).stderr
    edit(tmp_path / "run/run.json", lambda header: header | {"finished": False})
    assert "run is incomplete" in egoqa("view", "run", status=1).stderr
    assert content(Path("report.html").read_text())[0]["runs"][0]["label"] == "run (incomplete)"


def test_the_commands_of_the_manual_page(follow):
    follow("comparing.md")
    counts = [
        len(content(Path(f"{name}.html").read_text())[0]["questions"]) for name in ("report", "scores", "replies")
    ]
    assert counts == [32, 0, 32]
