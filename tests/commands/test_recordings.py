"""Recorded responses, replayed where torch and the providers' SDKs cannot be imported."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import av
import pytest
from PIL import ImageChops

from egoqa import api, demo
from kit import demo_data
from kit.commands import HEAVY, call, without

FORMAT_1 = Path(__file__).parents[1] / "recordings/format-1"
FORMAT_1_MODEL = "hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def test_the_demo_replays_beside_a_users_own_modules():
    for name in ("tasks", "cache", "harness", "errors", "api"):
        Path(f"{name}.py").write_text("raise SystemExit('the user file was imported')")
    prelude = without(*HEAVY, "socket.socket") + "; sys.path.insert(0, '')"
    printed = call("demo", "--out", "toy", prelude=prelude).stdout
    assert "This is a toy" in printed
    assert all(f"\n{method} " in printed for method in demo.METHODS)
    assert "Accuracy" in call("replay", "toy/runs/rd", prelude=prelude).stdout


def test_the_demo_fits_a_screen_and_its_next_steps_work(egoqa):
    lines = egoqa("demo").output.splitlines()
    assert len(lines) <= 22  # with the command and the next prompt, 24
    assert max(map(len, lines)) <= 80
    steps = [shlex.split(line)[1:] for line in lines if line.startswith("    egoqa ")]
    assert lines[-1].split()[1:] == steps[-1]
    said = "".join(egoqa(*step).output for step in steps)
    assert "Wrote report.html: 32 questions" in said and "not shown" not in said


def test_the_demo_gives_the_whole_comparison_in_other_formats(egoqa):
    assert len(json.loads(egoqa("demo", "--json").stdout)["pairs"]) == 3
    assert "Paired tests" in egoqa("demo", "--format", "markdown").stdout


def test_the_demo_leaves_a_folder_of_other_things_alone(egoqa, data):
    assert "holds something else" in egoqa("demo", "--out", data.parent, status=1).stderr
    assert not (data / "test.csv").exists()


def test_the_demo_data_is_what_its_script_draws():
    folder = demo.FOLDER / "data"
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 1_000_000
    for split in demo_data.PER_TYPE:
        assert list(csv.reader((folder / f"{split}.csv").read_text().splitlines())) == demo_data.table(split)
    for question in demo_data.questions():
        with av.open(folder / "clips" / question.clip) as container:
            *_, last = container.decode(video=0)
        difference = ImageChops.difference(last.to_image(), question.picture(last.time)).reduce(16)
        assert max(high for _, high in difference.getextrema()) < 24  # as much as compression changes


@pytest.mark.parametrize("method", demo.METHODS)
def test_the_demo_recordings_are_of_the_demo_data(method):
    recorded = api.read_run(demo.FOLDER / "runs" / method)
    api.cache_import(recorded.folder)
    again = api.run("table", data=demo.FOLDER / "data", method=method, offline=True, **demo.SETTINGS)
    assert again.records == recorded.records


def test_a_run_in_format_1_opens_whole():
    folder = shutil.copytree(FORMAT_1 / "run", "run")
    run = api.read_run(folder)
    expected = json.loads((FORMAT_1 / "summary.json").read_text())
    assert (len(run.records), len(run.calls), len(run.dialogues), len(run.support)) == (4, 8, 1, 2)
    for made in (run, api.score(folder), api.replay(folder).run):
        assert {name: api.summarize(made)[name] for name in expected} == expected


def test_a_cache_export_in_format_1_opens_whole():
    assert api.cache_import(FORMAT_1 / "cache.jsonl").added == 8
    assert api.cache_import(FORMAT_1 / "run").present == 8
    settings = {"data": FORMAT_1 / "data", "method": "rd", "max_tokens": 64, "domain": "animal"}
    assert (
        api.run("egocross", model=FORMAT_1_MODEL, offline=True, **settings).records
        == api.read_run(FORMAT_1 / "run").records
    )
