"""A suite, runs and a cache export in run format 3. The replies are a loopback server's."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from egoqa import api, suites

RECORDINGS = Path(__file__).parents[1] / "recordings"
SUMMARIES = json.loads((RECORDINGS / "format-3/summaries.json").read_text())
TRUST = ["lenient:Lenient", "lenient:Twice"]
VIDEOS = "../format-2-video/data"
OWN = "runs/lenient-lenient-stand-in-lenient-twice-997e3801"
RUNS = {
    OWN: {"task": "lenient:Lenient", "method": "lenient:Twice", "data": VIDEOS, "max_frames": 2},
    "runs/egocross-open-stand-in-zero-shot-c67c5492": {
        "task": "egocross-open", "data": "../format-1/data", "domain": "animal", "limit": 2,
    },
}  # fmt: skip


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, server, without_metrics):
    for name in ("format-1", "format-2-video", "format-3"):
        shutil.copytree(RECORDINGS / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "format-3")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setattr(sys, "path", [*sys.path])
    server.reply = lambda body: "Final Answer: B"
    yield
    sys.modules.pop("lenient", None)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*.json*")}


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_run_opens_whole_and_replays(name):
    replayed = api.replay(name, trust=TRUST)
    assert (replayed.ok, replayed.run.edited, replayed.changes) == (True, (), [])
    summary = json.loads(json.dumps(api.summarize(replayed.run)))
    assert {field: summary[field] for field in SUMMARIES[name]} == SUMMARIES[name]


def test_each_command_finds_its_folder_and_leaves_it_as_it_is(server):
    before = files()
    assert suites.run_suite("suite.toml", out="suite")["complete"]
    for name, settings in RUNS.items():
        assert api.run(**settings, model="openai/stand-in", revision="v1").folder == Path(name)
    assert api.score("predictions.json", task="table", data=VIDEOS, out="runs/predictions").complete
    assert all(api.score(name, trust=TRUST).complete for name in SUMMARIES)
    assert (files(), server.calls) == (before, 0)


def test_the_cache_alone_gives_the_same_runs(server):
    api.cache_import("cache.jsonl")
    suites.run_suite("suite.toml", out="again")
    for folder in (Path(name) for name in SUMMARIES if name.startswith("suite/")):
        assert api.read_run(Path("again", folder.name)).records == api.read_run(folder).records
    assert not server.calls


def test_unfinished_runs_go_on_with_the_same_calls(server):
    saved = [api.read_run(name) for name in SUMMARIES if name.startswith("suite/")]
    for folder in (run.folder for run in saved):
        header = json.loads((folder / "run.json").read_text())
        (folder / "run.json").write_text(json.dumps(header | {"finished": False, "checksums": {}}))
        (folder / "calls.jsonl").write_text((folder / "calls.jsonl").read_text().splitlines(keepends=True)[0])
        (folder / "records.jsonl").write_text("")
    suites.run_suite("suite.toml", out="suite")
    assert [api.read_run(run.folder).calls.keys() for run in saved] == [run.calls.keys() for run in saved]
    assert server.calls == sum(len(run.calls) - 1 for run in saved)


def test_a_tasks_own_scorer_is_known_without_its_code():
    assert [name for name in SUMMARIES if api.read_run(name).header.own_scorer] == [OWN]


def test_an_edited_resolution_does_not_pass_for_an_earlier_egoqas_squares():
    header = json.loads(Path(OWN, "run.json").read_text())
    Path(OWN, "run.json").write_text(json.dumps(header | {"settings": header["settings"] | {"resolution": 336}}))
    assert "the prompt changed" in api.replay(OWN, trust=TRUST).misses[0]
