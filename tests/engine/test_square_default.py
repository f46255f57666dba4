"""Video runs in format 2, which had square frames by default. The replies are a loopback server's."""

import json
import shutil
from pathlib import Path

import pytest

from egoqa import api
from kit.training import Listener
from kit.videos import pictures_in

RECORDINGS = Path(__file__).parents[1] / "recordings"
RD = "runs/table-stand-in-rd-48a0dc9f"
RUNS = {
    RD: {"method": "rd"},
    "runs/capped": {"max_pixels": 2500},
    "runs/by-time": {"frames_by": "time"},
    "runs/misread": {"data": "data/misread.csv"},
}


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.copytree(RECORDINGS / "format-2-video", tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released")


@pytest.fixture
def again(server, monkeypatch):
    """The command that made a run, given once more with the cache that it left."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.reply = lambda body: "Final Answer: A"
    api.cache_import("cache.jsonl")
    common = {"model": "openai/stand-in", "revision": "v1", "data": "data", "max_frames": 3}
    return lambda name, **more: api.run("table", **common | RUNS[name] | more)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.json*")}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_replays_also_after_it_is_scored_again(name):
    assert api.replay(name).ok
    assert api.read_run(name).header.settings["resolution"] == (50 if name == "runs/capped" else 336)
    Path(name, "records.jsonl").write_text(Path(name, "records.jsonl").read_text().replace("true", "false"))
    api.score(name)
    assert json.loads(Path(name, "run.json").read_text())["format"] == 3
    assert api.replay(name).ok


@pytest.mark.parametrize(
    ("name", "more"),
    [
        (RD, {}),
        (RD, {"out": RD}),
        (RD, {"out": RD, "resolution": 336}),
        *((n, {"out": n}) for n in ("runs/capped", "runs/by-time")),
    ],
)
def test_a_finished_run_stays_as_it_is(again, server, name, more):
    before = files("runs")
    assert again(name, **more, watcher=(heard := Listener())).folder == Path(name)
    assert (files("runs"), server.calls) == (before, 0)
    assert any("frames stretched to" in note for note in heard.notes) == ("resolution" not in more)


def test_an_unfinished_run_goes_on_with_squares(again, server):
    saved = api.read_run(RD)
    header = json.loads(Path(RD, "run.json").read_text())
    Path(RD, "run.json").write_text(json.dumps(header | {"finished": False, "checksums": {}}))
    Path(RD, "calls.jsonl").write_text(Path(RD, "calls.jsonl").read_text().splitlines(keepends=True)[0])
    Path(RD, "records.jsonl").write_text("")
    for _ in range(2):
        assert again(RD, cache="empty").calls.keys() == saved.calls.keys()
    assert {picture.size for picture in pictures_in(server.bodies[-1])} == {(336, 336)}
    assert api.replay(RD).ok


def test_a_resolution_finds_the_cached_calls(again, server):
    assert again(RD, resolution=336, out="new").records == api.read_run(RD).records
    assert again("runs/capped", resolution=50, out="capped").complete
    assert not server.calls


def test_a_new_run_keeps_the_shape_and_is_told_apart(again, server):
    again(RD, out="new")
    assert {picture.size for body in server.bodies[-2:] for picture in pictures_in(body)} == {(36, 64), (64, 36)}
    assert api.compare([RD, "new"])["differences"] == {"resolution": ["336", "default"]}
    with pytest.raises(api.EgoqaError, match="its --resolution is 336, not 0"):
        again(RD, out=RD, resolution=0)


@pytest.mark.parametrize(("name", "new_calls"), [("runs/misread", 2), ("runs/by-time", 1)])
def test_a_new_run_does_not_reuse_replies_to_the_wrong_footage(again, server, name, new_calls):
    assert again(name, resolution=336).complete
    assert server.calls == new_calls


def test_a_run_on_the_wrong_picture_is_not_continued(again):
    with pytest.raises(api.EgoqaError, match=r"wrong colours or the wrong track of hdr\.mp4"):
        again("runs/misread", out="runs/misread")


def test_a_changed_question_is_not_blamed_on_the_squares(again):
    Path("data/test.csv").write_text(Path("data/test.csv").read_text().replace("shown", "seen"))
    with pytest.raises(api.EgoqaError, match="its questions, frames or dialogues differ"):
        again(RD, out=RD)


def test_a_training_is_recognised():
    pytest.importorskip("peft")
    shutil.copytree(RECORDINGS / "format-1-plugins/tiny", "../format-1-plugins/tiny")
    Path("adapter/README.md").touch()  # the model card that peft wrote is not kept with the recording
    settings = {"data": "data", "model": "hf/../format-1-plugins/tiny", "device": "cpu", "out": "adapter"}
    settings |= {"max_frames": 2, "max_pixels": 4096, "rank": 1, "alpha": 1, "epochs": 1, "layers": "language"}
    assert api.check_training("table", **settings, watcher=(heard := Listener()))["state"] == "finished"
    assert "give --resolution 64" in heard.notes[0]
    assert api.check_training("table", **settings, overwrite=True)["state"] == "new"
