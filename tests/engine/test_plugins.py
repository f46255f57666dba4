"""Tasks and providers that users write."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from egoqa import api
from egoqa.harness.core.settings import Settings
from kit.commands import call, prompt_text
from kit.videos import write_video

PROVIDER = """
from egoqa.api import Backend, Provider, Response


class Parrot(Provider):
    local = True

    def identify(self, store, known, online):
        return {"parrot": self.spec.name}

    def open(self, context):
        return Speaking(self.spec.name)


class Speaking(Backend):
    def __init__(self, word):
        self.word = word

    def complete(self, jobs):
        for job in jobs:
            yield [(job, Response(self.word if self.word != "fails" else 1 / 0))]
"""
TASK = """
from egoqa.api import Clip, Sample, Task


class Own(Task):
    name = "own"

    def load(self, source, split):
        clip = Clip(str(source.data / "clip.mp4"))
        return [Sample(f"{split}{n}", f"{split} {n}?", ("near", "far", "gone"), "A", clip=clip) for n in range(2)]


class Lenient(Own):
    def read_answer(self, reply, sample, usual):
        return sample.letters[int(reply[1:])] if reply.startswith("#") else usual

    def is_correct(self, prediction, sample, usual):
        return usual or prediction == "B"
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package with entry points, as pip would leave it."""
    site = tmp_path / "site"
    (info := site / "birds-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: birds\nVersion: 1.0\n")
    points = "[egoqa.providers]\nparrot = birds:Parrot\n[egoqa.tasks]\nown = own:Own\nlenient = own:Lenient\n"
    (info / "entry_points.txt").write_text(points)
    (site / "birds.py").write_text(PROVIDER)
    (site / "own.py").write_text(TASK)
    write_video(tmp_path / "clip.mp4", [Image.new("RGB", (32, 32), (20 * n, 0, 0)) for n in range(9)])
    monkeypatch.syspath_prepend(site)
    yield site
    sys.modules.pop("birds", None), sys.modules.pop("own", None)


def test_an_installed_provider_and_task_run_and_the_run_replays_without_the_provider(installed):
    made = api.run("own", model="parrot/A", data=".", out="run")
    assert (api.summarize(made)["accuracy"], sorted(made.header.plugins)) == (1, ["birds", "own"])
    assert api.run("own", model="parrot/A", data=".", out="again").spent.calls == 0
    (installed / "birds.py").unlink()
    call("replay", "run", prelude=f"import sys; sys.path.append({str(installed)!r})")


def test_a_mistake_in_a_provider_or_a_task_names_its_line(installed):
    with pytest.raises(api.EgoqaError, match=r"birds\.py, line 21, in complete: ZeroDivisionError"):
        api.run("own", model="parrot/fails", data=".")
    (installed / "faulty.py").write_text(TASK.replace("source.data", "source.folder"))
    with pytest.raises(api.EgoqaError, match=r"faulty\.py, line 9, in load: AttributeError"):
        api.run("faulty:Own", model="parrot/A", data=".")


def test_the_judge_of_a_local_provider_is_on_base_url(installed, run, server, without_metrics):
    server.reply = lambda body: '{"score": 5}'
    made = run("egocross-open", model="parrot/green", judge="openai/judge")
    assert (made.complete, server.calls) == (True, 8)


def test_a_score_that_new_code_changes_is_announced_and_recorded_with_that_code(installed, egoqa):
    command = ["run", "lenient", "--model", "parrot/#1", "--data", ".", "--out", "run"]
    egoqa(*command)
    first = api.read_run("run").header.plugins
    (installed / "own.py").write_text(TASK.replace('usual or prediction == "B"', "usual"))
    del sys.modules["own"]
    assert "changed 2 records" in egoqa(*command).stderr
    second = api.read_run("run").header.plugins
    assert (second["own"] != first["own"], second["birds"]) == (True, first["birds"])


def test_answers_that_come_with_a_comparison_are_marked_by_the_tasks_scorer(installed):
    (installed / "own.py").write_text(
        TASK.replace('"A", clip', '"A" if (source.data / "key").exists() else None, clip')
    )
    api.run("lenient", model="parrot/#1", data=".", out="before")
    Path("key").touch()
    api.run("lenient", model="parrot/#1", data=".", out="after")
    assert [run["accuracy"] for run in api.compare(["before", "after"], data=".")["runs"]] == [1, 1]
    with pytest.raises(api.EgoqaError, match=r"before lacks answers.*its own rule"):
        api.compare(["before", "after"])


def test_a_task_brings_its_own_parser_and_scorer(installed):
    made = api.run("lenient", model="parrot/#1", data=".", out="run")
    assert {(record.prediction, record.correct) for record in made.records} == {("B", True)}
    assert "by a rule of the task" in api.summarize(made)["remarks"][-1]
    assert api.replay("run").ok and api.score("run").records == made.records


def test_a_dialogue_budget_counts_a_clips_frames_at_their_size(installed, run, server):
    made = run("own", data=".", method="rd", support_frames=2, dialogue_tokens=1000, limit=1, resolution=336)
    assert made.header.frame_tokens < 150
    assert prompt_text(server.bodies[-1]).count("<image>") == 2 * 2 + 32


def test_a_new_setting_does_not_orphan_a_run_of_predictions(data):
    Path("theirs.json").write_text(json.dumps({"1": "A"}))
    first = api.score("theirs.json", data=data, limit=1, out="run")
    header = json.loads(Path("run/run.json").read_text())
    header["settings"] = {
        name: value for name, value in header["settings"].items() if name in ("task", "split", "limit")
    }
    assert len(header["settings"]) < len(Settings().recorded())
    Path("run/run.json").write_text(json.dumps(header))
    assert api.score("theirs.json", data=data, limit=1, out="run").header == first.header
