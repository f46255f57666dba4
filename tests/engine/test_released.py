"""Runs, a cache, plug-ins and an adapter that release 0.1.0 made open, replay, resume and are not paid for again."""

import shutil
import sys
from pathlib import Path

import pytest

from egoqa import api

RECORDINGS = Path(__file__).parents[1] / "recordings"
HOSTED = {"model": "openai/stand-in", "revision": "v1", "cache": "cache", "offline": True}
EGOCROSS = {"task": "egocross", "data": "../format-1/data", "domain": "animal"}
KITCHEN = {"task": "kitchen_task:Kitchen", "data": "kitchen"}
TINY = {"model": "hf/tiny", "device": "cpu", "max_frames": 2, "resolution": 32, "cache": "cache"}
RUNS = {
    "notes": HOSTED | EGOCROSS | {"method": "notes_method:Notes"},
    "kitchen": HOSTED | KITCHEN | {"method": "rd"},
    "idle-option": HOSTED | EGOCROSS,  # made with a --support-size, which zero-shot now refuses
    "tuned": TINY | KITCHEN | {"adapter": "adapter", "max_tokens": 4, "offline": True},
}
TRUST = ["notes_method:Notes", "kitchen_task:Kitchen"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    for name in ("format-1", "format-1-plugins"):
        shutil.copytree(RECORDINGS / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "format-1-plugins")
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("notes_method", None), sys.modules.pop("kitchen_task", None)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.json*")}


@pytest.mark.parametrize("name", [*RUNS, "cut", "predictions"])
def test_a_run_replays_and_can_be_compared(name):
    replayed = api.replay(f"runs/{name}", trust=TRUST)
    assert (replayed.misses, replayed.differences, replayed.ok) == ([], [], True)
    assert api.compare([f"runs/{name}"])["complete"]


@pytest.mark.parametrize("name", RUNS)
def test_the_cache_alone_gives_the_same_run(name):
    saved = api.read_run(f"runs/{name}")
    again = api.run(**RUNS[name] | {"resolution": saved.header.settings["resolution"]}, out="again")
    assert again.records == saved.records


@pytest.mark.parametrize("name", [*RUNS, "cut"])
def test_a_run_resumes_from_its_folder_and_stays_as_it_is(name):
    settings = RUNS.get(name) or RUNS["kitchen"] | {"dialogue_tokens": 1500}
    before = files(f"runs/{name}")
    assert api.run(**settings | {"cache": "empty"}, out=f"runs/{name}").complete
    assert files(f"runs/{name}") == before


def test_a_run_of_predictions_takes_the_same_file_again():
    settings = {"task": "egocross-open", "data": "../format-1/data", "cache": "cache", "offline": True}
    saved = api.read_run("runs/predictions")
    limits = {name: saved.header.settings[name] for name in ("domain", "limit")}
    assert api.score("predictions.json", out="runs/predictions", **settings, **limits).records == saved.records


def test_a_finished_training_is_recognised():
    pytest.importorskip("peft")
    Path("adapter/README.md").touch()  # the model card that peft wrote is not kept with the recording
    recipe = {"rank": 1, "alpha": 1, "epochs": 1, "layers": "language"}
    assert api.check_training(**TINY, **KITCHEN, **recipe, out="adapter")["state"] == "finished"
